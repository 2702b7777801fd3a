"""Signing in to the board through an OpenID Connect provider."""

import json
import logging
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from fastapi import APIRouter, Request
from pydantic import Field, SecretStr, field_validator, model_validator
from starlette.concurrency import run_in_threadpool
from starlette.responses import PlainTextResponse, Response

from keelwatch.access import audit
from keelwatch.access.bootstrap import DEFAULT_PROJECT, ensure_project
from keelwatch.access.callers import Caller
from keelwatch.access.gate import SSO_CALLBACK_PATH, SSO_START_PATH
from keelwatch.access.projects import NAME_PATTERN
from keelwatch.access.tokens import add_token, new_secret
from keelwatch.api.links import Links
from keelwatch.rules.sections import AnyCase, Duration, OneOrMore, Section
from keelwatch.store.database import Database

log = logging.getLogger(__name__)

_ATTEMPT_COOKIE = "keelwatch_sso"
_ATTEMPT_LIFETIME = 600


class Grant(Section):
    """Who gets which role. Where both `email` and `group` are given, both must match."""

    email: OneOrMore = ()
    """Verified addresses, with * as a wildcard."""
    group: OneOrMore = ()
    role: Annotated[Literal["viewer", "operator", "admin"], AnyCase]
    project: str = Field(default=DEFAULT_PROJECT, pattern=NAME_PATTERN)

    @model_validator(mode="after")
    def _names_somebody(self) -> Self:
        if not self.email and not self.group:
            raise ValueError("a grant needs an email or a group")
        return self

    def covers(self, email: str | None, groups: list[str]) -> bool:
        by_email = email and any(fnmatchcase(email.lower(), p.lower()) for p in self.email)
        return bool(
            (by_email or not self.email) and (set(groups) & set(self.group) or not self.group)
        )


class Provider(Section):
    name: str = "single sign-on"
    """Shown on the sign-in page."""
    issuer: str
    client_id: str
    client_secret: SecretStr | None = None
    scopes: OneOrMore = ("email", "profile")
    groups_claim: str = "groups"
    session: Duration = 12 * 3600.0
    grants: tuple[Grant, ...] = Field(min_length=1)
    """The first that matches applies. Anyone else is turned away."""

    @field_validator("issuer")
    @classmethod
    def _is_protected(cls, issuer: str) -> str:
        parts = urlsplit(issuer)
        if parts.scheme != "https" and (parts.scheme, parts.hostname) not in _LOOPBACK:
            raise ValueError("the issuer must be an https:// address")
        return issuer


_LOOPBACK = {("http", "127.0.0.1"), ("http", "localhost"), ("http", "::1")}


class SingleSignOn:
    def __init__(
        self,
        database: Database,
        provider: Callable[[], Provider | None],
        links: Links,
        signed_in: Callable[[Request, Caller, str], Response],
    ) -> None:
        self._signed_in = signed_in
        self._database = database
        self._provider = provider
        self._links = links
        self._cookie_path = links.prefix + SSO_CALLBACK_PATH

    def label(self) -> str | None:
        provider = self._provider()
        return provider.name if provider else None

    def router(self) -> APIRouter:
        routes = APIRouter(include_in_schema=False)
        routes.add_api_route(SSO_START_PATH, self._start)
        routes.add_api_route(SSO_CALLBACK_PATH, self._finish)
        return routes

    async def _start(self, request: Request) -> Response:
        provider = self._provider()
        if provider is None:
            return PlainTextResponse("Single sign-on is not set up.", 404)
        # Authlib keeps the state, nonce and PKCE verifier here. A cookie lets any node finish.
        attempt = request.scope["session"] = {"next": request.query_params.get("next", "")[:1000]}
        try:
            response: Response = await _client(provider).authorize_redirect(
                request, self._links.base + SSO_CALLBACK_PATH
            )
        except Exception as error:
            return _failure(error, f"{provider.name} cannot be reached.", 502)
        packed = urlsafe_b64encode(json.dumps(attempt).encode()).decode().rstrip("=")
        response.set_cookie(
            _ATTEMPT_COOKIE,
            packed,
            _ATTEMPT_LIFETIME,
            path=self._cookie_path,
            secure=self._links.base.startswith("https:"),
            httponly=True,
        )
        return response

    async def _finish(self, request: Request) -> Response:
        provider = self._provider()
        if provider is None:
            return PlainTextResponse("Single sign-on is not set up.", 404)
        try:
            attempt = json.loads(urlsafe_b64decode(request.cookies[_ATTEMPT_COOKIE] + "=="))
            request.scope["session"] = attempt
            expected = {
                "iss": {
                    "essential": True,
                    "values": [provider.issuer, provider.issuer.rstrip("/"), provider.issuer + "/"],
                }
            }
            token = await _client(provider).authorize_access_token(request, claims_options=expected)
            claims: Mapping[str, Any] = token["userinfo"]
        except Exception as error:
            return _failure(error, "Signing in did not work. Start again from the board.", 401)

        caller = await run_in_threadpool(self._admit, provider, claims)
        if caller is None:
            return PlainTextResponse(
                "You are signed in, but have no role in Keelwatch. Ask its administrator.", 403
            )
        response = await run_in_threadpool(
            self._signed_in, request, caller, str(attempt.get("next"))
        )
        response.delete_cookie(_ATTEMPT_COOKIE, self._cookie_path)
        return response

    def _admit(self, provider: Provider, claims: Mapping[str, Any]) -> Caller | None:
        email = claims.get("email") if claims.get("email_verified") in (True, "true") else None
        groups = claims.get(provider.groups_claim) or []
        groups = [groups] if isinstance(groups, str) else groups
        grant = next((grant for grant in provider.grants if grant.covers(email, groups)), None)
        if grant is None:
            return None
        name = str(email or claims.get("preferred_username") or claims["sub"])[:100]
        with self._database.write() as tx:
            project_id = ensure_project(tx, grant.project)
            audit.record(tx, project_id, name, "session.open", claims["sub"], role=grant.role)
            token = add_token(
                tx,
                project_id,
                name,
                grant.role,
                new_secret(),
                lifetime=provider.session,
                is_session=True,
            )
        return Caller(token.id, project_id, name, grant.role)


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


def _failure(error: Exception, message: str, status: int) -> Response:
    log.warning("single sign-on failed: %s: %.200r", type(error).__name__, str(error))
    return PlainTextResponse(message, status)
