"""The sections of the configuration file that are about acting on agents."""

from functools import cached_property
from typing import Annotated, Any

from pydantic import Field, PlainValidator, WithJsonSchema

from keelwatch.rules.agent_policy import AgentPolicy
from keelwatch.rules.run_signals import RUN_SIGNALS
from keelwatch.rules.sections import Duration, Section
from keelwatch.rules.units import Kind, parse_quantity


def _share(value: Any) -> float:
    share, kind = parse_quantity(str(value).strip())
    if kind not in (Kind.RATIO, Kind.NUMBER) or not 0 < share <= 1:
        raise ValueError(f"{value} is not a share above 0. Write it like 30% or 0.3")
    return share


_Share = Annotated[float, PlainValidator(_share), WithJsonSchema({"type": ["string", "number"]})]


class BreakerSettings(Section):
    enabled: bool = True
    window: Duration = 300.0
    min_kills: int = Field(default=20, ge=1)
    """How many runs of one service a rule must have killed within the window."""
    share: _Share = 0.3
    """What share they must be of the runs that ended in the window or are still going."""
    min_completed: int = Field(default=10, ge=0)
    """The service must have completed this many runs in the last 7 days: it used to work."""


class ControlSections(AgentPolicy):
    breaker: BreakerSettings = Field(default_factory=BreakerSettings)
    """Suspends a rule that starts killing a large share of a service's runs, and pages."""

    @cached_property
    def rules_on_the_clock(self) -> set[str]:
        """The run rules that can fire while their run sends nothing."""
        return {
            name
            for name, rule in self.run_rules.items()
            if rule.hold or any(RUN_SIGNALS[s.name].zero_at for s in rule.condition.signals)
        }
