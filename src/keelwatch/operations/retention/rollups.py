"""Prunes rollups by whole days, at every width, so that no period is left partly counted."""

from sqlalchemy import func, select
from sqlmodel import col

from keelwatch.metrics.buckets import floor_to
from keelwatch.operations.retention.batches import Pruning, delete_where, excess_rows, sample_ends
from keelwatch.operations.retention.settings import Retention
from keelwatch.store.database import Database
from keelwatch.store.tables.rollups import Rollup

_DAY = 86400
# Window rules read these, whatever the limits.
_ALWAYS_KEPT = 2 * _DAY
# What a row takes beyond its cell, indexes included.
_ROW_OVERHEAD = 200
_REST = 600.0


def prune_rollups(database: Database, retention: Retention) -> Pruning:
    limits, key, bucket = retention.rollups, col(Rollup.id), col(Rollup.bucket)
    while True:
        with database.read() as tx:
            rows, oldest = tx.connection().execute(select(func.count(), func.min(bucket))).one()
            _, row_size = sample_ends(tx, key, func.length(Rollup.cell) + _ROW_OVERHEAD)
        cutoff = limits.cutoff(tx.now)
        if excess_rows(rows, row_size, limits.max_size):
            cutoff = max(cutoff, oldest + _DAY)
        cutoff = floor_to(min(cutoff, tx.now - _ALWAYS_KEPT), _DAY)
        if not rows or oldest >= cutoff:
            return _REST
        yield from delete_where(database, key, bucket < cutoff)
