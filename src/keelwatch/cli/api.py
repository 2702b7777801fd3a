"""Calls a running server, and turns its refusals into messages."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from keelwatch.cli.output import fail

if TYPE_CHECKING:
    import httpx

DEFAULT_URL = "http://127.0.0.1:4318"


class Api:
    """The server at KEELWATCH_URL, as the holder of KEELWATCH_TOKEN."""

    def __init__(self, *, timeout: float = 60, failure_code: int = 1) -> None:
        import httpx

        self._failure_code = failure_code
        self.url = (os.environ.get("KEELWATCH_URL") or DEFAULT_URL).strip().rstrip("/")
        token = (
            os.environ.get("KEELWATCH_TOKEN") or os.environ.get("KEELWATCH_ADMIN_TOKEN", "")
        ).strip()
        if not token or not token.isascii() or not token.isprintable():
            fail(
                "Set KEELWATCH_TOKEN to a token. `keelwatch serve` says where the first one is.",
                failure_code,
            )
        try:
            self.http = httpx.Client(
                base_url=self.url,
                headers={"authorization": f"Bearer {token}"},
                timeout=timeout,
                # Plain HTTP has no use for the certificate authorities, which are slow to load.
                verify=not self.url.startswith("http://"),
            )
        except httpx.InvalidURL:
            fail(f"KEELWATCH_URL must be an address such as {DEFAULT_URL}", failure_code)

    def request(self, method: str, path: str, **options: Any) -> "httpx.Response":
        with self._reaching():
            return self._checked(self.http.request(method, path, **options))

    def get(self, path: str, **params: Any) -> Any:
        """Parameters that are None are left out."""
        return self.request("GET", path, params=_given(params)).json()

    def stream(self, path: str, **params: Any) -> Iterator[bytes]:
        with self._reaching(), self.http.stream("GET", path, params=_given(params)) as reply:
            yield from self._checked(reply).iter_bytes()

    def post(self, path: str, body: Any = None) -> Any:
        return self.request("POST", path, json=body).json()

    def items(self, path: str, *, most: int | None = None, **params: Any) -> Iterator[Any]:
        """Every item of a list, or the first `most`, page after page."""
        cursor = None
        while most is None or most > 0:
            page = self.get(path, **params, cursor=cursor, limit=min(most or 1000, 1000))
            yield from page["items"][:most]
            most = None if most is None else most - len(page["items"])
            if not (cursor := page["next"]):
                return

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        import httpx

        try:
            yield
        except httpx.TransportError as error:
            fail(
                f"Cannot reach Keelwatch at {self.url} (KEELWATCH_URL): {error}", self._failure_code
            )

    def _checked(self, reply: "httpx.Response") -> "httpx.Response":
        if not reply.is_success:
            reply.read()
            is_ours = reply.headers.get("content-type") == "application/json"
            detail = (reply.json().get("detail") if is_ours else None) or reply.reason_phrase
            fail(f"Keelwatch answered {reply.status_code}: {detail}", self._failure_code)
        return reply


def _given(params: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in params.items() if value is not None}
