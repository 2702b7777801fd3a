"""The `sign_in` section."""

from collections.abc import Collection
from fnmatch import fnmatchcase
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, SecretStr, field_validator, model_validator

from keelwatch.access.projects import DEFAULT_PROJECT, NAME_PATTERN
from keelwatch.rules.sections import AnyCase, Duration, OneOrMore, Section

_LOOPBACK = {("http", "127.0.0.1"), ("http", "localhost"), ("http", "::1")}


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

    def covers(self, email: str | None, groups: Collection[str]) -> bool:
        has_email = email and any(fnmatchcase(email.lower(), p.lower()) for p in self.email)
        has_group = any(group in groups for group in self.group)
        return bool((has_email or not self.email) and (has_group or not self.group))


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
