"""One request to an outside service. Addresses are secrets, so no error here quotes one."""

from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar

import httpx
import msgspec

from keelwatch import __version__
from keelwatch.incidents.channels.base import RetryableError

Shape = TypeVar("Shape")

# Two requests for one message must fit in the sender's lease.
TIMEOUT = 9.0
_MOST_REPLY_BYTES = 2**20


def new_client() -> httpx.Client:
    return httpx.Client(
        timeout=TIMEOUT,
        headers={"user-agent": f"Keelwatch/{__version__}"},
        # A shared limit would let dead channels hold up the healthy ones.
        limits=httpx.Limits(max_connections=None, max_keepalive_connections=20),
    )


@dataclass(frozen=True)
class Reply:
    who: str
    status: int
    retry_after: float | None
    body: bytes

    @property
    def is_success(self) -> bool:
        return 200 <= self.status < 300

    def parsed(self, shape: type[Shape]) -> Shape:
        try:
            return msgspec.json.decode(self.body, type=shape)
        except (ValueError, RecursionError):
            raise RetryableError(
                f"{self.who} answered {self.status}, but not as its API does. Check the address"
            ) from None


def call(
    http: httpx.Client,
    who: str,
    method: str,
    url: str,
    now: float,
    *,
    wants_body: bool = True,
    **options: Any,
) -> Reply:
    """Raises RetryableError for what every service means by "later"."""
    body = b""
    try:
        with http.stream(method, url, **options) as response:
            for part in response.iter_bytes() if wants_body else ():
                body += part
                if len(body) > _MOST_REPLY_BYTES:
                    break
    except httpx.RequestError as error:
        raise RetryableError(f"could not reach {who} ({type(error).__name__})") from None
    reply = Reply(who, response.status_code, retry_after(response, now), body)
    if reply.status in (408, 429) or response.is_server_error:
        raise RetryableError(f"{who} answered {reply.status}", reply.retry_after)
    return reply


def retry_after(response: httpx.Response, now: float) -> float | None:
    value = response.headers.get("retry-after", "")
    try:
        return float(value) if value.isdecimal() else parsedate_to_datetime(value).timestamp() - now
    except (ValueError, OverflowError):
        return None
