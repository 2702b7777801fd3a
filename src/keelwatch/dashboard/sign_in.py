"""Signing in and out. A plain form, so that it works before any script has loaded."""

import re
from collections.abc import Callable
from html import escape
from importlib.resources import files
from string import Template
from urllib.parse import parse_qsl, urlencode

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from starlette.concurrency import run_in_threadpool

from keelwatch.access.callers import Caller
from keelwatch.access.gate import SESSION_COOKIE, SIGN_IN_PATH, is_cross_site
from keelwatch.access.tokens import Tokens
from keelwatch.api.errors import TooLargeError
from keelwatch.api.links import Links

SESSION_LIFETIME = 30 * 86400

_MOST_FORM_BYTES = 16 * 1024
_OWN_PAGE = re.compile(r"/(ui|docs)([/?][!-\[\]-~]*)?")
_PAGE = Template(files(__package__).joinpath("sign_in.html").read_text(encoding="utf-8"))
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
    "connect-src 'self'; frame-ancestors 'self'",
    "Referrer-Policy": "same-origin",
}


def router(tokens: Tokens, links: Links, provider: Callable[[], str | None]) -> APIRouter:
    routes = APIRouter(include_in_schema=False)

    def form(request: Request, problem: str = "", status: int = 200) -> Response:
        return HTMLResponse(
            _form(_next_page(request), links, provider(), problem), status, _HEADERS
        )

    def admit(request: Request, secret: str, unknown: str) -> Response:
        caller = tokens.check(secret.strip())
        if caller is None:
            return form(request, unknown, 401)
        if not caller.may("read"):
            return form(request, "An agent token cannot open the board.", 403)
        return signed_in(request, caller, _next_page(request), tokens, links)

    @routes.get(SIGN_IN_PATH)
    def show_form(request: Request) -> Response:
        if code := request.query_params.get("code"):
            return admit(request, code, "This link has expired. Sign in with a token.")
        return form(request)

    @routes.post(SIGN_IN_PATH)
    async def sign_in(request: Request) -> Response:
        if is_cross_site(request):
            return form(request, "That came from another site. Sign in here.", 403)
        token = (await _fields(request)).get("token", "")
        unknown = "That token is unknown, expired or revoked."
        return await run_in_threadpool(admit, request, token, unknown)

    @routes.post("/ui/sign-out")
    def sign_out(request: Request) -> Response:
        tokens.close_session(request.cookies.get(SESSION_COOKIE, ""))
        response = RedirectResponse(links.prefix + SIGN_IN_PATH, 303)
        response.delete_cookie(SESSION_COOKIE, path=links.prefix or "/")
        return response

    @routes.get("/ui")
    def add_slash() -> Response:
        return RedirectResponse(f"{links.prefix}/ui/")

    return routes


def signed_in(
    request: Request, caller: Caller, page: str, tokens: Tokens, links: Links
) -> Response:
    """Opens a session, and goes on to `page` if that is one of ours."""
    target = page if _OWN_PAGE.fullmatch(page) else "/ui/"
    response = RedirectResponse(links.prefix + target, 303, _HEADERS)
    response.set_cookie(
        SESSION_COOKIE,
        tokens.open_session(caller, SESSION_LIFETIME),
        max_age=SESSION_LIFETIME,
        path=links.prefix or "/",
        httponly=True,
        samesite="lax",
        secure=_is_https(request, links),
    )
    return response


def _is_https(request: Request, links: Links) -> bool:
    """A server with an https address may still be reached directly, as by a port forward."""
    if origin := request.headers.get("origin"):
        return origin.startswith("https://")
    return request.url.scheme == "https" or links.base.startswith("https://")


def _next_page(request: Request) -> str:
    return request.query_params.get("next", "")


async def _fields(request: Request) -> dict[str, str]:
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > _MOST_FORM_BYTES:
            raise TooLargeError("that is too long to be a token")
    return dict(parse_qsl(body.decode("latin-1")))


def _form(next_page: str, links: Links, provider: str | None, problem: str) -> str:
    query = f"?{urlencode({'next': next_page})}" if next_page else ""
    single_sign_on = escape(f"{links.prefix}/sso/start{query}")
    return _PAGE.substitute(
        action=escape(links.prefix + SIGN_IN_PATH + query),
        problem=f'<p class="problem" role="alert">{escape(problem)}</p>' if problem else "",
        other_ways=f'<a class="button" href="{single_sign_on}">Sign in with {escape(provider)}</a>'
        if provider
        else "",
    )
