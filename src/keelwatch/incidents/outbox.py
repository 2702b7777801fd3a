"""Writes an incident's messages in the caller's transaction."""

from collections.abc import Callable
from typing import TypeAlias
from uuid import uuid4

from sqlalchemy import bindparam
from sqlmodel import col, select

from keelwatch.api.links import Links
from keelwatch.incidents.channels.base import PAGES, REMINDER, RESOLVED, UPDATED
from keelwatch.incidents.paging.settings import PagingSections
from keelwatch.incidents.views import IncidentView
from keelwatch.rules.sections import SEVERITIES
from keelwatch.store.database import Transaction
from keelwatch.store.tables.incidents import Incident
from keelwatch.store.tables.outbox import MESSAGE_IS_PENDING, Message, Recipient

SettingsOf: TypeAlias = Callable[[int], PagingSections]

# Pages go first, the most severe ahead. Everything else has this priority.
_FOLLOW_UP = 1
_RECIPIENTS = (
    select(Recipient)
    .where(col(Recipient.incident_id) == bindparam("incident_id"))
    .order_by(col(Recipient.channel))
)


def recipients(tx: Transaction, incident: Incident) -> dict[str, Recipient]:
    """The channels that have been paged for it, by name."""
    if incident.page == 1 and incident.paged_at is None:
        return {}  # This spares the first page a query.
    told = tx.exec(_RECIPIENTS, params={"incident_id": incident.id})
    return {recipient.channel: recipient for recipient in told}


class Outbox:
    def __init__(
        self, settings_of: SettingsOf, links: Links, wake_sender: Callable[[], None]
    ) -> None:
        self._settings_of = settings_of
        self._links = links
        self._wake_sender = wake_sender

    def page(
        self,
        tx: Transaction,
        incident: Incident,
        channel: str,
        recipient: Recipient | None,
        message_type: str,
        text: str | None,
    ) -> Recipient:
        recipient = recipient or Recipient(incident_id=incident.id, channel=channel)
        recipient.page, recipient.paged_at = incident.page, tx.now
        recipient.updated_at, recipient.run_count = tx.now, incident.run_count
        tx.add(recipient)
        self.send(tx, incident, recipient, message_type, text)
        return recipient

    def follow_up(
        self,
        tx: Transaction,
        incident: Incident,
        message_type: str,
        text: str | None = None,
        *,
        origin: str | None = None,
    ) -> None:
        """Whoever got the trigger gets what follows. `origin` is a channel that knows already."""
        channels = self._settings_of(incident.project_id).channels
        for name, recipient in recipients(tx, incident).items():
            # A trigger that is still being retried would undo what was done at the origin.
            if name == origin and not _is_waiting(tx, recipient, *PAGES):
                continue
            channel = channels.get(name)
            if message_type == RESOLVED or (channel and channel.hears(message_type)):
                self.send(tx, incident, recipient, message_type, text)

    def redraw(self, tx: Transaction, incident: Incident) -> None:
        """Bring up to date, at once, the messages that can be edited."""
        channels = self._settings_of(incident.project_id).channels
        for name, recipient in recipients(tx, incident).items():
            if name in channels and channels[name].edits_in_place:
                self.send(tx, incident, recipient, UPDATED)

    def send(
        self,
        tx: Transaction,
        incident: Incident,
        recipient: Recipient,
        message_type: str,
        text: str | None = None,
    ) -> None:
        if message_type == UPDATED:
            recipient.updated_at, recipient.run_count = tx.now, incident.run_count
        # These must not pile up behind a channel that is down.
        if message_type in (UPDATED, REMINDER) and _is_waiting(tx, recipient, message_type):
            return
        self.queue(tx, self.compose(tx, incident, recipient, message_type, text))

    def compose(
        self,
        tx: Transaction,
        incident: Incident,
        recipient: Recipient,
        message_type: str,
        text: str | None = None,
    ) -> Message:
        return Message(
            uid=f"msg_{uuid4().hex}",
            project_id=incident.project_id,
            incident_id=incident.id,
            channel=recipient.channel,
            type=message_type,
            page=recipient.page,
            priority=-SEVERITIES.index(incident.severity) if message_type in PAGES else _FOLLOW_UP,
            data=IncidentView.of(incident, self._links).model_dump(mode="json"),
            text=text,
            created_at=tx.now,
        )

    def queue(self, tx: Transaction, message: Message) -> None:
        message.queued_at = message.due_at = tx.now
        tx.add(message)
        tx.after_commit.add(self._wake_sender)


def _is_waiting(tx: Transaction, recipient: Recipient, *message_types: str) -> bool:
    waiting = select(Message.id).where(
        Message.incident_id == recipient.incident_id,
        Message.channel == recipient.channel,
        col(Message.type).in_(message_types),
        MESSAGE_IS_PENDING,
    )
    return tx.exec(waiting).first() is not None
