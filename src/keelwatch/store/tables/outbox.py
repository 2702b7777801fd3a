from typing import Any

from sqlalchemy import JSON, literal_column
from sqlmodel import Field, col

from keelwatch.store.tables.base import (
    NEVER_REUSE_KEYS,
    PENDING,
    Table,
    incident_key,
    moment,
    partial_index,
    project_key,
    serial,
)


class Message(Table, table=True):
    """One notice for one channel. `due_at` is the next attempt, or the end of a sender's lease."""

    __tablename__ = "outbox"
    __table_args__ = (
        partial_index("ix_outbox_due", "project_id", "channel", "due_at", where=PENDING),
        NEVER_REUSE_KEYS,
    )

    id: int = serial()
    uid: str
    project_id: int = project_key()
    incident_id: int = incident_key(index=True)
    channel: str
    type: str
    data: dict[str, Any] = Field(sa_type=JSON)
    status: str = "pending"
    attempts: int = 0
    error: str | None = None
    created_at: float = moment()
    due_at: float = moment()
    sent_at: float | None = moment(default=None)


# Spelt as in the partial index: a bound parameter would keep the planner from using it.
MESSAGE_IS_PENDING = col(Message.status) == literal_column("'pending'")
