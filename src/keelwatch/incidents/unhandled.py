"""For rules with `page: if_unhandled`: whether a held incident needs a person after all."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement
from sqlmodel import col, select

from keelwatch.incidents.evidence import affected
from keelwatch.incidents.lifecycle import Lifecycle
from keelwatch.incidents.rows import load_incidents
from keelwatch.metrics.figures import COMPLETED
from keelwatch.rules.actions import KILL
from keelwatch.runs.state import Run
from keelwatch.store import bulk
from keelwatch.store.database import Transaction
from keelwatch.store.tables.incidents import INCIDENT_IS_UNRESOLVED, Incident

OUTBREAK_RUNS = 5
# How long an agent has to answer, or a run with no action to sort itself out.
PATIENCE = 30.0

_JOINED = "SELECT incident_id, run_key, joined_at FROM incident_runs WHERE incident_id IN ({list})"
_ISSUED = "SELECT run_key, rule, action, status FROM directives WHERE run_key IN ({list})"


class Issued(NamedTuple):
    rule: str
    action: str
    status: str


def review_held(
    tx: Transaction, lifecycle: Lifecycle, project_id: int, incident_ids: Collection[int]
) -> None:
    """Page for those of these incidents that are held and now need a person."""
    unhandled = find_unhandled(tx, project_id, col(Incident.id).in_(incident_ids))
    for incident_id, incident in load_incidents(tx, unhandled).items():
        lifecycle.announce(tx, incident, unhandled[incident_id])


def find_unhandled(tx: Transaction, project_id: int, *which: ColumnElement[bool]) -> dict[int, str]:
    """By the id of each held incident that needs a person, the reason."""
    held = select(Incident.id, Incident.rule, Incident.run_count).where(
        INCIDENT_IS_UNRESOLVED, Incident.project_id == project_id, Incident.held, *which
    )
    incidents = tx.exec(held.where(Incident.status == "open")).all()
    large = {n: f"{runs} runs are affected" for n, _, runs in incidents if runs >= OUTBREAK_RUNS}
    small = {n: rule for n, rule, runs in incidents if runs < OUTBREAK_RUNS}
    return large | _unhandled_runs(tx, small)


def _unhandled_runs(tx: Transaction, rules: dict[int, str]) -> dict[int, str]:
    """Given each incident's rule, why some of them need a person."""
    joined = bulk.execute(tx, _JOINED, [(incident_id,) for incident_id in rules])
    keys = sorted({key for _, key, _ in joined})
    runs = {key: run for key, _, run in affected.load(tx, keys)}
    directives = defaultdict(list)
    for key, *fields in bulk.execute(tx, _ISSUED, [(key,) for key in keys]):
        directives[key].append(Issued(*fields))
    return {
        incident_id: why
        for incident_id, key, joined_at in joined
        if key in runs
        and (
            why := why_unhandled(rules[incident_id], runs[key], directives[key], tx.now - joined_at)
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
        return f"the run {_in_words(run.outcome)}"

    own = [directive for directive in directives if directive.rule == rule]
    for directive in own:
        if directive.status == "pending" and waited >= PATIENCE:
            return f"the agent has not answered {directive.action}"
        if directive.status not in ("pending", "applied"):
            return f"{directive.action} {_in_words(directive.status)}"
    alert = run.alerts.get(rule)
    if own and alert and alert.occurrences > 1:
        return "the rule fired again after its action"
    if not own and alert and alert.phase == "firing" and waited >= PATIENCE:
        return "the run is still in trouble, and the rule has no action"
    return None


def _in_words(status: str) -> str:
    return status if status == "failed" else f"was {status}"
