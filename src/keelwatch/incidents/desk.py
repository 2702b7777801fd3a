"""What people do with incidents, through the API or the board."""

from typing import Literal

from pydantic import Field
from sqlalchemy import func, or_
from sqlmodel import col, select

from keelwatch.access.callers import Caller
from keelwatch.api.errors import ConflictError, NotFoundError
from keelwatch.api.links import Links
from keelwatch.api.queries import Filters, Page, Paging
from keelwatch.incidents.lifecycle import Lifecycle
from keelwatch.incidents.views import (
    ActionTally,
    DeliveryView,
    IncidentDetail,
    IncidentStatus,
    IncidentView,
    TimelineView,
)
from keelwatch.incidents.window_watch import start_afresh
from keelwatch.rules.sections import SeverityName
from keelwatch.store.database import Database, Transaction
from keelwatch.store.tables.directives import Directive
from keelwatch.store.tables.incidents import INCIDENT_IS_UNRESOLVED, Incident, TimelineEntry
from keelwatch.store.tables.outbox import Message


class IncidentQuery(Filters, Paging):
    status: Literal[IncidentStatus, "unresolved"] | None = None
    severity: SeverityName | None = None
    rule: str | None = Field(default=None, description="The name of a rule.")


class Desk:
    def __init__(self, database: Database, lifecycle: Lifecycle, links: Links) -> None:
        self._database = database
        self._lifecycle = lifecycle
        self._links = links

    def search(self, project_id: int, wanted: IncidentQuery) -> Page[IncidentView]:
        """Newest first. A period takes in every incident that was unresolved at some time in it."""
        query = select(Incident).where(Incident.project_id == project_id)
        for name in ("service", "environment", "severity", "rule"):
            if value := getattr(wanted, name):
                query = query.where(getattr(Incident, name) == value)
        if wanted.status and wanted.status != "resolved":
            query = query.where(INCIDENT_IS_UNRESOLVED)
        if wanted.status and wanted.status != "unresolved":
            query = query.where(Incident.status == wanted.status)
        if position := wanted.position():
            query = query.where(Incident.id < position[1])

        with self._database.read() as tx:
            since, until = wanted.period(tx.now)
            if since is not None:
                query = query.where(or_(INCIDENT_IS_UNRESOLVED, col(Incident.resolved_at) >= since))
            if until is not None:
                query = query.where(Incident.opened_at < until)
            rows = tx.exec(query.order_by(col(Incident.id).desc()).limit(wanted.limit + 1)).all()
        page, cursor = wanted.cut(rows, lambda incident: (0, incident.id))
        return Page(
            items=[IncidentView.of(incident, self._links) for incident in page], next=cursor
        )

    def get(self, project_id: int, incident_id: int) -> IncidentDetail:
        with self._database.read() as tx:
            return self._detail(tx, _find(tx, project_id, incident_id))

    def acknowledge(self, caller: Caller, incident_id: int) -> IncidentDetail:
        caller.require("operate")
        with self._database.write() as tx:
            incident = _find(tx, caller.project_id, incident_id)
            if incident.status == "resolved":
                raise ConflictError(f"incident {incident_id} is already resolved")
            self._lifecycle.acknowledge(tx, incident, caller.name)
            return self._detail(tx, incident)

    def resolve(self, caller: Caller, incident_id: int) -> IncidentDetail:
        caller.require("operate")
        with self._database.write() as tx:
            incident = _find(tx, caller.project_id, incident_id)
            if incident.kind == "window" and incident.status != "resolved":
                start_afresh(tx, incident)
            self._lifecycle.resolve(tx, incident, "manual", caller.name)
            return self._detail(tx, incident)

    def _detail(self, tx: Transaction, incident: Incident) -> IncidentDetail:
        entries = select(TimelineEntry).where(TimelineEntry.incident_id == incident.id)
        messages = select(Message).where(Message.incident_id == incident.id)
        first_at = func.min(func.coalesce(Directive.reported_at, Directive.created_at))
        tallies = (
            select(Directive.action, Directive.status, func.count(), first_at)
            .where(Directive.incident_id == incident.id)
            .group_by(col(Directive.action), col(Directive.status))
        )
        return IncidentDetail.of(
            incident,
            self._links,
            timeline=[
                TimelineView.model_validate(e)
                for e in tx.exec(entries.order_by(col(TimelineEntry.id)))
            ],
            deliveries=[
                DeliveryView.model_validate(m) for m in tx.exec(messages.order_by(col(Message.id)))
            ],
            directives=[
                ActionTally.model_validate(dict(zip(ActionTally.model_fields, row, strict=True)))
                for row in tx.exec(tallies)
            ],
        )


def _find(tx: Transaction, project_id: int, incident_id: int) -> Incident:
    incident = tx.get(Incident, incident_id) if 0 <= incident_id < 2**63 else None
    if incident is None or incident.project_id != project_id:
        raise NotFoundError(f"there is no incident {incident_id}")
    return incident
