"""Decides who hears of an incident, and writes their messages in the caller's transaction."""

from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias
from uuid import uuid4

from sqlmodel import select

from keelwatch.api.links import Links
from keelwatch.incidents.channels.base import Channel
from keelwatch.incidents.views import IncidentView
from keelwatch.rules.sections import is_at_least
from keelwatch.store.database import Transaction
from keelwatch.store.tables.incidents import Incident
from keelwatch.store.tables.outbox import Message

ChannelsOf: TypeAlias = Callable[[int], Mapping[str, Channel]]


class Outbox:
    def __init__(
        self, channels_of: ChannelsOf, links: Links, wake_sender: Callable[[], None]
    ) -> None:
        self._channels_of = channels_of
        self._links = links
        self._wake_sender = wake_sender

    def page(self, tx: Transaction, incident: Incident) -> None:
        """Tell each channel that should know of the incident and does not yet."""
        told = self._told(tx, incident)
        channels = [
            name
            for name, channel in self._channels_of(incident.project_id).items()
            if name not in told
            and (incident.escalated or is_at_least(incident.severity, channel.severity_threshold))
        ]
        self._enqueue(tx, incident, "incident.opened", channels)

    def follow_up(self, tx: Transaction, incident: Incident, message_type: str) -> None:
        """Whoever got the trigger gets what follows, whatever the configuration says by now."""
        self._enqueue(tx, incident, message_type, sorted(self._told(tx, incident)))

    def _told(self, tx: Transaction, incident: Incident) -> set[str]:
        return set(tx.exec(select(Message.channel).where(Message.incident_id == incident.id)))

    def _enqueue(
        self, tx: Transaction, incident: Incident, message_type: str, channels: Iterable[str]
    ) -> None:
        for channel in channels:
            message = Message(
                uid=f"msg_{uuid4().hex}",
                project_id=incident.project_id,
                incident_id=incident.id,
                channel=channel,
                type=message_type,
                data=IncidentView.of(incident, self._links).model_dump(mode="json"),
                created_at=tx.now,
                due_at=tx.now,
            )
            tx.add(message)
            tx.after_commit.add(self._wake_sender)
