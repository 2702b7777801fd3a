"""Finds incidents in the store, and changes many without holding up ingest."""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TypeVar

from sqlalchemy import ColumnElement, bindparam, update
from sqlmodel import col, select

from keelwatch.api.errors import NotFoundError
from keelwatch.store import bulk
from keelwatch.store.database import Database, Transaction
from keelwatch.store.tables.incidents import INCIDENT_IS_UNRESOLVED, Incident

Item = TypeVar("Item")

_PER_TRANSACTION = 20
_BY_ID = select(Incident).where(col(Incident.id).in_(bindparam("ids", expanding=True)))


def find_incident(tx: Transaction, project_id: int, incident_id: int) -> Incident:
    incident = tx.get(Incident, incident_id) if 0 <= incident_id < 2**63 else None
    if incident is None or incident.project_id != project_id:
        raise NotFoundError(f"there is no incident {incident_id}")
    return incident


def load_incidents(tx: Transaction, ids: Collection[int]) -> dict[int, Incident]:
    return {
        incident.id: incident
        for some in bulk.chunks(sorted(ids))
        for incident in tx.exec(_BY_ID, params={"ids": some})
    }


def ask_for_review(tx: Transaction, *which: ColumnElement[bool], **changes: object) -> None:
    """Have the next tick look again at who should hear of these incidents."""
    tx.flush()
    unresolved = update(Incident).where(INCIDENT_IS_UNRESOLVED, *which)
    tx.connection().execute(unresolved.values(review_at=tx.now, **changes))


def in_batches(items: Sequence[Item]) -> Iterator[Sequence[Item]]:
    """Ingest waits for each write transaction, so a backlog is worked off in many short ones."""
    for start in range(0, len(items), _PER_TRANSACTION):
        if start:
            time.sleep(0.001)  # The write lock is not fair, and this lets a waiting thread have it.
        yield items[start : start + _PER_TRANSACTION]


def change_each(
    database: Database, ids: Sequence[int], change: Callable[[Transaction, Incident], None]
) -> None:
    for some in in_batches(ids):
        with database.write() as tx:
            for incident in load_incidents(tx, some).values():
                change(tx, incident)
