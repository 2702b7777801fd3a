"""Lets no request in without a token. As ASGI middleware it also covers the mounted board."""

from collections.abc import Callable
from urllib.parse import quote, urlencode

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from keelwatch.access.callers import Caller
from keelwatch.access.tokens import Tokens
from keelwatch.api.errors import unavailable
from keelwatch.store.database import StoreUnavailableError

SESSION_COOKIE = "keelwatch_session"
SIGN_IN_PATH = "/ui/sign-in"
SSO_START_PATH, SSO_CALLBACK_PATH = "/sso/start", "/sso/callback"
_OPEN_PATHS = {
    *("/", "/healthz", "/readyz"),
    *(SIGN_IN_PATH, SSO_START_PATH, SSO_CALLBACK_PATH),
    # These check a signature instead of a token.
    *("/v1/callbacks/pagerduty", "/v1/callbacks/slack"),
    # Flagger cannot send headers, so these check a token in the body.
    *("/v1/callbacks/flagger/promotion", "/v1/callbacks/flagger/rollback"),
}
# For routes with no limit of their own. Ingest's is lower, and has its own way of saying so.
_MOST_BYTES, _MOST_BYTES_WITHOUT_TOKEN = 48 * 2**20, 4 * 2**20


class Gate:
    """`restate` puts a refusal in the form that a route's own protocol asks for."""

    def __init__(
        self,
        app: ASGIApp,
        tokens: Tokens,
        prefix: str,
        restate: Callable[[HTTPConnection, Response], Response],
    ) -> None:
        self._restate = restate
        self._app = app
        self._tokens = tokens
        self._prefix = prefix

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        self._place_under_prefix(scope)
        try:
            refusal = await self._refusal(HTTPConnection(scope))
        except StoreUnavailableError as error:
            refusal = unavailable(error)
        answer = self._restate(HTTPConnection(scope), refusal) if refusal else self._app
        limit = _MOST_BYTES if "caller" in scope else _MOST_BYTES_WITHOUT_TOKEN
        return await answer(scope, _limited(receive, limit), send)

    def _place_under_prefix(self, scope: Scope) -> None:
        """A proxy may or may not strip the sub-path. Either way the app sees it as its root."""
        if self._prefix:
            scope["root_path"] = self._prefix
            if not f"{scope['path']}/".startswith(f"{self._prefix}/"):
                scope["path"] = self._prefix + scope["path"]

    async def _refusal(self, request: HTTPConnection) -> Response | None:
        scope = request.scope
        path = scope["path"].removeprefix(self._prefix) or "/"
        if "\0" in path or b"%00" in scope["query_string"]:
            return JSONResponse({"detail": "a URL cannot contain a NUL character"}, 400)
        if path in _OPEN_PATHS:
            return None

        scheme, _, secret = request.headers.get("authorization", "").partition(" ")
        if not secret:  # Some exporters do not decode the space in their setting of the header.
            scheme, _, secret = scheme.partition("%20")
        if scheme.lower() != "bearer":
            secret = request.cookies.get(SESSION_COOKIE, "")
            if secret and scope.get("method") not in ("GET", "HEAD") and is_cross_site(request):
                return JSONResponse(
                    {"detail": "a request from another site cannot change anything"}, 403
                )
        caller = await self._identify(secret.strip())
        if caller is None:
            return self._turn_away(request, path, had_secret=bool(secret))
        if path.startswith("/ui") and not caller.may("read"):
            return JSONResponse({"detail": "an agent token cannot open the board"}, 403)
        scope["caller"] = caller
        return None

    async def _identify(self, secret: str) -> Caller | None:
        if not secret:
            return None
        known = self._tokens.recently_checked(secret)
        return known or await run_in_threadpool(self._tokens.check, secret)

    def _turn_away(self, request: HTTPConnection, path: str, *, had_secret: bool) -> Response:
        is_page = path.startswith("/ui") and not path.startswith(("/ui/_", "/ui/assets"))
        wants_page = path == "/docs" and "text/html" in request.headers.get("accept", "")
        if request.scope.get("method") == "GET" and (is_page or wants_page):
            query = request.scope["query_string"].decode("latin-1")
            target = urlencode({"next": quote(path) + (f"?{query}" if query else "")})
            return RedirectResponse(f"{self._prefix}{SIGN_IN_PATH}?{target}", 303)
        detail = (
            "this token is unknown, expired or revoked"
            if had_secret
            else "send a token in the header 'Authorization: Bearer TOKEN'"
        )
        return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})


def _limited(receive: Receive, limit: int) -> Receive:
    received = 0

    async def receive_within_limit() -> Message:
        nonlocal received
        message = await receive()
        received += len(message.get("body", b""))
        if received > limit:
            raise HTTPException(413, f"this body is over {limit >> 20} MiB")
        return message

    return receive_within_limit


def is_cross_site(request: HTTPConnection) -> bool:
    """Browsers send Sec-Fetch-Site to HTTPS and loopback only, and Origin everywhere."""
    headers = request.headers
    if "sec-fetch-site" in headers:
        return headers["sec-fetch-site"] not in ("same-origin", "none")
    hosts = (headers.get("host"), headers.get("x-forwarded-host"))
    return "origin" in headers and headers["origin"].partition("://")[2] not in hosts
