"""Signing in to the board through an OpenID Connect provider."""

import json
import logging
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Callable, Mapping
from html import escape
from typing import Any, NamedTuple
from urllib.parse import urlencode, urlsplit

from fastapi import APIRouter, Request
from starlette.concurrency import run_in_threadpool
from starlette.responses import HTMLResponse, RedirectResponse, Response

from keelwatch.access import audit
from keelwatch.access.callers import Caller
from keelwatch.access.gate import SIGN_IN_PATH, SSO_CALLBACK_PATH, SSO_START_PATH
from keelwatch.access.projects import ensure_project
from keelwatch.access.settings import Grant, Provider
from keelwatch.access.tokens import add_token, new_secret
from keelwatch.api.errors import NotFoundError
from keelwatch.api.links import Links
from keelwatch.store.database import Database

log = logging.getLogger(__name__)

_ATTEMPT_COOKIE = "keelwatch_sso"
_ATTEMPT_LIFETIME = 600


class Person(NamedTuple):
    subject: str
    name: str
    verified_email: str | None
    groups: list[str]


class SingleSignOn:
    def __init__(
        self,
        database: Database,
        provider: Callable[[], Provider | None],
        links: Links,
        signed_in: Callable[[Request, Caller, str], Response],
    ) -> None:
        self._database = database
        self._provider = provider
        self._links = links
        self._signed_in = signed_in
        self._cookie_path = links.prefix + SSO_CALLBACK_PATH

    def label(self) -> str | None:
        provider = self._provider()
        return provider.name if provider else None

    def router(self) -> APIRouter:
        routes = APIRouter(include_in_schema=False)
        routes.add_api_route(SSO_START_PATH, self._start)
        routes.add_api_route(SSO_CALLBACK_PATH, self._finish)
        return routes

    def _required_provider(self) -> Provider:
        if provider := self._provider():
            return provider
        raise NotFoundError("single sign-on is not set up")

    async def _start(self, request: Request) -> Response:
        provider, base = self._required_provider(), self._links.base
        next_page = request.query_params.get("next", "")[:1000]
        # The provider sends people back to the public address, so the cookie must be set there.
        # Only once, because a proxy may hide which address was asked for.
        if request.url.netloc != urlsplit(base).netloc and "moved" not in request.query_params:
            query = urlencode({"next": next_page, "moved": 1})
            return RedirectResponse(f"{base}{SSO_START_PATH}?{query}")

        # Authlib keeps the state, nonce and PKCE verifier here. A cookie lets any node finish.
        attempt = request.scope["session"] = {"next": next_page}
        try:
            response: Response = await _client(provider).authorize_redirect(
                request, base + SSO_CALLBACK_PATH
            )
        except Exception as error:
            return self._refusal(502, f"{provider.name} cannot be reached.", _describe(error))
        response.set_cookie(
            _ATTEMPT_COOKIE,
            urlsafe_b64encode(json.dumps(attempt).encode()).decode().rstrip("="),
            _ATTEMPT_LIFETIME,
            path=self._cookie_path,
            secure=base.startswith("https:"),
            httponly=True,
        )
        return response

    async def _finish(self, request: Request) -> Response:
        provider = self._required_provider()
        if not (cookie := request.cookies.get(_ATTEMPT_COOKIE)):
            why = "This sign-in took over ten minutes, or began in another browser."
            return self._refusal(401, why, "its cookie is missing")
        try:
            attempt = request.scope["session"] = json.loads(urlsafe_b64decode(cookie + "=="))
            person = await _identify(provider, request)
        except Exception as error:
            why = f"{provider.name} did not sign you in. The server's log says why."
            return self._refusal(401, why, _describe(error))

        grant = next(
            (g for g in provider.grants if g.covers(person.verified_email, person.groups)), None
        )
        if grant is None:
            why = f"You are signed in as {person.name}, who has no role in Keelwatch."
            return self._refusal(403, f"{why} Ask its administrator.", f"no grant covers {person}")
        caller = await run_in_threadpool(self._admit, person, grant, provider.session)
        response = await run_in_threadpool(
            self._signed_in, request, caller, str(attempt.get("next"))
        )
        response.delete_cookie(_ATTEMPT_COOKIE, self._cookie_path)
        return response

    def _admit(self, person: Person, grant: Grant, lifetime: float) -> Caller:
        name, role = person.name, grant.role
        with self._database.write() as tx:
            project_id = ensure_project(tx, grant.project)
            audit.record(tx, project_id, name, "session.open", person.subject, role=role)
            token = add_token(
                tx, project_id, name, role, new_secret(), lifetime=lifetime, is_session=True
            )
        return Caller(token.id, project_id, name, role)

    def _refusal(self, status: int, for_the_person: str, for_the_log: str) -> Response:
        log.warning("single sign-on failed: %.1000s", for_the_log)
        back = f'<a href="{escape(self._links.prefix + SIGN_IN_PATH)}">Back to sign-in</a>'
        page = f"<!doctype html><title>Keelwatch</title><p>{escape(for_the_person)}<p>{back}"
        return HTMLResponse(page, status)


async def _identify(provider: Provider, request: Request) -> Person:
    client, issuer = _client(provider), provider.issuer.rstrip("/")
    expected = {"iss": {"essential": True, "values": [issuer, f"{issuer}/"]}}
    token = await client.authorize_access_token(request, claims_options=expected)
    claims: Mapping[str, Any] = token["userinfo"]  # Authlib's name for the ID token's claims.
    person = _person(provider, claims)

    # In this flow the standard lets a provider leave email and groups out of the ID token.
    lacks_email = not person.verified_email and any(grant.email for grant in provider.grants)
    lacks_groups = not person.groups and any(grant.group for grant in provider.grants)
    if (lacks_email or lacks_groups) and "userinfo_endpoint" in client.server_metadata:
        more = _person(provider, await client.userinfo(token=token))
        if more.subject != person.subject:
            raise ValueError("the provider's user info is about somebody else")
        email = person.verified_email or more.verified_email
        name = more.name if person.name == person.subject else person.name
        return Person(person.subject, email or name, email, person.groups or more.groups)
    return person


def _person(provider: Provider, claims: Mapping[str, Any]) -> Person:
    email = claims.get("email") if claims.get("email_verified") in (True, "true") else None
    groups = claims.get(provider.groups_claim) or []
    return Person(
        subject=str(claims["sub"]),
        name=str(email or claims.get("preferred_username") or claims["sub"]),
        verified_email=email and str(email),
        groups=[groups] if isinstance(groups, str) else list(map(str, groups)),
    )


def _describe(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error)!r}"


def _client(provider: Provider) -> Any:
    from authlib.integrations.starlette_client import OAuth

    return OAuth().register(
        "provider",
        client_id=provider.client_id,
        client_secret=provider.client_secret.get_secret_value() if provider.client_secret else None,
        server_metadata_url=f"{provider.issuer.rstrip('/')}/.well-known/openid-configuration",
        client_kwargs={
            "scope": " ".join(dict.fromkeys(["openid", *provider.scopes])),
            "code_challenge_method": "S256",
        },
    )
