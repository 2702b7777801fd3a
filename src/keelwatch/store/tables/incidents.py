from typing import Any

from sqlalchemy import JSON, Index, literal_column, text
from sqlmodel import Field, col

from keelwatch.store.tables.base import (
    BIG,
    NEVER_REUSE_KEYS,
    Table,
    incident_key,
    moment,
    partial_index,
    project_key,
    serial,
)


class Incident(Table, table=True):
    __tablename__ = "incidents"
    __table_args__ = (
        partial_index(
            "ix_incidents_one_per_cause",
            *("project_id", "rule", "service", "environment", "subject"),
            where=text("status <> 'resolved'"),
            unique=True,
        ),
        Index("ix_incidents_newest", "project_id", "id"),
        NEVER_REUSE_KEYS,
    )

    id: int = serial()
    # Unique across installations, for outside services to tell incidents apart.
    uid: str = Field(unique=True)
    project_id: int = project_key()
    rule: str
    service: str
    environment: str
    subject: str
    kind: str
    severity: str
    status: str = "open"
    title: str
    condition: str
    cause: str
    signals: dict[str, Any] = Field(sa_type=JSON)
    actions: list[str] = Field(sa_type=JSON)
    runbook: str | None
    run_count: int = 0
    # Nobody has been told yet, because the automatic action may still deal with it.
    held: bool = False
    escalated: bool = False
    # Why a window incident is over, while it waits for the acknowledgement that lets it resolve.
    cleared_as: str | None = None
    opened_at: float = moment()
    last_fired_at: float = moment()
    acknowledged_at: float | None = moment(default=None)
    acknowledged_by: str | None = None
    resolved_at: float | None = moment(default=None)
    resolved_by: str | None = None
    resolution: str | None = None


class IncidentRun(Table, table=True):
    __tablename__ = "incident_runs"

    incident_id: int = incident_key(primary_key=True)
    run_key: int = Field(primary_key=True, sa_type=BIG)
    joined_at: float = moment()


class TimelineEntry(Table, table=True):
    __tablename__ = "timeline"

    id: int = serial()
    incident_id: int = incident_key(index=True)
    at: float = moment()
    kind: str
    actor: str | None
    text: str


# Spelt as in the partial index: a bound parameter would keep the planner from using it.
INCIDENT_IS_UNRESOLVED = col(Incident.status) != literal_column("'resolved'")
