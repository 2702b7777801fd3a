"""Reads and changes incidents in the store, many at a time."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from sqlalchemy import ColumnElement, bindparam, update
from sqlalchemy.orm.attributes import set_committed_value
from sqlmodel import col, select

from keelwatch.api.errors import NotFoundError
from keelwatch.store import bulk
from keelwatch.store.database import Database, Transaction
from keelwatch.store.tables.incidents import INCIDENT_IS_UNRESOLVED, Incident

Item = TypeVar("Item")

_PER_TRANSACTION = 20
_JOIN = (
    "INSERT INTO incident_runs (incident_id, run_key, joined_at) VALUES {rows} "
    "ON CONFLICT DO NOTHING RETURNING incident_id, run_key"
)
_COUNT = (
    "UPDATE incidents SET run_count = run_count + v.column2 FROM (VALUES {rows}) AS v "
    "WHERE id = v.column1 RETURNING id, run_count"
)
_BY_ID = select(Incident).where(col(Incident.id).in_(bindparam("ids", expanding=True)))


class IncidentNames(NamedTuple):
    """What directives are made from. Ingest reads this where objects for rows would be too slow."""

    id: int
    project_id: int
    uid: str
    rule: str
    service: str
    environment: str
    subject: str
    condition: str
    cause: str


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


def add_runs(tx: Transaction, run_keys: Mapping[int, Iterable[int]]) -> dict[int, list[int]]:
    """Count runs as affected, by incident id. Returns those that were not already."""
    rows = sorted({(incident, key, tx.now) for incident, keys in run_keys.items() for key in keys})
    joined = defaultdict(list)
    if rows:
        tx.take_turn()
    for incident_id, key in bulk.execute(tx, _JOIN, rows):
        joined[incident_id].append(key)
    growth = [(incident_id, len(keys)) for incident_id, keys in joined.items()]
    for incident_id, run_count in bulk.execute(tx, _COUNT, growth):
        if loaded := tx.identity_map.get(tx.identity_key(Incident, incident_id)):
            set_committed_value(loaded, "run_count", run_count)
    return joined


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
