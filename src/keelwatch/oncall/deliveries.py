"""The delivery log: every message to every channel, and sending one again."""

from pydantic import Field
from sqlmodel import col, select

from keelwatch.access import audit
from keelwatch.access.callers import Caller
from keelwatch.api.errors import ConflictError, NotFoundError
from keelwatch.api.queries import Filters, Name, Page, Paging
from keelwatch.incidents.channels.base import ACKNOWLEDGED, ESCALATED, PAGES, RESOLVED
from keelwatch.incidents.outbox import Outbox, SettingsOf
from keelwatch.incidents.views import DeliveryStatus, DeliveryView
from keelwatch.store.database import Database, Transaction
from keelwatch.store.tables.incidents import Incident
from keelwatch.store.tables.outbox import Message, Recipient

# What a copy leaves behind: all that is about the attempts to send the original.
_NOT_COPIED = {"id", "status", "attempts", "error", "failures", "sent_at"}


class DeliveryQuery(Filters, Paging):
    status: DeliveryStatus | None = None
    channel: Name | None = None
    incident: int | None = Field(default=None, ge=0, lt=2**63)


class Deliveries:
    def __init__(self, database: Database, settings_of: SettingsOf, outbox: Outbox) -> None:
        self._database = database
        self._settings_of = settings_of
        self._outbox = outbox

    def search(self, project_id: int, wanted: DeliveryQuery) -> Page[DeliveryView]:
        """Newest first."""
        equal = {
            col(Message.project_id): project_id,
            col(Message.status): wanted.status,
            col(Message.channel): wanted.channel,
            col(Message.incident_id): wanted.incident,
            col(Incident.service): wanted.service,
            col(Incident.environment): wanted.environment,
        }
        asked = [column == value for column, value in equal.items() if value not in (None, "")]
        query = select(Message).join(Incident).where(*asked)
        with self._database.read() as tx:
            since, until = wanted.period(tx.now)
            query = query.where(Message.queued_at >= (since or 0.0))
            if until is not None:
                query = query.where(Message.queued_at < until)
            return wanted.newest_first(tx, query, Message.id, DeliveryView.model_validate)

    def redeliver(self, caller: Caller, delivery_id: int) -> list[DeliveryView]:
        """Queue a message again. One that is still waiting for a retry is tried now."""
        caller.require("operate")
        with self._database.write() as tx:
            message = tx.get(Message, delivery_id)
            if message is None or message.project_id != caller.project_id:
                raise NotFoundError(f"there is no delivery {delivery_id}")
            if message.channel not in self._settings_of(caller.project_id).channels:
                raise ConflictError(f"the channel {message.channel!r} is not configured any more")
            if message.status == "pending":
                message.due_at, queued = tx.now, [message]
            else:
                queued = self._queue_again(tx, message)
            audit.record(tx, caller.project_id, caller.name, "delivery.redeliver", delivery_id)
        return [DeliveryView.model_validate(message) for message in queued]

    def _queue_again(self, tx: Transaction, message: Message) -> list[Message]:
        originals = _from_there_on(tx, message)
        copies = [Message(**original.model_dump(exclude=_NOT_COPIED)) for original in originals]
        incident = tx.get_one(Incident, message.incident_id)
        # A channel where the incident was resolved was never sent the resolve.
        if incident.status == "resolved" and message.type in PAGES and copies[-1].type != RESOLVED:
            recipient = tx.get_one(Recipient, (incident.id, message.channel))
            copies.append(self._outbox.compose(tx, incident, recipient, RESOLVED))
        for copy in copies:
            self._outbox.queue(tx, copy)
        return copies


def _from_there_on(tx: Transaction, message: Message) -> list[Message]:
    """An old trigger alone would reopen what has been resolved, so later changes follow it."""
    theirs = select(Message).where(
        Message.incident_id == message.incident_id, Message.channel == message.channel
    )
    # A copy keeps its original's uid, and so its original's place.
    originals = list({m.uid: m for m in tx.exec(theirs.order_by(col(Message.id)))}.values())
    place = [original.uid for original in originals].index(message.uid)
    changes = (ESCALATED, ACKNOWLEDGED, RESOLVED)
    return [message, *(later for later in originals[place + 1 :] if later.type in changes)]
