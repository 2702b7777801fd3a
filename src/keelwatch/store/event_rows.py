"""Reads and writes event rows in bulk."""

from collections.abc import Sequence

from sqlmodel import col, select

from keelwatch.runs.events import Event
from keelwatch.store import bulk, encryption
from keelwatch.store.database import Transaction
from keelwatch.store.event_format import unpack
from keelwatch.store.tables.runs import EventRow

_INSERT = "INSERT INTO events (run_key, id_hash, time, received_at, body, content) VALUES {rows}"
_KNOWN = (
    "SELECT id_hash FROM (VALUES {rows}) AS v CROSS JOIN events "
    "WHERE run_key = v.column1 AND id_hash = v.column2"
)


def already_stored(tx: Transaction, pairs: Sequence[tuple[int, int]]) -> set[int]:
    """The id hashes of those of these (run key, id hash) pairs that have been seen."""
    return {id_hash for (id_hash,) in bulk.execute(tx, _KNOWN, bulk.by_key(pairs))}


def insert(tx: Transaction, rows: Sequence[tuple[object, ...]]) -> None:
    """Each row is (run_key, id_hash, time, received_at, body, content)."""
    bulk.execute(tx, _INSERT, bulk.by_key(rows))


def without_content(tx: Transaction, run_key: int, run_id: str) -> list[Event]:
    """Every stored event of a run."""
    query = select(EventRow.time, EventRow.body).where(col(EventRow.run_key) == run_key)
    return [unpack(run_id, time, body) for time, body in tx.exec(query)]


def check_encryption_keys(tx: Transaction) -> None:
    """Without its key, a server would store new content in the clear and not read the old."""
    encryption.ciphers()
    for content in tx.exec(select(EventRow.content).order_by(col(EventRow.id).desc()).limit(200)):
        if content:
            encryption.unseal(content)
