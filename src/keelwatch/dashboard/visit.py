"""One request for a page: who asks, and the filters in its URL."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar
from urllib.parse import parse_qsl, quote, unquote, urlencode

from pydantic import BaseModel, ValidationError

from keelwatch.access.callers import Caller
from keelwatch.api.errors import RequestError
from keelwatch.api.queries import Filters
from keelwatch.dashboard.backend import Backend
from keelwatch.dashboard.elements import Node
from keelwatch.metrics.views import Scopes

Model = TypeVar("Model", bound=BaseModel)

DEFAULT_RANGE = "24h"
# These follow the reader from page to page.
PLACE, _PERIOD = ("service", "environment"), ("since", "until")
ALL_CONTROLS = (*PLACE, "period")
_RELEASE_PAGE = "releases/compare"


@dataclass(frozen=True)
class Screen:
    title: str
    body: Node
    # Which of the scope's controls the page obeys.
    controls: tuple[str, ...] = ()
    parent: tuple[str, str] | None = None  # The name and path of the list that it belongs to.
    tools: Node = None
    # Seconds. By default it depends on the length of the period.
    refresh: int | None = None


@dataclass(frozen=True)
class Visit:
    backend: Backend
    caller: Caller
    path: str  # Below /ui/, still percent-encoded.
    params: dict[str, str]
    now: float

    @classmethod
    def to(cls, url: str, backend: Backend, caller: Caller) -> "Visit":
        path, _, query = url.replace("%00", "").replace("\0", "").partition("?")
        return cls(backend, caller, path, dict(parse_qsl(query)), backend.database.clock())

    @property
    def project(self) -> int:
        return self.caller.project_id

    @property
    def section(self) -> str:
        return self.path.partition("/")[0]

    @property
    def subject(self) -> str:
        """What follows the section, such as a run's id."""
        return unquote(self.path.partition("/")[2])

    @cached_property
    def filters(self) -> Filters:
        return self.query(Filters)

    @property
    def place(self) -> dict[str, Any]:
        """The filters without the period, for what is true now."""
        return self.filters.model_dump(include=set(PLACE))

    @cached_property
    def scopes(self) -> Scopes:
        return self.backend.metrics.scopes(self.project)

    def query(self, model: type[Model], **fixed: Any) -> Model:
        """The URL's parameters, read as the REST API would read them."""
        return validated(model, {"since": DEFAULT_RANGE} | self.params | fixed)

    def url(self, path: str, /, **params: object) -> str:
        """Another page, in the same scope. A parameter that is None is dropped."""
        # On a release's page, service and environment name the release and filter nothing.
        names = _PERIOD if self.path == _RELEASE_PAGE else (*PLACE, *_PERIOD)
        scope = {name: self.params[name] for name in names if name in self.params}
        return self._url(path, {**scope, **params})

    def here(self, **params: object) -> str:
        return self._url(self.path, {**self.params, "cursor": None, **params})

    def run_url(self, run_id: str, **params: object) -> str:
        # A browser would resolve a path segment of dots, however it is spelt.
        if run_id in (".", ".."):
            return self.url("runs/", id=run_id, **params)
        return self.url(f"runs/{quote(run_id, safe='')}", **params)

    def incident_url(self, incident_id: int) -> str:
        return self.url(f"incidents/{incident_id}")

    def release_url(self, service: str, environment: str | None, release: str) -> str:
        return self.url(_RELEASE_PAGE, service=service, environment=environment, candidate=release)

    def export_url(self, table: str, **params: object) -> str:
        return self._url(f"export/{table}.csv", {**self.params, "cursor": None, **params})

    def _url(self, path: str, params: dict[str, object]) -> str:
        query = urlencode({k: v for k, v in params.items() if v is not None}, safe=":")
        return f"{self.backend.links.prefix}/ui/{path}{'?' if query else ''}{query}"


def validated(model: type[Model], fields: dict[str, Any]) -> Model:
    try:
        return model.model_validate({k: v for k, v in fields.items() if k in model.model_fields})
    except ValidationError as error:
        problems = (": ".join([*map(str, e["loc"]), e["msg"]]) for e in error.errors())
        raise RequestError("; ".join(problems).replace("Value error, ", "")) from None
