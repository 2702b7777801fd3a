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
        Index("ix_incidents_of_rule", "project_id", "rule", "service"),
        *(
            partial_index(
                f"ix_incidents_{name}", "project_id", name, where=text(f"{name} IS NOT NULL")
            )
            for name in ("review_at", "gather_at")
        ),
        partial_index(
            "ix_incidents_inhibited", "inhibited_by", where=text("inhibited_by IS NOT NULL")
        ),
        # Every commit of events asks for these, however many other incidents are open.
        partial_index(
            "ix_incidents_of_windows",
            *("project_id", "kind", "cleared_as", "service"),
            where=text("status <> 'resolved'"),
        ),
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
    # It stays until it is resolved, however quiet it is.
    lasting: bool = False
    assignee: str | None = None
    seconds_to_acknowledge: float | None = moment(default=None)

    # Rises when things get so much worse that everybody is paged anew.
    page: int = 1
    page_reason: str | None = None
    # When this page went out. Escalation steps count from here.
    paged_at: float | None = moment(default=None)
    steps_taken: list[str] = Field(default=[], sa_type=JSON)
    # The labels of one affected run for each way that routes and silences treat its runs.
    label_sets: list[dict[str, str]] = Field(default=[], sa_type=JSON)
    silenced_by: int | None = Field(default=None, sa_type=BIG)
    inhibited_by: int | None = Field(default=None, sa_type=BIG)
    uninhibited_at: float | None = moment(default=None)
    # The share of its service's runs that it was affecting when people took it on.
    usual_share: float | None = moment(default=None)
    # How many runs it had, and when, the last time that its growth was looked at.
    checked_runs: int = 0
    checked_at: float = moment(default=0.0)
    # When it last had news for a digest.
    changed_at: float = moment(default=0.0)
    # When to look again at who should hear of it, and when to gather its evidence.
    review_at: float | None = moment(default=None)
    gather_at: float | None = moment(default=None)


class IncidentRun(Table, table=True):
    __tablename__ = "incident_runs"

    incident_id: int = incident_key(primary_key=True)
    run_key: int = Field(primary_key=True, index=True, sa_type=BIG)
    joined_at: float = moment()


class TimelineEntry(Table, table=True):
    __tablename__ = "timeline"

    id: int = serial()
    incident_id: int = incident_key(index=True)
    at: float = moment()
    kind: str
    actor: str | None
    text: str


class EvidenceRow(Table, table=True):
    """A copy that outlives the runs it was drawn from."""

    __tablename__ = "evidence"

    incident_id: int = incident_key(primary_key=True)
    data: dict[str, Any] = Field(sa_type=JSON)


class Silence(Table, table=True):
    """An empty pattern matches everything."""

    __tablename__ = "silences"
    __table_args__ = (Index("ix_silences_current", "project_id", "ends_at"), NEVER_REUSE_KEYS)

    id: int = serial()
    project_id: int = project_key()
    rule: str | None
    service: str | None
    environment: str | None
    subject: str | None
    labels: dict[str, str] = Field(sa_type=JSON)
    author: str
    reason: str
    starts_at: float = moment()
    ends_at: float = moment()
    ended_by: str | None = None


# Spelt as in the partial index: a bound parameter would keep the planner from using it.
INCIDENT_IS_UNRESOLVED = col(Incident.status) != literal_column("'resolved'")
