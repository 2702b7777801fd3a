"""Judges one run's calls against the constraints."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from keelwatch.rules.argument_condition import UndecidableError, argument
from keelwatch.rules.constraints import Constraint
from keelwatch.rules.rule import matches
from keelwatch.runs.state import Run
from keelwatch.sdk.tools import Call
from keelwatch.sdk.values import as_json


@dataclass(frozen=True)
class Objection:
    name: str
    # Names and numbers from the configuration only: it is sent to outside services.
    problem: str
    constraint: Constraint | None = None


@dataclass
class Decision:
    objection: Objection | None = None
    passed: dict[str, Constraint] = field(default_factory=dict)


class ToolConstraints:
    """What can be worked out once for a tool, so that a call pays only for what concerns it."""

    def __init__(
        self, constraints: Mapping[str, Constraint], service: str, environment: str, tool: str
    ) -> None:
        # Each with the reason why its allow or deny list bans the tool, if one does.
        self.checks = [
            (name, constraint, _ban(constraint, tool))
            for name, constraint in constraints.items()
            if constraint.match.covers_service(service, environment)
            and (not constraint.tool or matches(tool, constraint.tool))
        ]
        # The arguments by which later calls will look for an earlier one of this tool.
        self.looked_up_by = {(), *(c.same for c in constraints.values() if tool in c.after)}


class ConstraintChecker:
    """Remembers one run's calls, for `max_calls` and `after`."""

    def __init__(self) -> None:
        self._calls: Counter[str] = Counter()
        self._successes: Counter[Hashable] = Counter()

    def decide(self, constraints: ToolConstraints, run: Run, call: Call) -> Decision:
        decision = Decision()
        for name, constraint, ban in constraints.checks:
            if constraint.match.slice and not constraint.match.covers_slice(run):
                continue
            try:
                if constraint.when and not constraint.when.holds(call.args):
                    continue
                problem = ban or self._problem(name, constraint, call)
            except Exception as error:
                why = error if isinstance(error, UndecidableError) else type(error).__name__
                problem = f"its arguments could not be checked ({why})"
            if problem:
                return Decision(Objection(name, problem, constraint))
            decision.passed[name] = constraint
        return decision

    def count(self, decision: Decision, calls: int = 1) -> None:
        """Before the call runs, so that parallel calls cannot share the last one allowed."""
        for name, constraint in decision.passed.items():
            if constraint.max_calls is not None:
                self._calls[name] += calls

    def note_success(self, constraints: ToolConstraints, call: Call) -> list[Hashable]:
        """Returns what `retract` takes if the call is undone."""
        keys = []
        for same in constraints.looked_up_by:
            with suppress(UndecidableError):
                keys.append(_success_key(call.tool, same, call))
        for key in keys:
            self._successes[key] += 1
        return keys

    def retract(self, success_keys: Iterable[Hashable]) -> None:
        self._successes.subtract(success_keys)

    def _problem(self, name: str, constraint: Constraint, call: Call) -> str | None:
        if constraint.require and not constraint.require.holds(call.args):
            return f"its arguments must meet {constraint.require.text}"
        for earlier in constraint.after:
            if self._successes[_success_key(earlier, constraint.same, call)] <= 0:
                alike = f" with the same {' and '.join(constraint.same)}" if constraint.same else ""
                return f"{earlier} must succeed first{alike}"
        if constraint.max_calls is not None and self._calls[name] >= constraint.max_calls:
            return f"the limit of {constraint.max_calls} in one run{_where(constraint)} is used up"
        return None


def _ban(constraint: Constraint, tool: str) -> str | None:
    if matches(tool, constraint.deny):
        return f"it is not allowed{_where(constraint)}"
    if constraint.allow is not None and not matches(tool, constraint.allow):
        return f"the tools allowed{_where(constraint)} are: {', '.join(constraint.allow) or 'none'}"
    return None


def _where(constraint: Constraint) -> str:
    return f" when {constraint.when.text}" if constraint.when else ""


def _success_key(tool: str, same: tuple[str, ...], call: Call) -> Hashable:
    if not same:
        return tool
    return tool, same, bytes(as_json([argument(call.args, path) for path in same]))
