"""What people do with incidents, through the API, the board, Slack or PagerDuty."""

from collections.abc import Iterator
from contextlib import contextmanager
from uuid import uuid4

from sqlalchemy import case, desc, literal, or_, tuple_
from sqlmodel import col, select

from keelwatch.access import audit
from keelwatch.access.callers import Caller
from keelwatch.api.errors import ConflictError, NotFoundError
from keelwatch.api.links import Links
from keelwatch.api.queries import Page
from keelwatch.incidents.evidence.gatherer import Gatherer
from keelwatch.incidents.evidence.words import facts
from keelwatch.incidents.forms import Assignment, IncidentQuery, NewIncident, Note, SeverityChange
from keelwatch.incidents.lifecycle import (
    Cause,
    Lifecycle,
    open_without_rule,
    raise_severity,
)
from keelwatch.incidents.rows import add_runs, find_incident
from keelwatch.incidents.timeline import record
from keelwatch.incidents.views import DeliveryView, IncidentDetail, IncidentView, TimelineView
from keelwatch.incidents.window_watch import start_afresh
from keelwatch.rules.sections import SEVERITIES, is_at_least
from keelwatch.store import run_rows
from keelwatch.store.database import Database, Transaction
from keelwatch.store.tables.incidents import INCIDENT_IS_UNRESOLVED, Incident, TimelineEntry
from keelwatch.store.tables.outbox import Message

MANUAL_RULE = "manual"
_DELIVERIES_SHOWN = 200
_URGENCY = case(
    {"open": 2 * len(SEVERITIES), "acknowledged": len(SEVERITIES)}, value=Incident.status, else_=0
) + case({name: rank for rank, name in enumerate(SEVERITIES)}, value=Incident.severity)


