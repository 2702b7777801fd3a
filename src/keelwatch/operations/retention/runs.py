"""Prunes runs that have ended, those last heard of longest ago first."""

from typing import Any

from sqlalchemy import exists, func, select
from sqlmodel import col

from keelwatch.operations.erasure.incidents import remember_examples
from keelwatch.operations.removal import RUNS_AT_ONCE, remove_runs
from keelwatch.operations.retention.batches import Pruning, excess_rows, sample_ends
from keelwatch.operations.retention.settings import Retention
from keelwatch.store import bulk
from keelwatch.store.database import Database
from keelwatch.store.tables.incidents import INCIDENT_IS_UNRESOLVED, Incident, IncidentRun
from keelwatch.store.tables.runs import RunRow, RunStateRow

# What a row takes beyond its state, indexes included.
_ROW_OVERHEAD = 600
# Counting is slow, so a store at its size limit rests a second for this many runs.
_COUNTED_PER_SECOND = 100_000
_KEY, _CLOSED_AT = col(RunRow.key), col(RunRow.closed_at)
_IS_IN_UNRESOLVED_INCIDENT = exists().where(
    col(IncidentRun.run_key) == _KEY,
    col(IncidentRun.incident_id) == Incident.id,
    INCIDENT_IS_UNRESOLVED,
)


def prune_runs(database: Database, retention: Retention) -> Pruning:
    limits = retention.runs
    is_old = limits.cutoff(database.clock()) > _CLOSED_AT
    while _remove_oldest(database, RUNS_AT_ONCE, is_old, ~_IS_IN_UNRESOLVED_INCIDENT):
        yield

    size = func.length(RunStateRow.state) + _ROW_OVERHEAD
    with database.read() as tx:
        at_most, row_size = sample_ends(tx, col(RunStateRow.run_key), size)
        if not excess_rows(at_most, row_size, limits.max_size):
            return 0
        rows = tx.connection().execute(select(func.count(_KEY))).scalar_one()
    excess = excess_rows(rows, row_size, limits.max_size)
    # The runs of unresolved incidents go only if removing all others was not enough.
    for which in ([~_IS_IN_UNRESOLVED_INCIDENT], []):
        while excess and (removed := _remove_oldest(database, min(excess, RUNS_AT_ONCE), *which)):
            excess -= removed
            yield
    return rows // _COUNTED_PER_SECOND


def _remove_oldest(database: Database, most: int, *conditions: Any) -> int:
    oldest = select(_KEY).where(_CLOSED_AT.is_not(None), *conditions).order_by(_CLOSED_AT)
    with database.read() as tx:
        keys = [key for (key,) in bulk.fetch(tx, oldest.limit(most))]
    if keys:
        with database.write(beside_others=True) as tx:
            remember_examples(tx, keys)
            remove_runs(tx, keys)
    return len(keys)
