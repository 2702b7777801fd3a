from sqlalchemy import literal_column
from sqlmodel import Field, col

from keelwatch.store.tables.base import (
    BIG,
    PENDING,
    Table,
    incident_key,
    moment,
    partial_index,
    project_key,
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
