from sqlalchemy import literal_column, text
from sqlmodel import Field, col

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


class Directive(Table, table=True):
    __tablename__ = "directives"
    __table_args__ = (partial_index("ix_directives_pending", "expires_at", where=PENDING),)

    run_key: int = Field(primary_key=True, sa_type=BIG)
    id: str = Field(primary_key=True)
    project_id: int = project_key()
    incident_id: int | None = incident_key(index=True)
    rule: str
    # Directives are handed over in the order of their firings, and then of the rule's chain.
    fired_at: float = moment()
    position: int
    action: str
    argument: str | None
    tool: str | None
    reason: str
    status: str
    detail: str | None
    created_at: float = moment()
    expires_at: float = moment()
    reported_at: float | None = moment(default=None)


# Spelt as in the partial index: a bound parameter would keep the planner from using it.
DIRECTIVE_IS_PENDING = col(Directive.status) == literal_column("'pending'")


class Hold(Table, table=True):
    """A pause of a service's runs, or a suspension of automatic actions. Null means any."""

    __tablename__ = "holds"
    __table_args__ = (
        partial_index("ix_holds_in_force", "until", where=text("lifted_at IS NULL")),
        NEVER_REUSE_KEYS,
    )

    id: int = serial()
    project_id: int = project_key()
    kind: str
    service: str | None
    environment: str | None
    rule: str | None
    reason: str | None
    placed_by: str
    placed_at: float = moment()
    until: float | None = moment(default=None)
    lifted_by: str | None = None
    lifted_at: float | None = moment(default=None)

    def covers(self, service: str, environment: str) -> bool:
        return self.service in (None, service) and self.environment in (None, environment)
