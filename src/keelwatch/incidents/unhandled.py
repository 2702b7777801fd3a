"""For rules with `page: if_unhandled`: whether a held incident needs a person after all."""

from collections.abc import Sequence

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


def review_held(tx: Transaction, lifecycle: Lifecycle, project_id: int) -> None:
    held = select(Incident).where(
        INCIDENT_IS_UNRESOLVED, Incident.project_id == project_id, Incident.held
    )
    for incident in tx.exec(held.where(Incident.status == "open")).all():
        if why := _why_needed(tx, incident):
            lifecycle.announce(tx, incident, why)


def _why_needed(tx: Transaction, incident: Incident) -> str | None:
    if incident.run_count >= OUTBREAK_RUNS:
        return f"{incident.run_count} runs are affected"
    affected = (
        select(RunRow.key, RunRow.state, IncidentRun.joined_at)
        .join(IncidentRun, col(IncidentRun.run_key) == RunRow.key)
        .where(IncidentRun.incident_id == incident.id)
    )
    for key, state, joined_at in tx.exec(affected).all():
        directives = tx.exec(select(Directive).where(Directive.run_key == key)).all()
        if why := why_unhandled(incident.rule, decode_state(state), directives, tx.now - joined_at):
            return why
    return None


def why_unhandled(
    rule: str, run: Run, directives: Sequence[Directive], waited: float
) -> str | None:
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
