"""The sections of the configuration file that decide what counts as trouble."""

from collections.abc import Callable
from functools import cache, cached_property
from importlib.resources import files
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, PrivateAttr, field_validator, model_validator

from keelwatch.rules import yaml_file
from keelwatch.rules.condition import Condition
from keelwatch.rules.rule import ConditionText, Match, Rule
from keelwatch.rules.sections import Duration, Section, lower_keys
from keelwatch.runs.prices import Price, Prices
from keelwatch.runs.silence import SilenceLimits
from keelwatch.runs.tool_policy import Polling, ToolPolicy

MAX_NAME_LENGTH = 100
_DEFAULT_LIMITS = SilenceLimits()


def _name(name: str) -> str:
    if not 0 < len(name) <= MAX_NAME_LENGTH or not name.isprintable():
        raise ValueError(f"a name is 1 to {MAX_NAME_LENGTH} printable characters")
    return name


def _about_a_run(condition: Condition) -> Condition:
    if not condition.is_about_a_run:
        raise ValueError('a rate counts ended runs, so it takes run signals, such as "steps <= 10"')
    return condition


Name = Annotated[str, AfterValidator(_name)]
_Dollars = Annotated[float, Field(ge=0, le=10**6)]
_RunCondition = Annotated[ConditionText, AfterValidator(_about_a_run)]


class Rate(Section):
    """Of the ended runs that meet `among`, the share that meet `condition`."""

    condition: _RunCondition
    among: _RunCondition | None = None
    description: str | None = None


class PollingExemption(Section):
    tool: str
    """The tool's name, with * as a wildcard."""
    args: str | None = None
    """Text that the arguments must contain, with * as a wildcard."""
    budget: Duration = 3600.0
    """After polling this long with no other progress, the calls count as a loop again."""


class ToolSettings(Section):
    hung_after: Duration
    """How long a call may take before time_overdue starts (default 10m)."""


class ServiceSettings(Section):
    lost_after: Duration | None = None
    """Silence after which a run is lost (default: 5m if it sends heartbeats, else 60m)."""
    lost_after_without_heartbeats: Duration | None = None
    """A limit of its own for runs that send no heartbeats."""


class ModelPrice(Section):
    """Dollars per million tokens."""

    input: _Dollars
    output: _Dollars
    cache_read: _Dollars | None = None
    """Default: as input."""
    cache_write: _Dollars | None = None
    """Default: as input."""


class Rulebook(Section):
    incidents: dict[Name, Rule] = Field(default_factory=lambda: dict(builtin_rules()))
    """The rules, by name. Without this section the built-in rules apply."""
    rates: dict[Name, Rate] = Field(default_factory=dict)
    polling: tuple[PollingExemption, ...] = ()
    """Calls that are meant to repeat, and that loop detection passes over."""
    tools: dict[str, ToolSettings] = Field(default_factory=dict)
    services: dict[str, ServiceSettings] = Field(default_factory=dict)
    prices: dict[str, ModelPrice] = Field(default_factory=dict)
    """By model, with * as a wildcard. They take the place of the bundled prices."""

    _written: dict[str, Any] = PrivateAttr(default_factory=dict)

    @model_validator(mode="wrap")
    @classmethod
    def _keeps_what_was_written(cls, data: Any, validate: Callable[[Any], Self]) -> Self:
        rulebook = validate(data)
        if isinstance(data, dict):
            rulebook._written = lower_keys(data)
        return rulebook

    def as_written(self) -> dict[str, Any]:
        """The rule sections alone, as plain values that `yaml_file.from_document` reads back."""
        return {key: self._written[key] for key in Rulebook.model_fields if key in self._written}

    @field_validator("incidents", mode="before")
    @classmethod
    def _is_not_blank(cls, rules: Any) -> Any:
        if rules is None:
            raise ValueError(
                "'incidents' is empty. Remove it for the built-in rules, "
                "or write 'incidents: {}' for none"
            )
        return rules

    @field_validator("rates", mode="before", json_schema_input_type=dict[str, Rate | str])
    @classmethod
    def _allows_bare_conditions(cls, rates: Any) -> Any:
        if not isinstance(rates, dict):
            return rates
        return {name: {"condition": r} if isinstance(r, str) else r for name, r in rates.items()}

    @cached_property
    def run_rules(self) -> dict[str, Rule]:
        return {
            name: rule for name, rule in self.incidents.items() if rule.condition.is_about_a_run
        }

    @cached_property
    def window_rules(self) -> dict[str, Rule]:
        return {name: rule for name, rule in self.incidents.items() if name not in self.run_rules}

    @cached_property
    def slices(self) -> dict[str, Match]:
        """The parts of services that window rules need counted on their own."""
        return {r.match.slice: r.match for r in self.window_rules.values() if r.match.slice}

    @cached_property
    def tool_policy(self) -> ToolPolicy:
        return ToolPolicy(
            [Polling(polling.tool, polling.args, polling.budget) for polling in self.polling],
            {tool: settings.hung_after for tool, settings in self.tools.items()},
        )

    @cached_property
    def price_list(self) -> Prices:
        return Prices({model.lower(): Price(**dict(p)) for model, p in self.prices.items()})

    def silence_limits(self, service: str) -> SilenceLimits:
        settings = self.services.get(service)
        if settings is None:
            return _DEFAULT_LIMITS
        return SilenceLimits(
            settings.lost_after or _DEFAULT_LIMITS.with_heartbeats,
            settings.lost_after_without_heartbeats
            or settings.lost_after
            or _DEFAULT_LIMITS.without_heartbeats,
        )


def builtin_as_written() -> dict[str, Any]:
    return _builtin().as_written()


def builtin_text() -> str:
    return files("keelwatch.rules").joinpath("builtin.yaml").read_text(encoding="utf-8")


@cache
def _builtin() -> Rulebook:
    return yaml_file.load(builtin_text(), Rulebook, name="builtin.yaml")


def builtin_rules() -> dict[str, Rule]:
    return _builtin().incidents
