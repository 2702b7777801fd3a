"""Prunes events, and before that their content. Age goes by arrival, not by an event's time."""

from collections.abc import Iterator
from typing import Any

from sqlalchemy import ColumnElement, delete, func, select
from sqlmodel import col

from keelwatch.operations.retention.batches import ROWS_AT_ONCE, Pruning, excess_rows, sample_ends
from keelwatch.operations.retention.settings import Limits, Retention
from keelwatch.store import bulk
from keelwatch.store.database import Database, Transaction
from keelwatch.store.tables.runs import EventRow
from keelwatch.store.tables.timers import Mark

# What a row takes beyond its blobs, indexes included.
_ROW_OVERHEAD = 80
# Events this new are left alone: on PostgreSQL, ones with lower ids may still be on their way in.
_SETTLING = 5.0
_CONTENT_MARK = "content dropped up to event"
_COLUMNS = "id, run_key, id_hash, time, received_at, body"
_ID = col(EventRow.id)


def prune_content(database: Database, retention: Retention) -> Pruning:
    with database.read() as tx:
        done = _content_dropped_up_to(tx)
    size = func.coalesce(func.length(EventRow.content), 0)
    for after, last in _due_ranges(database, retention.content, size, done):
        with database.write() as tx:
            _strip_content(tx, after, last)
            tx.merge(Mark(name=_CONTENT_MARK, position=last))
        yield
    return 0


def prune_events(database: Database, retention: Retention) -> Pruning:
    size = func.length(EventRow.body) + _ROW_OVERHEAD
    for after, last in _due_ranges(database, retention.events, size, 0):
        with database.write() as tx:
            tx.exec(delete(EventRow).where(after < _ID, last >= _ID))
        yield
    return 0


def _content_dropped_up_to(tx: Transaction) -> int:
    """Once the newest events are deleted their ids come round again, and the mark is void."""
    mark = tx.get(Mark, _CONTENT_MARK)
    if mark is None:
        return 0
    just_before = select(col(EventRow.content).is_not(None)).where(mark.position >= _ID)
    rows = bulk.fetch(tx, just_before.order_by(_ID.desc()).limit(200))
    return 0 if any(has_content for (has_content,) in rows) else mark.position


def _due_ranges(
    database: Database, limits: Limits, size: ColumnElement[Any], after: int
) -> Iterator[tuple[int, int]]:
    """Batches of the oldest events, each as the id before it and its last id."""
    with database.read() as tx:
        excess = excess_rows(*sample_ends(tx, _ID, size, after < _ID), limits.max_size)
    cutoff, settled = limits.cutoff(tx.now), tx.now - _SETTLING
    oldest = select(_ID, col(EventRow.received_at)).order_by(_ID).limit(ROWS_AT_ONCE)
    while True:
        with database.read() as tx:
            rows = bulk.fetch(tx, oldest.where(after < _ID))
        last = after
        for event_id, received_at in rows:
            if received_at > settled or (received_at >= cutoff and excess <= 0):
                break
            last, excess = event_id, excess - 1
        if last == after:
            return
        yield after, last
        after = last


def _strip_content(tx: Transaction, after: int, last: int) -> None:
    """The rows are written anew, because SQLite does not close the gaps that an UPDATE leaves."""
    take = (
        "DELETE FROM events WHERE id > ? AND content IS NOT NULL "
        f"AND id <= (SELECT column1 FROM (VALUES {{rows}}) AS v) RETURNING {_COLUMNS}"
    )
    rows = bulk.execute(tx, take, [(last,)], before=(after,))
    bulk.execute(tx, f"INSERT INTO events ({_COLUMNS}) VALUES {{rows}}", sorted(rows))
