"""The one place that writes an incident's timeline."""

from keelwatch.store.database import Transaction
from keelwatch.store.tables.incidents import Incident, TimelineEntry


def record(
    tx: Transaction, incident: Incident, kind: str, text: str, actor: str | None = None
) -> None:
    tx.add(TimelineEntry(incident_id=incident.id, at=tx.now, kind=kind, actor=actor, text=text))
