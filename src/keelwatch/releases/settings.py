"""The `releases:` section of the configuration file."""

from collections.abc import Callable
from functools import cached_property
from typing import Annotated, Any, Self, TypeAlias

from pydantic import Field, PlainValidator, WithJsonSchema, field_validator, model_validator

from keelwatch.releases.deployers import AnyDeployer
from keelwatch.rules.rule import signal_names
from keelwatch.rules.rulebook import Rulebook, builtin_as_written
from keelwatch.rules.sections import Duration, Section, lower_keys
from keelwatch.rules.units import parse_quantity
from keelwatch.rules.window_signals import RELEASE_REGRESSED

_RULE = "release_regression"


def parse_margin(value: Any) -> float:
    margin, _ = parse_quantity(str(value).strip())
    if not 0.001 <= margin <= 0.5:
        raise ValueError(f"a margin is from 0.1% to 50%, not {value}. Write it like 5% or 0.05")
    return margin


_Margin = Annotated[
    float, PlainValidator(parse_margin), WithJsonSchema({"type": ["string", "number"]})
]


class JudgedScore(Section):
    name: str
    good: float | None = Field(default=None, allow_inf_nan=False)
    """From this value on, a score is good. Default: the value that splits the runs most evenly."""
    lower_is_better: bool = False


class ReleasePolicy(Section):
    margin: _Margin = 0.05
    """A release is safe once it is shown to be no more than this many points lower."""
    baseline: str | None = None
    """Judge every release against this one. Default: the one that it replaces."""
    score: JudgedScore | None = None
    """A score to judge beside completion."""
    feedback_within: Duration | None = None
    """How long after a run its feedback can be expected. Default: as seen on the baseline."""
    max_runs: int = Field(default=5000, ge=100, le=100_000)
    """A release is judged on this many of its first runs."""
    rollback: AnyDeployer | None = None
    """What carries out a rollback."""

    @field_validator("score", mode="before")
    @classmethod
    def _allows_a_bare_name(cls, score: Any) -> Any:
        return {"name": score} if isinstance(score, str) else score


class ReleaseSettings(ReleasePolicy):
    services: dict[str, ReleasePolicy] = Field(default_factory=dict)
    """What differs for a service, by its name."""

    def of(self, service: str) -> ReleasePolicy:
        return self._merged.get(service, self)

    @cached_property
    def _merged(self) -> dict[str, ReleasePolicy]:
        return {
            service: own.model_copy(
                update={
                    name: getattr(self, name)
                    for name in ReleasePolicy.model_fields.keys() - own.model_fields_set
                }
            )
            for service, own in self.services.items()
        }


class ReleaseSections(Rulebook):
    releases: ReleaseSettings = Field(default_factory=ReleaseSettings)
    """How releases are judged and rolled back. With it, the rule release_regression applies."""

    @model_validator(mode="wrap")
    @classmethod
    def _brings_its_rule(cls, data: Any, validate: Callable[[Any], Self]) -> Self:
        """Otherwise a file with rules of its own would have a rollback that nothing ever starts."""
        sections = lower_keys(data)
        rules = sections.get("incidents")
        if "releases" not in sections or not rules or not isinstance(rules, dict):
            return validate(data)
        if not any(RELEASE_REGRESSED in signal_names(rule) for rule in rules.values()):
            # In place, because other sections look up the names of rules in the same document.
            rules.setdefault(_RULE, builtin_as_written()["incidents"][_RULE])
        return validate(data)


PolicyOf: TypeAlias = Callable[[int, str], ReleasePolicy]
