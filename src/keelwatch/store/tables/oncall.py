from sqlalchemy import Index, UniqueConstraint
from sqlmodel import Field

from keelwatch.store.tables.base import NEVER_REUSE_KEYS, Table, moment, project_key, serial


class Callback(Table, table=True):
    """A signed event from PagerDuty or Slack. Keeping it is what makes a replay harmless."""

    __tablename__ = "callbacks"
    __table_args__ = (
        UniqueConstraint("project_id", "source", "event_id"),
        Index("ix_callbacks_by_outcome", "project_id", "outcome", "received_at"),
        NEVER_REUSE_KEYS,
    )

    id: int = serial()
    project_id: int = project_key()
    source: str
    event_id: str
    channel: str
    action: str
    actor: str
    # PagerDuty's id of its own incident, or from Slack such as "incident 12".
    reference: str
    outcome: str
    received_at: float = moment()


class RecurringCall(Table, table=True):
    """A recurring call to an outside service, and how it last went."""

    __tablename__ = "recurring_calls"

    project_id: int = project_key(primary_key=True)
    name: str = Field(primary_key=True)
    tried_at: float = moment()
    error: str | None = None