class Incidents:
    def __init__(
        self, database: Database, lifecycle: Lifecycle, gatherer: Gatherer, links: Links
    ) -> None:
        self._database = database
        self._lifecycle = lifecycle
        self._gatherer = gatherer
        self._links = links

    def search(self, project_id: int, wanted: IncidentQuery) -> Page[IncidentView]:
        """A period takes in every incident that was unresolved at some time in it."""
        rank = _URGENCY if wanted.order == "urgent" else literal(0)
        order = [_URGENCY, col(Incident.id)] if wanted.order == "urgent" else [col(Incident.id)]
        query = select(Incident, rank).where(Incident.project_id == project_id)
        for name in ("service", "environment", "severity", "rule", "assignee"):
            if value := getattr(wanted, name):
                query = query.where(getattr(Incident, name) == value)
        if wanted.status and wanted.status != "resolved":
            query = query.where(INCIDENT_IS_UNRESOLVED)
        if wanted.status and wanted.status != "unresolved":
            query = query.where(Incident.status == wanted.status)
        if position := wanted.position():
            query = query.where(tuple_(*order) < position[-len(order) :])

        with self._database.read() as tx:
            since, until = wanted.period(tx.now)
            if since is not None:
                query = query.where(or_(INCIDENT_IS_UNRESOLVED, col(Incident.resolved_at) >= since))
            if until is not None:
                query = query.where(Incident.opened_at < until)
            rows = tx.exec(query.order_by(*map(desc, order)).limit(wanted.limit + 1)).all()
        page, cursor = wanted.cut(rows, lambda row: (row[1], row[0].id))
        views = [IncidentView.of(incident, self._links) for incident, _ in page]
        return Page(items=views, next=cursor)

    def get(self, project_id: int, incident_id: int) -> IncidentDetail:
        entries = select(TimelineEntry).where(TimelineEntry.incident_id == incident_id)
        messages = select(Message).where(Message.incident_id == incident_id)
        with self._database.read() as tx:
            incident = find_incident(tx, project_id, incident_id)
            evidence = self._gatherer.current(tx, incident)
            timeline = tx.exec(entries.order_by(col(TimelineEntry.id))).all()
            latest = tx.exec(
                messages.order_by(col(Message.id).desc()).limit(_DELIVERIES_SHOWN)
            ).all()
        return IncidentDetail.of(
            incident,
            self._links,
            facts=facts(IncidentView.of(incident, self._links), evidence, error_text=True),
            evidence=evidence,
            timeline=[TimelineView.model_validate(entry) for entry in timeline],
            deliveries=[DeliveryView.model_validate(message) for message in reversed(latest)],
            directives=evidence.actions,
        )

    def open(self, caller: Caller, wanted: NewIncident) -> IncidentDetail:
        """An incident that no rule saw. It pages like any other, and only a person resolves it."""
        caller.require("operate")
        # Each is a cause of its own.
        cause = Cause(MANUAL_RULE, wanted.service, wanted.environment, uuid4().hex)
        with self._database.write() as tx:
            runs = run_rows.load(tx, caller.project_id, wanted.run_ids)
            if unknown := [run_id for run_id in wanted.run_ids if run_id not in runs]:
                raise NotFoundError(f"there is no run {unknown[0]!r}")
            incident, _ = open_without_rule(
                tx,
                caller.project_id,
                cause,
                severity=wanted.severity,
                title=wanted.title,
                detail=wanted.detail or f"Reported by {caller.name}",
                kind="manual",
                lasting=True,
            )
            record(tx, incident, "opened", f"Opened: {wanted.title}", caller.name)
            add_runs(tx, {incident.id: [stored.key for stored in runs.values()]})
            self._lifecycle.announce(tx, incident)
            _audit(tx, incident, caller.name, "open", severity=wanted.severity)
        return self.get(caller.project_id, incident.id)

    def acknowledge(self, caller: Caller, incident_id: int) -> IncidentDetail:
        with self._changing(caller, incident_id) as (tx, incident):
            self.acknowledge_in(tx, _unresolved(incident), caller.name)
        return self.get(caller.project_id, incident_id)

    def resolve(self, caller: Caller, incident_id: int) -> IncidentDetail:
        with self._changing(caller, incident_id) as (tx, incident):
            self.resolve_in(tx, incident, caller.name)
        return self.get(caller.project_id, incident_id)

    def assign(self, caller: Caller, incident_id: int, wanted: Assignment) -> IncidentDetail:
        with self._changing(caller, incident_id) as (tx, incident):
            if incident.assignee != wanted.assignee:
                incident.assignee = wanted.assignee
                text = f"Assigned to {wanted.assignee}" if wanted.assignee else "No longer assigned"
                self._lifecycle.remark(tx, incident, "assigned", text, caller.name)
                _audit(tx, incident, caller.name, "assign", assignee=wanted.assignee)
        return self.get(caller.project_id, incident_id)

    def add_note(self, caller: Caller, incident_id: int, note: Note) -> IncidentDetail:
        with self._changing(caller, incident_id) as (tx, incident):
            self._lifecycle.remark(tx, incident, "note", note.text, caller.name)
            _audit(tx, incident, caller.name, "note")
        return self.get(caller.project_id, incident_id)

    def raise_severity(
        self, caller: Caller, incident_id: int, wanted: SeverityChange
    ) -> IncidentDetail:
        with self._changing(caller, incident_id) as (tx, incident):
            if not is_at_least(wanted.severity, _unresolved(incident).severity):
                raise ConflictError(
                    f"incident {incident_id} is {incident.severity}, and a severity only rises. "
                    "To quieten it, acknowledge or silence it"
                )
            raise_severity(tx, incident, wanted.severity, caller.name)
            _audit(tx, incident, caller.name, "raise_severity", severity=wanted.severity)
        return self.get(caller.project_id, incident_id)

    def acknowledge_in(
        self, tx: Transaction, incident: Incident, actor: str, origin: str | None = None
    ) -> None:
        """Like `resolve_in`, for a callback, which has its own transaction and no token."""
        if incident.status == "open":
            self._lifecycle.acknowledge(tx, incident, actor, origin=origin)
            _audit(tx, incident, actor, "acknowledge")

    def resolve_in(
        self, tx: Transaction, incident: Incident, actor: str, origin: str | None = None
    ) -> None:
        if incident.status != "resolved":
            if incident.kind == "window":
                start_afresh(tx, incident)
            self._lifecycle.resolve(tx, incident, "manual", actor, origin=origin)
            _audit(tx, incident, actor, "resolve")

    @contextmanager
    def _changing(self, caller: Caller, incident_id: int) -> Iterator[tuple[Transaction, Incident]]:
        caller.require("operate")
        with self._database.write() as tx:
            yield tx, find_incident(tx, caller.project_id, incident_id)


def _unresolved(incident: Incident) -> Incident:
    if incident.status == "resolved":
        raise ConflictError(f"incident {incident.id} is already resolved")
    return incident


def _audit(tx: Transaction, incident: Incident, actor: str, verb: str, **detail: object) -> None:
    audit.record(tx, incident.project_id, actor, f"incident.{verb}", incident.id, **detail)
