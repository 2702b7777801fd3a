"""What an agent may do, as it is written under `constraints:`. The SDK checks it before a call."""

from collections.abc import Callable
from typing import Annotated, Any, Self

from pydantic import (
    Field,
    PlainValidator,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from keelwatch.rules.argument_condition import ArgumentCondition
from keelwatch.rules.rule import Match
from keelwatch.rules.sections import OneOrMore, Section, Severity, lower_keys


def _condition(value: Any) -> ArgumentCondition:
    if not isinstance(value, str):
        raise ValueError('a condition is one piece of text, such as "amount > $500"')
    return ArgumentCondition.parse(value)


_ConditionText = Annotated[
    ArgumentCondition, PlainValidator(_condition), WithJsonSchema({"type": "string"})
]


class Constraint(Section):
    match: Match = Field(default_factory=Match)
    """The runs that it binds. Default: all."""
    tool: OneOrMore = ()
    """The tools that it is about, with * as a wildcard. Default: all."""
    when: _ConditionText | None = None
    """It applies only to calls whose arguments meet this, such as "amount > $500"."""

    allow: OneOrMore | None = None
    """Only these tools may run."""
    deny: OneOrMore = ()
    """These tools may not run."""
    require: _ConditionText | None = None
    """The arguments must meet this."""
    after: OneOrMore = ()
    """Each of these tools must have succeeded earlier in the run."""
    same: OneOrMore = ()
    """With `after`: the arguments that the earlier call must share with this one."""
    max_calls: int | None = Field(default=None, ge=0)
    """How many such calls one run may make."""
    needs_approval: bool = False
    """The call waits for an operator's decision."""

    message: str | None = Field(default=None, max_length=1000)
    """Advice for the model when a call is blocked."""
    severity: Severity = "major"

    @model_validator(mode="wrap")
    @classmethod
    def _has_no_blank_allow_list(cls, data: Any, validate: Callable[[Any], Self]) -> Self:
        """Other empty keys are left out, which for this one would allow everything."""
        if lower_keys(data).get("allow", ()) is None:
            raise ValueError("'allow' is empty. List the tools, or write [] to allow none")
        return validate(data)

    @field_validator("match")
    @classmethod
    def _picks_runs(cls, match: Match) -> Match:
        if match.tool:
            raise ValueError("in a constraint, 'tool' stands beside 'match', not under it")
        return match

    @model_validator(mode="after")
    def _constrains(self) -> Self:
        if self.same and not self.after:
            raise ValueError("'same' compares with an earlier call. Name its tool under 'after'")
        limits = (self.allow, self.require, self.max_calls)
        if not (self.deny or self.after or self.needs_approval or limits != (None, None, None)):
            raise ValueError(
                "this constrains nothing. Add allow, deny, require, after, max_calls "
                "or needs_approval"
            )
        return self
