"""What signed callbacks share: finding whose they are, and taking each only once."""

from collections.abc import Iterator
from typing import Literal, TypeVar

from pydantic import Field
from sqlalchemy import delete
from sqlmodel import col, select

from keelwatch.api.errors import RequestError
from keelwatch.api.queries import Page, Paging
from keelwatch.api.times import Moment
from keelwatch.incidents.channels.base import Channel, clip
from keelwatch.incidents.outbox import SettingsOf
from keelwatch.incidents.views import RowView
from keelwatch.store.database import Database, Transaction
from keelwatch.store.tables.access import Project
from keelwatch.store.tables.oncall import Callback

Kind = TypeVar("Kind", bound=Channel)
Outcome = Literal["applied", "ignored", "refused", "pending", "unmatched"]

# Longer than any event is accepted for, so that a forgotten one cannot be replayed.
KEPT_FOR = 7 * 86400.0


class SignatureError(RequestError):
    status = 401


class CallbackQuery(Paging):
    outcome: Outcome | None = None


class CallbackView(RowView):
    id: int
    source: Literal["pagerduty", "slack"]
    channel: str
    action: str
    actor: str
    reference: str = Field(description="PagerDuty's id of its incident. From Slack, `incident 12`.")
    outcome: Outcome
    received_at: Moment


def actor_name(person: str | None, service: str) -> str:
    """Such as "ana (Slack)"."""
    name = "".join(filter(str.isprintable, person or ""))
    return f"{clip(name, 100)} ({service})" if name else service


def channels_of_kind(
    database: Database, settings_of: SettingsOf, kind: type[Kind]
) -> Iterator[tuple[int, str, Kind]]:
    """In every project, because a callback comes with no token to say whose it is."""
    with database.read() as tx:
        project_ids = tx.exec(select(Project.id)).all()
    for project_id in project_ids:
        for name, channel in settings_of(project_id).channels.items():
            if isinstance(channel, kind):
                yield project_id, name, channel


def admit(tx: Transaction, callback: Callback) -> bool:
    """False for one that has been seen before."""
    seen = select(Callback.id).where(
        Callback.project_id == callback.project_id,
        Callback.source == callback.source,
        Callback.event_id == callback.event_id,
    )
    if tx.exec(seen).first() is not None:
        return False
    is_old = col(Callback.received_at) < tx.now - KEPT_FOR
    tx.exec(delete(Callback).where(col(Callback.project_id) == callback.project_id, is_old))
    callback.received_at = tx.now
    tx.add(callback)
    return True


class CallbackLog:
    def __init__(self, database: Database) -> None:
        self._database = database

    def search(self, project_id: int, wanted: CallbackQuery) -> Page[CallbackView]:
        """Newest first."""
        query = select(Callback).where(Callback.project_id == project_id)
        if wanted.outcome:
            query = query.where(Callback.outcome == wanted.outcome)
        with self._database.read() as tx:
            return wanted.newest_first(tx, query, Callback.id, CallbackView.model_validate)
