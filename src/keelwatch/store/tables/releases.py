from typing import Any

from sqlalchemy import JSON, Index, UniqueConstraint
from sqlmodel import Field

from keelwatch.store.tables.base import (
    BIG,
    NEVER_REUSE_KEYS,
    PENDING,
    Table,
    incident_key,
    moment,
    partial_index,
    project_key,
    serial,
)


class Release(Table, table=True):
    """Its runs are those that carry `version` and started from `runs_from` to `runs_until`."""

    __tablename__ = "releases"
    __table_args__ = (
        UniqueConstraint("project_id", "service", "environment", "name"),
        Index("ix_releases_regressed", "project_id", "regressed_at"),
        NEVER_REUSE_KEYS,
    )

    id: int = serial()
    project_id: int = project_key()
    service: str
    environment: str
    name: str
    version: str
    runs_from: float = moment(default=0.0)
    runs_until: float | None = moment(default=None)
    # The main model as seen in events, and the components as announced.
    model: str | None = None
    components: dict[str, str] = Field(default_factory=dict, sa_type=JSON)
    pinned_baseline: str | None = None
    announced_at: float | None = moment(default=None)
    first_run_at: float | None = moment(default=None)

    # The latest judgement.
    baseline: str | None = None
    verdict: str | None = None
    finding: str | None = None
    baseline_completion: float | None = None
    # Since when more runs have had nothing to add.
    settled_at: float | None = moment(default=None)
    regressed_at: float | None = moment(default=None)
    traffic_moved_at: float | None = moment(default=None)
    recovered_at: float | None = moment(default=None)
    # The latest incident for which a rollback was proposed, if its rule asked for one.
    incident_id: int | None = incident_key(default=None, ondelete="SET NULL", index=True)

    @property
    def began_at(self) -> float:
        return self.first_run_at or self.announced_at or self.runs_from


class Rollback(Table, table=True):
    """`due_at` is the next attempt, or the end of the lease on one that is being sent."""

    __tablename__ = "rollbacks"
    __table_args__ = (
        UniqueConstraint("release_id", "number"),
        partial_index("ix_rollbacks_due", "project_id", "due_at", where=PENDING),
        NEVER_REUSE_KEYS,
    )

    id: int = serial()
    uid: str
    project_id: int = project_key()
    release_id: int = Field(foreign_key="releases.id", sa_type=BIG)
    target_id: int = Field(foreign_key="releases.id", sa_type=BIG)
    # Counts the rollbacks of one release, so that two requests at once cannot both make one.
    number: int
    actor: str
    automatic: bool
    reason: str | None
    status: str = "pending"
    # Set before a request that must not be repeated, and cleared once its answer is known.
    in_doubt: bool = False
    attempts: int = 0
    detail: str | None = None
    created_at: float = moment()
    due_at: float = moment()
    sent_at: float | None = moment(default=None)


class EvaluationRow(Table, table=True):
    __tablename__ = "evaluations"
    __table_args__ = (
        Index("ix_evaluations_of_release", "project_id", "service", "release"),
        NEVER_REUSE_KEYS,
    )

    id: int = serial()
    project_id: int = project_key()
    service: str
    release: str
    suite: str
    created_at: float = moment()
    passed: int
    total: int
    gate_passed: bool
    summary: str
    # The whole report, with each scenario's result.
    report: dict[str, Any] = Field(sa_type=JSON)
