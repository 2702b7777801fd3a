from typing import Any

from sqlalchemy import JSON, Index, literal_column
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
        partial_index(
            "ix_outbox_due", "project_id", "channel", "priority", "due_at", where=PENDING
        ),
        Index("ix_outbox_newest", "project_id", "id"),
        NEVER_REUSE_KEYS,
    )

    id: int = serial()
    uid: str
    project_id: int = project_key()
    incident_id: int = incident_key(index=True)
    channel: str
    type: str
    # Which of the incident's pages this channel is on.
    page: int
    # Where a channel has a backlog, the lowest goes first.
    priority: int
    data: dict[str, Any] = Field(sa_type=JSON)
    # Words for this one message, such as a note or why it pages again.
    text: str | None = None
    status: str = "pending"
    attempts: int = 0
    error: str | None = None
    # The time and the error of the latest attempts that failed.
    failures: list[dict[str, Any]] = Field(default=[], sa_type=JSON)
    created_at: float = moment()
    # Later than `created_at` for a redelivery.
    queued_at: float = moment()
    due_at: float = moment()
    sent_at: float | None = moment(default=None)


class Recipient(Table, table=True):
    """A channel that was paged for an incident, and so gets all that follows."""

    __tablename__ = "recipients"

    incident_id: int = incident_key(primary_key=True)
    channel: str = Field(primary_key=True)
    page: int = 1
    paged_at: float = moment()
    # When it last got a page or a digest, and how many runs that told of.
    updated_at: float = moment()
    run_count: int = 0
    # What the channel needs for later messages, such as Slack's id of the first. Never shown.
    memo: dict[str, Any] = Field(default={}, sa_type=JSON)


class ChannelState(Table, table=True):
    __tablename__ = "channel_states"

    project_id: int = project_key(primary_key=True)
    channel: str = Field(primary_key=True)
    # When all of its rate limit will be free again, and until when it asked to be left alone.
    rested_at: float = moment(default=0.0)
    paused_until: float = moment(default=0.0)
    sent_at: float | None = moment(default=None)
    failing_since: float | None = moment(default=None)
    error: str | None = None
    # Whether the other channels have yet to be told that it fails.
    needs_report: bool = False


# Spelt as in the partial index: a bound parameter would keep the planner from using it.
MESSAGE_IS_PENDING = col(Message.status) == literal_column("'pending'")
