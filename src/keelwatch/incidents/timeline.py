"""The one place that writes an incident's timeline."""

from sqlmodel import col, select

from keelwatch.store.database import Transaction
from keelwatch.store.tables.incidents import Incident, TimelineEntry


def record(
    tx: Transaction, incident: Incident, kind: str, text: str, actor: str | None = None
) -> None:
    tx.add(TimelineEntry(incident_id=incident.id, at=tx.now, kind=kind, actor=actor, text=text))


def latest(tx: Transaction, incident: Incident, kind: str) -> TimelineEntry | None:
    """Of the entries whose kind starts with this."""
    entries = select(TimelineEntry).where(
        TimelineEntry.incident_id == incident.id, col(TimelineEntry.kind).startswith(kind)
    )
    return tx.exec(entries.order_by(col(TimelineEntry.id).desc()).limit(1)).first()
