"""Removes old data in small batches, so that disk use levels off and ingest hardly notices."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, delete, exists, func, select
from sqlmodel import col

from keelwatch.metrics import buckets
from keelwatch.operations.removal import remove_runs
from keelwatch.operations.settings import Retention
from keelwatch.store import bulk
from keelwatch.store.database import Database, Transaction
from keelwatch.store.tables.incidents import INCIDENT_IS_UNRESOLVED, Incident, IncidentRun
from keelwatch.store.tables.rollups import Rollup
from keelwatch.store.tables.runs import EventRow, RunRow
from keelwatch.store.tables.timers import Mark

_EVENTS_AT_ONCE = 2000
_RUNS_AT_ONCE = 100
_ROLLUPS_AT_ONCE = 2000
_SAMPLE = 200
# What a row takes beyond its blobs, indexes included.
_OVERHEAD = {"events": 80, "runs": 600, "rollups": 200}
# Events this new are left alone: on PostgreSQL, ones with lower ids may still be on their way in.
_SETTLING = 5.0
_COUNT_ROLLUPS_EVERY = 60.0
_CONTENT_MARK = "content dropped up to event"

_EVENT_COLUMNS = "id, run_key, id_hash, time, received_at, body"


@dataclass(frozen=True)
class _Due:
    """What may go: all from before `before`, and the oldest `excess` rows whatever their age."""

    before: float
    excess: int


class Pruner:
    """Sizes are estimates: a count of rows, times the mean of a sample from each end."""

    def __init__(self, database: Database, retention: Callable[[], Retention]) -> None:
        self._database = database
        self._retention = retention
        self._rollups_counted_at = 0.0

    def prune(self) -> bool:
        """One batch of each kind. Returns whether there is more to do."""
        more = [self._drop_content(), self._drop_events(), self._drop_runs(), self._drop_rollups()]
        return self._database.give_back_space() or any(more)

    def _drop_content(self) -> bool:
        with self._database.read() as tx:
            mark = tx.get(Mark, _CONTENT_MARK)
            done = mark.position if mark else 0
            last = self._last_event_due(
                tx, "content", func.coalesce(func.length(EventRow.content), 0), done
            )
        if last is None:
            return False
        with self._database.write() as tx:
            _strip_content(tx, done, last)
            tx.merge(Mark(name=_CONTENT_MARK, position=last))
        return True

    def _drop_events(self) -> bool:
        with self._database.read() as tx:
            last = self._last_event_due(tx, "events", func.length(EventRow.body), 0)
        if last is not None:
            with self._database.write() as tx:
                tx.exec(delete(EventRow).where(col(EventRow.id) <= last))
        return last is not None

    def _last_event_due(
        self, tx: Transaction, kind: str, size: ColumnElement[Any], after: int
    ) -> int | None:
        """Age goes by arrival, so that imported history is kept as long as anything else."""
        key = col(EventRow.id)
        due = self._due(tx, kind, key, size, key > after)
        oldest = select(key, col(EventRow.received_at)).where(key > after).order_by(key)
        last = None
        for number, (event_id, received_at) in enumerate(
            bulk.fetch(tx, oldest.limit(_EVENTS_AT_ONCE))
        ):
            if received_at > tx.now - _SETTLING or (
                received_at >= due.before and number >= due.excess
            ):
                break
            last = event_id
        return last

    def _drop_runs(self) -> bool:
        key, closed_at = col(RunRow.key), col(RunRow.closed_at)
        with self._database.read() as tx:
            due = self._due(tx, "runs", key, func.length(RunRow.state))
            oldest = select(key).where(closed_at.is_not(None)).order_by(closed_at)
            if due.excess:
                oldest = oldest.limit(min(due.excess, _RUNS_AT_ONCE))
            else:
                of_open_incident = exists().where(
                    col(IncidentRun.run_key) == key,
                    col(IncidentRun.incident_id) == Incident.id,
                    INCIDENT_IS_UNRESOLVED,
                )
                oldest = oldest.where(closed_at < due.before, ~of_open_incident).limit(
                    _RUNS_AT_ONCE
                )
            keys = [run_key for (run_key,) in bulk.fetch(tx, oldest)]
        if keys:
            with self._database.write(beside_others=True) as tx:
                remove_runs(tx, keys)
        return bool(keys)

    def _drop_rollups(self) -> bool:
        """Whole days go, at every width, so that no period is left partly counted."""
        now, bucket = self._database.clock(), col(Rollup.bucket)
        if now - self._rollups_counted_at < _COUNT_ROLLUPS_EVERY:
            return False
        with self._database.read() as tx:
            rows, first_day = tx.connection().execute(select(func.count(), func.min(bucket))).one()
            due = self._due(tx, "rollups", col(Rollup.id), func.length(Rollup.cell), rows=rows)
        # Window rules read the last two days, whatever the limits.
        before = min(
            max(due.before, (first_day or 0) + 86400 if due.excess else 0), now - 2 * 86400
        )
        before = buckets.floor_to(before, 86400)
        if not rows or first_day >= before:
            self._rollups_counted_at = now
            return False
        with self._database.write() as tx:
            batch = select(col(Rollup.id)).where(bucket < before).limit(_ROLLUPS_AT_ONCE)
            tx.exec(delete(Rollup).where(col(Rollup.id).in_(batch)))
        return True

    def _due(
        self,
        tx: Transaction,
        kind: str,
        key: Any,
        size: ColumnElement[Any],
        *where: Any,
        rows: int | None = None,
    ) -> _Due:
        age, max_size = self._retention().limits(kind)
        ends = select(key, size).where(*where).limit(_SAMPLE)
        sample = bulk.fetch(tx, ends.order_by(key)) + bulk.fetch(tx, ends.order_by(key.desc()))
        row_size = _OVERHEAD.get(kind, 0) + sum(bytes_ for _, bytes_ in sample) / max(
            1, len(sample)
        )
        if rows is None:
            keys = [row_key for row_key, _ in sample]
            rows = max(keys) - min(keys) + 1 if keys else 0
            # Gaps in the keys can only make that too high, so it is checked before it is acted on.
            if kind == "runs" and rows * row_size > max_size:
                rows = tx.connection().execute(select(func.count(key))).scalar_one()
        excess = rows - max_size / row_size if row_size else 0
        return _Due(max(0.0, tx.now - age), int(max(0, excess)))


def _strip_content(tx: Transaction, after: int, last: int) -> None:
    """The rows are written anew, because SQLite does not close the gaps that an UPDATE leaves."""
    take = (
        "DELETE FROM events WHERE id > ? AND content IS NOT NULL "
        f"AND id <= (SELECT column1 FROM (VALUES {{rows}}) AS v) RETURNING {_EVENT_COLUMNS}"
    )
    rows = bulk.execute(tx, take, [(last,)], before=(after,))
    bulk.execute(tx, f"INSERT INTO events ({_EVENT_COLUMNS}) VALUES {{rows}}", sorted(rows))
