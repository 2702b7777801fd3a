"""What carries out a rollback. Each tries once, and says whether trying again is safe."""

import re
from abc import abstractmethod
from dataclasses import asdict, dataclass
from typing import Annotated, Any, ClassVar, Literal, Self, TypeAlias

import httpx
import msgspec
from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, model_validator

from keelwatch.api.times import rfc3339
from keelwatch.incidents.channels.base import PermanentError, RetryableError
from keelwatch.incidents.channels.calls import retry_after
from keelwatch.incidents.channels.fields import Credential, SecretUrl
from keelwatch.incidents.channels.webhook import SigningSecret, signed_headers
from keelwatch.rules.sections import Duration, Section

_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)


class UnclearError(Exception):
    """The request may or may not have been taken."""


@dataclass(frozen=True)
class Order:
    rollback_id: str
    service: str
    environment: str
    release: str
    target: str
    # What to deploy. After a swap of the model it is the same version, with other components.
    target_version: str
    target_components: dict[str, str]
    actor: str
    reason: str | None
    created_at: float


class Deployer(Section):
    # Whether the receiver can tell a repeated request from a new one.
    is_idempotent: ClassVar[bool]

    automatic: bool = False
    """Roll back without waiting for an operator to confirm."""
    cooldown: Duration = 3600.0
    """After any rollback of a service, the next one in this time needs an operator."""

    @abstractmethod
    def send(self, order: Order, http: httpx.Client, now: float) -> None:
        """Raises RetryableError, PermanentError or UnclearError, in words that hold no secret."""


class WebhookDeployer(Deployer):
    is_idempotent = True

    type: Literal["webhook"]
    url: SecretUrl
    secret: SigningSecret
    """Signs each request: whsec_ and base64, or any other text as its UTF-8 bytes."""

    def send(self, order: Order, http: httpx.Client, now: float) -> None:
        data = asdict(order)
        timestamp = rfc3339(data.pop("created_at"))
        body = msgspec.json.encode(
            {"type": "release.rollback", "timestamp": timestamp, "data": data}
        )
        headers = signed_headers(self.secret, order.rollback_id, body, now)
        reply = _post(http, self.url.get_secret_value(), body, headers, "the deployer")
        problem = f"the deployer answered {reply.status_code}"
        if reply.status_code in (408, 429, 503):
            raise RetryableError(problem, retry_after(reply, now))
        if reply.is_server_error:
            raise UnclearError(problem)
        if not reply.is_success:
            raise PermanentError(problem)


def _like(pattern: str, example: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"write this like {example}")
        return text

    return AfterValidator(check)


class GitHubDeployer(Deployer):
    is_idempotent = False

    type: Literal["github"]
    repository: Annotated[str, _like(r"[\w-][\w.-]*/[\w.-]*\w[\w.-]*", "acme/agents")]
    """As owner/name."""
    token: Credential
    workflow: Annotated[str, _like(r"\w[\w.-]*", "rollback.yaml, with no folder")] | None = None
    """The workflow's file name. Without it, a repository_dispatch is sent."""
    ref: str = "main"
    """The branch that the workflow is run from."""
    event_type: str = Field(default="keelwatch-rollback", min_length=1, max_length=100)
    """The type of the repository_dispatch."""
    api_url: SecretUrl = SecretStr("https://api.github.com")
    """For GitHub Enterprise Server: https://HOST/api/v3."""

    @model_validator(mode="after")
    def _has_no_unused_key(self) -> Self:
        if (unused := "event_type" if self.workflow else "ref") in self.model_fields_set:
            raise ValueError(
                f"{unused} has no effect with{'' if self.workflow else 'out'} workflow"
            )
        return self

    def send(self, order: Order, http: httpx.Client, now: float) -> None:
        url = f"{self.api_url.get_secret_value().rstrip('/')}/repos/{self.repository}"
        fields = asdict(order)
        if self.workflow:
            # GitHub refuses inputs that the workflow does not declare, so this set never grows.
            names = ("rollback_id", "service", "environment", "release", "target", "target_version")
            inputs = {name: fields[name] for name in names}
            inputs["target_components"] = msgspec.json.encode(order.target_components).decode()
            url += f"/actions/workflows/{self.workflow}"
            body: dict[str, Any] = {"ref": self.ref, "inputs": inputs}
        else:
            del fields["created_at"]
            body = {"event_type": self.event_type, "client_payload": fields}
        headers = {
            "authorization": f"Bearer {self.token.get_secret_value()}",
            "accept": "application/vnd.github+json",
            "x-github-api-version": "2022-11-28",
        }
        reply = _post(http, f"{url}/dispatches", msgspec.json.encode(body), headers, "GitHub")
        status, wait = reply.status_code, retry_after(reply, now)
        is_spent = reply.headers.get("x-ratelimit-remaining") == "0"
        if status == 429 or (status == 403 and (wait is not None or is_spent)):
            raise RetryableError("GitHub is limiting requests", 60.0 if wait is None else wait)
        if reply.is_server_error:
            raise UnclearError(f"GitHub answered {status}")
        if not reply.is_success:
            raise PermanentError(f"GitHub answered {status}. Check {self._likely_cause(status)}")

    def _likely_cause(self, status: int) -> str:
        if status == 401:
            return "that the token is right and has not expired"
        if status == 422 and self.workflow:
            return (
                f"that the branch {self.ref} exists, and that {self.workflow} there is enabled "
                "and declares workflow_dispatch with every input"
            )
        # GitHub hides what a token may not see behind a 404.
        what = f"{self.workflow} in {self.repository}" if self.workflow else self.repository
        permission = "Actions" if self.workflow else "Contents"
        return f"that {what} exists, and that the token has {permission}: write there"


def _post(
    http: httpx.Client, url: str, body: bytes, headers: dict[str, str], whom: str
) -> httpx.Response:
    headers = {"content-type": "application/json"} | headers
    try:
        # Streamed, so that the reply's body is never read into memory.
        with http.stream("POST", url, content=body, headers=headers) as reply:
            return reply
    except _NEVER_SENT as error:
        raise RetryableError(f"could not reach {whom} ({type(error).__name__})") from None
    except httpx.TransportError as error:
        raise UnclearError(f"{whom} did not answer ({type(error).__name__})") from None


def _by_type(entry: Any) -> Any:
    if not isinstance(entry, dict):
        raise ValueError("rollback must hold 'key: value' lines, such as 'type: webhook'")
    rest = {key: value for key, value in entry.items() if key.lower() != "type"}
    kind = str(next((entry[key] for key in entry.keys() - rest.keys()), "")).lower()
    if kind not in ("webhook", "github"):
        raise ValueError("rollback needs 'type: webhook' or 'type: github'")
    model = WebhookDeployer if kind == "webhook" else GitHubDeployer
    return model.model_validate(rest | {"type": kind})


AnyDeployer: TypeAlias = Annotated[WebhookDeployer | GitHubDeployer, BeforeValidator(_by_type)]
