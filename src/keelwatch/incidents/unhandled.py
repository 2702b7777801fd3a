"""For rules with `page: if_unhandled`: whether a held incident needs a person after all."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlmodel import col, select

from keelwatch.incidents.lifecycle import Lifecycle
from keelwatch.metrics.figures import COMPLETED
from keelwatch.rules.actions import KILL
from keelwatch.runs.state import Run
from keelwatch.store.database import Transaction
from keelwatch.store.run_rows import decode_state
from keelwatch.store.tables.directives import Directive
from keelwatch.store.tables.incidents import INCIDENT_IS_UNRESOLVED, Incident, IncidentRun
from keelwatch.store.tables.runs import RunRow

OUTBREAK_RUNS = 5
# How long an agent has to answer, or a run with no action to sort itself out.
PATIENCE = 30.0


class Issued(NamedTuple):
    rule: str
    action: str
    status: str


def review_held(
    tx: Transaction, lifecycle: Lifecycle, project_id: int, only: Collection[int] | None = None
) -> None:
    """Look at the project's held incidents, or at those with the ids in `only`."""
    held = select(Incident.id, Incident.rule, Incident.run_count).where(
        INCIDENT_IS_UNRESOLVED,
        Incident.project_id == project_id,
        Incident.held,
        Incident.status == "open",
    )
    incidents = tx.exec(held if only is None else held.where(col(Incident.id).in_(only))).all()
    needed = {n: f"{runs} runs are affected" for n, _, runs in incidents if runs >= OUTBREAK_RUNS}
    if small := {n: rule for n, rule, runs in incidents if runs < OUTBREAK_RUNS}:
        needed |= _unhandled_runs(tx, small)
    for incident_id, why in needed.items():
        lifecycle.announce(tx, tx.get_one(Incident, incident_id), why)


def _unhandled_runs(tx: Transaction, rules: dict[int, str]) -> dict[int, str]:
    """Given each incident's rule, why some of them need a person."""
    affected = (
        select(IncidentRun.incident_id, IncidentRun.joined_at, RunRow.key, RunRow.state)
        .join(RunRow, col(IncidentRun.run_key) == RunRow.key)
        .where(col(IncidentRun.incident_id).in_(rules))
    )
    rows = tx.exec(affected).all()
    issued = select(Directive.run_key, Directive.rule, Directive.action, Directive.status)
    directives: dict[int, list[Issued]] = defaultdict(list)
    for key, rule, action, status in tx.exec(
        issued.where(col(Directive.run_key).in_({row[2] for row in rows}))
    ):
        directives[key].append(Issued(rule, action, status))
    return {
        incident_id: why
        for incident_id, joined_at, key, state in rows
        if (
            why := why_unhandled(
                rules[incident_id], decode_state(state), directives[key], tx.now - joined_at
            )
        )
    }


def why_unhandled(rule: str, run: Run, directives: Sequence[Issued], waited: float) -> str | None:
    """None while the run is dealt with, or may yet be. `directives` are all of the run's."""
    was_stopped = run.status == "killed" or any(
        directive.action == KILL and directive.status == "applied" for directive in directives
    )
    if was_stopped or run.outcome in COMPLETED or run.status == "cancelled":
        return None
    if run.outcome:
        return f"the run was {run.outcome}" if run.outcome != "failed" else "the run failed"

    own = [directive for directive in directives if directive.rule == rule]
    for directive in own:
        if directive.status == "pending" and waited >= PATIENCE:
            return f"the agent has not answered {directive.action}"
        if directive.status not in ("pending", "applied"):
            return f"{directive.action} was {directive.status}".replace("was failed", "failed")
    alert = run.alerts.get(rule)
    if own and alert and alert.occurrences > 1:
        return "the rule fired again after its action"
    if not own and alert and alert.phase == "firing" and waited >= PATIENCE:
        return "the run is still in trouble, and the rule has no action"
    return None
