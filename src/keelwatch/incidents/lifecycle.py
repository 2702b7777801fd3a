"""Every change of an incident's state, with its timeline entry and its messages."""

from uuid import uuid4

from sqlmodel import select

from keelwatch.incidents import directives
from keelwatch.incidents.outbox import Outbox
from keelwatch.incidents.views import Resolution
from keelwatch.rules.actions import ESCALATE
from keelwatch.rules.firing import Firing
from keelwatch.store import bulk
from keelwatch.store.database import Transaction
from keelwatch.store.tables.incidents import INCIDENT_IS_UNRESOLVED, Incident, TimelineEntry

_RESOLUTIONS: dict[Resolution, str] = {
    "recovered": "Recovered: the condition is no longer true",
    "quiet": "Resolved: the rule has not fired again",
    "no_data": "Closed with no data: there is too little to tell whether it recovered",
    "manual": "Resolved",
    "rule_removed": "Resolved: the rule was removed or put in shadow",
}
_JOIN = (
    "INSERT INTO incident_runs (incident_id, run_key, joined_at) VALUES {rows} "
    "ON CONFLICT DO NOTHING RETURNING run_key"
)


def record(
    tx: Transaction, incident: Incident, kind: str, text: str, actor: str | None = None
) -> None:
    tx.add(TimelineEntry(incident_id=incident.id, at=tx.now, kind=kind, actor=actor, text=text))


def find_unresolved(
    tx: Transaction, project_id: int, rule: str, service: str, environment: str, subject: str
) -> Incident | None:
    query = select(Incident).where(
        INCIDENT_IS_UNRESOLVED,
        Incident.project_id == project_id,
        Incident.rule == rule,
        Incident.service == service,
        Incident.environment == environment,
        Incident.subject == subject,
    )
    return tx.exec(query).first()


def open_or_renew(tx: Transaction, project_id: int, firing: Firing) -> tuple[Incident, bool]:
    """The incident for this cause, and whether it is new. A new one has yet to be announced."""
    cause = (firing.name, firing.service, firing.environment, firing.subject)
    if incident := find_unresolved(tx, project_id, *cause):
        incident.last_fired_at, incident.cleared_as = tx.now, None
        return incident, False

    rule = firing.rule
    incident = Incident(
        uid=uuid4().hex,
        project_id=project_id,
        rule=firing.name,
        service=firing.service,
        environment=firing.environment,
        subject=firing.subject,
        kind="run" if rule.condition.is_about_a_run else "window",
        severity=rule.severity,
        title=firing.title,
        condition=rule.condition.text,
        cause=firing.cause,
        signals=firing.values,
        actions=[str(action) for action in rule.action],
        runbook=rule.runbook,
        held=rule.page == "if_unhandled",
        opened_at=tx.now,
        last_fired_at=tx.now,
    )
    tx.add(incident)
    tx.flush()
    record(tx, incident, "opened", f"{firing.name} fired: {firing.cause}")
    return incident, True


def add_runs(tx: Transaction, incident: Incident, run_keys: set[int]) -> set[int]:
    """Count runs as affected, and return those that were not already."""
    rows = [(incident.id, key, tx.now) for key in sorted(run_keys)]
    joined = {key for (key,) in bulk.execute(tx, _JOIN, rows)}
    if joined:
        incident.run_count += len(joined)
    return joined


class Lifecycle:
    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox

    def announce(self, tx: Transaction, incident: Incident, why: str | None = None) -> None:
        """Tell people: of a new incident, or with `why` of one that was held."""
        incident.held = False
        incident.escalated |= ESCALATE in incident.actions
        if why:
            record(tx, incident, "unhandled", f"Needs a person: {why}")
        self._outbox.page(tx, incident)

    def escalate(self, tx: Transaction, incident: Incident, why: str) -> None:
        if incident.status == "open" and not incident.escalated:
            incident.held, incident.escalated = False, True
            record(tx, incident, "escalated", f"Escalated: {why}")
            self._outbox.page(tx, incident)

    def acknowledge(self, tx: Transaction, incident: Incident, actor: str) -> None:
        if incident.status == "open":
            incident.status = "acknowledged"
            incident.acknowledged_at, incident.acknowledged_by = tx.now, actor
            record(tx, incident, "acknowledged", "Acknowledged", actor)
            self._outbox.follow_up(tx, incident, "incident.acknowledged")

    def resolve(
        self, tx: Transaction, incident: Incident, resolution: Resolution, actor: str | None = None
    ) -> None:
        if incident.status == "resolved":
            return
        incident.status, incident.resolution = "resolved", resolution
        incident.resolved_at, incident.resolved_by = tx.now, actor
        record(tx, incident, "resolved", _RESOLUTIONS[resolution], actor)
        if incident.kind == "window":
            directives.withdraw(tx, incident)
        self._outbox.follow_up(tx, incident, "incident.resolved")

    def clear(self, tx: Transaction, incident: Incident, resolution: Resolution) -> None:
        """The cause is over. An escalated incident stays until a person has acknowledged it."""
        if not (incident.escalated and incident.status == "open"):
            self.resolve(tx, incident, resolution)
        elif incident.cleared_as is None:
            incident.cleared_as = resolution
            text = "No longer firing. It was escalated, so it stays open until acknowledged"
            record(tx, incident, "cleared", text)
