"""What a server tells its agents. docs/actions.md describes the protocol."""

from typing import Any

from msgspec import Struct

from keelwatch.rules.actions import directive_id
from keelwatch.rules.rule import Match
from keelwatch.runs.state import Run

RETRY = "retry_with_backoff"
ASK_APPROVAL = "pause_for_approval"

# Orders that come from a person and not from a rule.
BY_OPERATOR = "operator"
PAUSE = "pause"
APPROVE = "approve"
DENY = "deny"


def is_of_release(run: Run, release: str) -> bool:
    """A swap of the model is named VERSION+MODEL, and a run with no version may be of any."""
    return not run.release or f"{release}+".startswith(f"{run.release}+")


class Instruction(Struct, omit_defaults=True):
    """A directive as its agent gets it, in every reply until it sends an action_result."""

    id: str
    run_id: str
    action: str
    rule: str
    reason: str
    argument: str | None = None
    tool: str | None = None


class Standing(Struct, omit_defaults=True):
    """An action for every run of a service, or each that uses `tool`, while its cause lasts."""

    occurrence: str
    action: str
    rule: str
    reason: str
    argument: str | None = None
    tool: str | None = None
    agent: tuple[str, ...] = ()
    labels: dict[str, tuple[str, ...]] = {}
    release: str | None = None
    until: float | None = None

    def covers(self, run: Run) -> bool:
        match = Match.model_construct(agent=self.agent, labels=self.labels)
        return match.covers_slice(run) and (not self.release or is_of_release(run, self.release))

    def for_run(self, run_id: str) -> Instruction:
        identity = directive_id(run_id, self.rule, self.occurrence, self.action)
        return Instruction(
            identity, run_id, self.action, self.rule, self.reason, self.argument, self.tool
        )


class Suspended(Struct, omit_defaults=True):
    """The automatic actions of one rule, or with no `rule` of all, are not to be carried out."""

    by: str
    rule: str | None = None
    until: float | None = None

    @property
    def explanation(self) -> str:
        return f"automatic actions were suspended by {self.by}"


class Orders(Struct):
    """All that the agents of one service and environment need to know."""

    version: str = ""
    directives: list[Instruction] = []
    standing: list[Standing] = []
    suspended: list[Suspended] = []
    # Null where the request's version shows that the agent has it already.
    policy: dict[str, Any] | None = None
