"""What every kind of pruning shares."""

from collections.abc import Generator, Iterator
from typing import Any, TypeAlias

from sqlalchemy import ColumnElement, delete, select

from keelwatch.store import bulk
from keelwatch.store.database import Database, Transaction

# Yields after each transaction. Returns for how many seconds it need not be started again.
Pruning: TypeAlias = Generator[None, None, float]

ROWS_AT_ONCE = 2000
_SAMPLE = 200


def delete_where(
    database: Database, key: Any, *conditions: Any, at_once: int = ROWS_AT_ONCE
) -> Iterator[None]:
    """The search is done outside the write, so that ingest does not wait for it."""
    while True:
        with database.read() as tx:
            keys = tx.scalars(select(key).where(*conditions).limit(at_once)).all()
        if not keys:
            return
        with database.write() as tx:
            tx.connection().execute(delete(key.table).where(key.in_(keys), *conditions))
        yield


def sample_ends(
    tx: Transaction, key: Any, size: ColumnElement[Any], *conditions: Any
) -> tuple[int, float]:
    """From a table's oldest and newest rows: how many it has at most, and their mean size."""
    ends = select(key, size).where(*conditions).limit(_SAMPLE)
    sample = bulk.fetch(tx, ends.order_by(key)) + bulk.fetch(tx, ends.order_by(key.desc()))
    if not sample:
        return 0, 0.0
    keys, sizes = zip(*sample, strict=True)
    return max(keys) - min(keys) + 1, sum(sizes) / len(sizes)


def excess_rows(rows: int, row_size: float, max_size: float) -> int:
    return int(max(0.0, rows - max_size / row_size)) if row_size else 0
