"""Stored history as runs to replay."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import Select, func, select, tuple_
from sqlmodel import col

from keelwatch.authoring.replay import PastRun
from keelwatch.metrics import buckets
from keelwatch.metrics.reader import RollupReader, Scope
from keelwatch.store import bulk
from keelwatch.store.database import Database
from keelwatch.store.event_format import unpack
from keelwatch.store.tables.runs import RunRow

# Each chunk is read in a transaction of its own: a long one would keep the log from being reused.
_RUNS_PER_CHUNK = 256
_EVENTS = (
    "SELECT run_key, time, received_at, body, {content} FROM events "
    "WHERE run_key IN ({{list}}) ORDER BY id"
)


@dataclass(frozen=True)
class Selection:
    """Live and imported runs that started in a period."""

    project_id: int
    since: float
    until: float
    service: str | None = None
    environment: str | None = None
    among: tuple[str, ...] = ()  # Of these services only.

    def of(self, *columns: Any) -> Select[*tuple[Any, ...]]:
        query = select(*columns).where(
            col(RunRow.project_id) == self.project_id,
            col(RunRow.started_at) >= self.since,
            col(RunRow.started_at) < self.until,
            col(RunRow.origin) != "evaluation",
        )
        if self.service:
            query = query.where(col(RunRow.service) == self.service)
        if self.among:
            query = query.where(col(RunRow.service).in_(self.among))
        if self.environment:
            query = query.where(col(RunRow.environment) == self.environment)
        return query


def extent(database: Database, selection: Selection) -> tuple[dict[str, int], float | None]:
    """How many runs each service has, and when the first of all began."""
    query = selection.of(RunRow.service, func.count(), func.min(RunRow.started_at))
    with database.read() as tx:
        rows = tx.connection().execute(query.group_by(col(RunRow.service))).all()
    return {service: runs for service, runs, _ in rows}, min((row[2] for row in rows), default=None)


def count_events(database: Database, selection: Selection) -> float:
    """About how many events those runs have, by the rollups of their period."""
    with database.read() as tx:
        readings = RollupReader(tx, selection.project_id).read(
            "events",
            Scope(selection.service or None, selection.environment or None),
            *buckets.align(selection.since, selection.until, tx.now),
        )
        return sum(reading.cell["events"] for reading in readings)


def stored_runs(
    database: Database, selection: Selection, *, with_content: bool
) -> Iterator[PastRun]:
    order = (col(RunRow.started_at), col(RunRow.key))
    statement = _EVENTS.format(content="content" if with_content else "NULL")
    position = (selection.since, 0)
    while True:
        # SQLite enters the index at `since`, so that has to move along.
        rest = replace(selection, since=position[0]).of(*order, col(RunRow.run_id))
        query = rest.order_by(*order).limit(_RUNS_PER_CHUNK)
        with database.read() as tx:
            runs = tx.connection().execute(query.where(tuple_(*order) > position)).all()
            rows = bulk.execute(tx, statement, [(key,) for _, key, _ in runs])
        if not runs:
            return
        by_run = defaultdict(list)
        for row in rows:
            by_run[row[0]].append(row)
        for _, key, run_id in runs:
            if own := by_run[key]:
                events = [unpack(run_id, time, body, content) for _, time, _, body, content in own]
                yield PastRun(run_id, events, [row[2] for row in own])
        position = (runs[-1][0], runs[-1][1])
