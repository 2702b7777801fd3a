"""The sections of the configuration file that decide who hears of an incident."""

from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    ValidationInfo,
    WithJsonSchema,
    model_validator,
)

from keelwatch.incidents.channels import AnyChannel
from keelwatch.incidents.channels.fields import Interval, SecretUrl
from keelwatch.incidents.paging.hours import Hours
from keelwatch.rules.rule import matches
from keelwatch.rules.rulebook import Name, Rulebook
from keelwatch.rules.sections import Duration, Listed, OneOrMore, Section, Severity, is_at_least
from keelwatch.rules.spelling import suggest
from keelwatch.rules.units import Kind, parse_quantity


def _defined_under(section: str) -> AfterValidator:
    def check(name: str, info: ValidationInfo) -> str:
        document = {key.lower(): value for key, value in (info.context or {}).items()}
        known = document.get(section)
        known = known if isinstance(known, dict) else {}
        if name not in known:
            raise ValueError(f"nothing under '{section}' is named {name!r}. {suggest(name, known)}")
        return name

    return AfterValidator(check)


def _share(value: Any) -> float:
    share, kind = parse_quantity(str(value).strip())
    if kind not in (Kind.RATIO, Kind.NUMBER) or not 0 < share <= 1:
        raise ValueError(f"{value!r} is not a share. Write it like 20%")
    return share


_Share = Annotated[float, PlainValidator(_share), WithJsonSchema({"type": "string"})]
_Channels = Annotated[tuple[Annotated[str, _defined_under("channels")], ...], Listed]
_HoursName = Annotated[str, _defined_under("working_hours")]


class Step(Section):
    notify: _Channels
    after: Duration = 0.0
    """How long after the first page, unless somebody has acknowledged by then."""
    during: _HoursName | None = None
    """The step waits for these working hours, and `after` counts from their start."""
    outside: _HoursName | None = None
    """Likewise, for the time outside them."""

    @model_validator(mode="after")
    def _has_one_kind_of_hours(self) -> Self:
        if self.during and self.outside:
            raise ValueError("a step has either 'during' or 'outside'. Remove one")
        return self


class Policy(Section):
    steps: list[Step] = Field(min_length=1)
    remind_every: Interval | None = None
    """Tell the channels again this often, until somebody acknowledges."""


class RouteMatch(Section):
    """Each value is a name or a list of names, with * as a wildcard."""

    rule: OneOrMore = ()
    service: OneOrMore = ()
    environment: OneOrMore = ()
    severity: Annotated[tuple[Severity, ...], Listed] = ()
    """Exactly these."""
    min_severity: Severity = "info"
    labels: dict[str, OneOrMore] = Field(default_factory=dict)
    """Of an affected run."""

    def fits(self, rule: str, environment: str, severity: str) -> bool:
        """Leaves the service and the labels aside."""
        return (
            (not self.rule or matches(rule, self.rule))
            and (not self.environment or matches(environment, self.environment))
            and (not self.severity or severity in self.severity)
            and is_at_least(severity, self.min_severity)
        )


class Route(Section):
    match: RouteMatch = Field(default_factory=RouteMatch)
    notify: _Channels | None = None
    """Channels to tell at once. An empty list tells nobody."""
    escalation: Annotated[str, _defined_under("escalations")] | None = None
    goes_on: bool = Field(default=False, alias="continue")
    """Also try the routes below."""

    @model_validator(mode="after")
    def _leads_somewhere(self) -> Self:
        if (self.notify is None) == (self.escalation is None):
            raise ValueError("a route has either 'notify' (channels) or 'escalation' (a policy)")
        return self


class Heartbeat(Section):
    url: SecretUrl
    """A dead man's switch, which raises the alarm when these requests stop."""
    every: Interval = 60.0


def _allows_a_bare_url(heartbeat: Any) -> Any:
    return {"url": heartbeat} if isinstance(heartbeat, str) else heartbeat


class PagingSections(Rulebook):
    channels: dict[Name, AnyChannel] = Field(default_factory=dict)
    """Where people hear of incidents, by name."""
    routes: tuple[Route, ...] = ()
    """The first that matches decides. An incident that none matches goes to every channel."""
    escalations: dict[Name, Policy] = Field(default_factory=dict)
    working_hours: dict[Name, Hours] = Field(default_factory=dict)
    outbreak_share: _Share = 0.2
    """A known incident pages anew once it has spread to this share of its service's runs."""
    heartbeat: Annotated[Heartbeat, BeforeValidator(_allows_a_bare_url)] | None = None

    @cached_property
    def label_patterns(self) -> list[Mapping[str, tuple[str, ...]]]:
        """Of the routes that go by labels."""
        return [route.match.labels for route in self.routes if route.match.labels]

    def routes_for(self, service: str) -> list[tuple[int, Route]]:
        """Those that take this service, numbered from 1. A file may have one for every team."""
        if service not in self._routes_by_service:
            self._routes_by_service[service] = [
                (number, route)
                for number, route in enumerate(self.routes, start=1)
                if not route.match.service or matches(service, route.match.service)
            ]
        return self._routes_by_service[service]

    @cached_property
    def _routes_by_service(self) -> dict[str, list[tuple[int, Route]]]:
        return {}
