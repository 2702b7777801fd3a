"""Judges one run's calls against the constraints."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from keelwatch.rules.argument_test import UndecidableError, argument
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


class ConstraintChecker:
    def __init__(self) -> None:
        self._calls: Counter[str] = Counter()
        self._proofs: Counter[Hashable] = Counter()

    def decide(self, constraints: Mapping[str, Constraint], run: Run, call: Call) -> Decision:
        decision = Decision()
        for name, constraint in constraints.items():
            if not _is_about(constraint, run, call.tool):
                continue
            try:
                if constraint.when and not constraint.when.holds(call.args):
                    continue
                problem = self._problem(name, constraint, call)
            except Exception as error:
                why = error if isinstance(error, UndecidableError) else type(error).__name__
                problem = f"its arguments could not be checked ({why})"
            if problem:
                return Decision(Objection(name, problem, constraint))
            decision.passed[name] = constraint
        return decision

    def count(self, names: Iterable[str], calls: int = 1) -> None:
        """Before the call runs, so that parallel calls cannot share the last one allowed."""
        for name in names:
            self._calls[name] += calls

    def note_success(
        self, constraints: Mapping[str, Constraint], call: Call
    ) -> tuple[Hashable, ...]:
        proofs = [_proof(call.tool, (), call)]
        for constraint in constraints.values():
            if constraint.same and call.tool in constraint.after:
                with suppress(UndecidableError):
                    proofs.append(_proof(call.tool, constraint.same, call))
        for proof in proofs:
            self._proofs[proof] += 1
        return tuple(proofs)

    def retract(self, proofs: Iterable[Hashable]) -> None:
        self._proofs.subtract(proofs)

    def _problem(self, name: str, constraint: Constraint, call: Call) -> str | None:
        where = f" when {constraint.when.text}" if constraint.when else ""
        if matches(call.tool, constraint.deny):
            return f"it is not allowed{where}"
        if constraint.allow is not None and not matches(call.tool, constraint.allow):
            return f"the tools allowed{where} are: {', '.join(constraint.allow) or 'none'}"
        if constraint.require and not constraint.require.holds(call.args):
            return f"its arguments must meet {constraint.require.text}"
        for earlier in constraint.after:
            if self._proofs[_proof(earlier, constraint.same, call)] <= 0:
                alike = f" with the same {' and '.join(constraint.same)}" if constraint.same else ""
                return f"{earlier} must succeed first{alike}"
        if constraint.max_calls is not None and self._calls[name] >= constraint.max_calls:
            return f"the limit of {constraint.max_calls} in one run{where} is used up"
        return None


def _is_about(constraint: Constraint, run: Run, tool: str) -> bool:
    return (
        (not constraint.tool or matches(tool, constraint.tool))
        and constraint.match.covers_service(run.service_name, run.environment_name)
        and constraint.match.covers_slice(run)
    )


def _proof(tool: str, same: tuple[str, ...], call: Call) -> Hashable:
    if not same:
        return tool
    return tool, same, bytes(as_json([argument(call.args, path) for path in same]))
