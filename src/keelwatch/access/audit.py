"""Who did what. An entry is written in the transaction of the change that it records."""

from typing import Any

from keelwatch.store.database import Transaction
from keelwatch.store.tables.access import AuditEntry


def record(
    tx: Transaction, project_id: int, actor: str, action: str, target: object, **detail: Any
) -> None:
    """`action` is a dotted name such as `incident.resolve`. `detail` must hold no secret."""
    entry = AuditEntry(
        project_id=project_id,
        at=tx.now,
        actor=actor,
        action=action,
        target=str(target),
        detail=detail,
    )
    tx.add(entry)
