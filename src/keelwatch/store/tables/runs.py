from typing import TYPE_CHECKING

from sqlalchemy import BigInteger, Index, UniqueConstraint, select, text
from sqlalchemy.orm import class_mapper, column_property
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


class RunRow(Table, table=True):
    """Copies of what a run's state says, to search and sort by."""

    __tablename__ = "runs"
    __table_args__ = (
        UniqueConstraint("project_id", "run_id"),
        Index("ix_runs_newest", "project_id", "started_at", "key", "ended_at", "status", "outcome"),
        *(
            partial_index(
                f"ix_runs_of_{name}", "project_id", name, where=text(f"{name} IS NOT NULL")
            )
            for name in ("session_id", "parent_run_id")
        ),
        Index("ix_runs_newest_of_service", "project_id", "service", "started_at", "key"),
        Index(
            "ix_runs_of_release",
            *("project_id", "service", "release", "environment", "origin", "parent_run_id"),
            "started_at",
        ),
        Index("ix_runs_last_ended", "project_id", "service", "environment", "ended_at"),
        partial_index("ix_runs_closed", "closed_at", where=text("closed_at IS NOT NULL")),
        partial_index(
            "ix_runs_waiting", "project_id", "session_id", where=text("status = 'waiting'")
        ),
        partial_index("ix_runs_due", "check_at", where=text("check_at IS NOT NULL")),
        NEVER_REUSE_KEYS,
    )

    key: int = serial()
    project_id: int = project_key()
    run_id: str
    origin: str
    service: str
    environment: str
    agent: str | None
    release: str | None
    session_id: str | None
    parent_run_id: str | None
    status: str
    outcome: str | None
    started_at: float = moment()
    ended_at: float | None = moment()
    # By the server's clock, when an ended run was last heard of. Retention goes by this.
    closed_at: float | None = moment()
    # Never later than the run's next deadline. It may be earlier, which saves a write per event.
    check_at: float | None = moment()
    # What the run has added to the rollups, so that late news can correct them.
    counted: bytes

    if TYPE_CHECKING:
        state: bytes  # Read-only, from `run_states`.


class RunStateRow(Table, table=True):
    """Apart from `runs`, because every event rewrites it and a narrow row is cheap to rewrite."""

    __tablename__ = "run_states"

    run_key: int = Field(primary_key=True, sa_type=BIG, sa_column_kwargs={"autoincrement": False})
    # Rises with every write, so that a cached copy can be checked cheaply.
    version: int
    state: bytes


_state = select(col(RunStateRow.state)).where(col(RunStateRow.run_key) == RunRow.key)
class_mapper(RunRow, configure=False).add_property(
    "state", column_property(_state.correlate_except(RunStateRow).scalar_subquery())
)


class EventRow(Table, table=True):
    """Within a run, `id` is the order in which events were applied."""

    __tablename__ = "events"
    __table_args__ = (Index("ix_events_of_run", "run_key", "id_hash", unique=True),)

    id: int = serial()
    run_key: int = Field(sa_type=BIG)
    id_hash: int | None = Field(sa_type=BigInteger)
    time: float = moment()
    received_at: float = moment()
    body: bytes
    content: bytes | None


class FiringRow(Table, table=True):
    """A rule became true: for a run, or with no `run_key` for a window."""

    __tablename__ = "firings"
    __table_args__ = (
        Index("ix_firings_of_rule", "project_id", "rule", "at"),
        Index("ix_firings_newest", "project_id", "at"),
    )

    id: int = serial()
    project_id: int = project_key()
    run_key: int | None = Field(index=True, sa_type=BIG)
    incident_id: int | None = incident_key(index=True)
    rule: str
    service: str
    environment: str
    at: float = moment()
    step: int | None
    occurrence: int
    shadow: bool
    cause: str
