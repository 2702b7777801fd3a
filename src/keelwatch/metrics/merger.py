"""Moves deltas into buckets of every width."""

import threading
from collections import defaultdict
from functools import cache
from itertools import accumulate, pairwise
from typing import Any, TypeAlias, get_args

from sqlalchemy import bindparam, delete, func, select
from sqlmodel import col

from keelwatch.metrics import buckets
from keelwatch.metrics.cells import Cell, Series, decode_cell, encode, total
from keelwatch.metrics.reader import ALL_SERVICES, SUMMED_OVER_SERVICES
from keelwatch.metrics.rollups import read_delta
from keelwatch.store import bulk
from keelwatch.store.database import Database, Transaction
from keelwatch.store.tables.rollups import Rollup, RollupDelta

# A full merge. These bound how long it keeps the writer, and how much a reader has to decode.
_MOST_BYTES = 2**20
_MOST_DELTAS = 2000
_MOST_DROPPED = 20_000

_KEY = (
    *("project_id", "width", "bucket", "series", "slice"),
    *("origin", "service", "environment", "release", "name"),
)
_Cells: TypeAlias = dict[tuple[Any, ...], Cell]
_Parts: TypeAlias = dict[tuple[Any, ...], list[Cell]]

_MATCH = " AND ".join(f"{name} = v.column{n}" for n, name in enumerate(_KEY, start=2))
_EXISTING = (
    f"SELECT v.column1, id, cell FROM (VALUES {{rows}}) AS v CROSS JOIN rollups WHERE {_MATCH}"
)
_INSERT = f"INSERT INTO rollups ({', '.join(_KEY)}, cell) VALUES {{rows}}"
_UPDATE = "UPDATE rollups SET cell = v.column2 FROM (VALUES {rows}) AS v WHERE id = v.column1"
_DELETE = "DELETE FROM rollups WHERE id IN ({list})"
_TAKE = "DELETE FROM rollup_deltas WHERE id IN ({list}) RETURNING id"

_OLDEST = (
    select(col(RollupDelta.id))
    .where(col(RollupDelta.project_id) == bindparam("project"))
    .order_by(col(RollupDelta.id))
    .limit(bindparam("most"))
)
_SIZES = _OLDEST.add_columns(func.length(RollupDelta.entries))
_DELTAS = _OLDEST.add_columns(col(RollupDelta.created_at), col(RollupDelta.entries))


class Merger:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._busy = threading.Lock()

    def catch_up(self, project_id: int) -> bool:
        """Merge only if a full merge is waiting. Returns whether to go on.

        Readers decode every delta that is left, so a burst or an import must not pile them up.
        """
        with self._database.read() as tx:
            _, is_full = _next_merge(tx, project_id)
        return is_full and self.merge(project_id)

    def merge(self, project_id: int) -> bool:
        """Merge the oldest deltas, unless another thread is at it. Returns whether to go on."""
        if not self._busy.acquire(blocking=False):
            return False
        try:
            return self._merge(project_id)
        finally:
            self._busy.release()

    def _merge(self, project_id: int) -> bool:
        # The sums are made before the write begins, so that ingest does not wait for them.
        with self._database.read() as tx:
            count, is_full = _next_merge(tx, project_id)
            if not count:
                return False
            deltas = bulk.fetch(tx, _DELTAS, project=project_id, most=count)
            changes = _changes(tx, _sums(deltas, project_id, tx.now))
        with self._database.write() as tx:
            if len(bulk.execute(tx, _TAKE, [delta[:1] for delta in deltas])) < count:
                tx.rollback()  # Another node has merged them meanwhile.
                return False
            for statement, rows in changes.items():
                bulk.execute(tx, statement, rows)
            _drop_expired(tx, project_id)
        return is_full


def _next_merge(tx: Transaction, project_id: int) -> tuple[int, bool]:
    """How many deltas it takes, and whether that is as many as it can."""
    sizes = [size for _, size in bulk.fetch(tx, _SIZES, project=project_id, most=_MOST_DELTAS)]
    for count, size in enumerate(accumulate(sizes), start=1):
        if size >= _MOST_BYTES:
            return count, True
    return len(sizes), len(sizes) == _MOST_DELTAS


def _sums(deltas: list[list[Any]], project_id: int, now: float) -> _Cells:
    """What the deltas add to each row, by the whole of `_KEY`."""

    @cache
    def finest_bucket(time: int) -> tuple[int, int]:
        starts = ((width, buckets.floor_to(time, width)) for width in buckets.KEPT_FOR)
        return next((width, start) for width, start in starts if buckets.is_kept(start, width, now))

    parts: dict[int, _Parts] = {width: defaultdict(list) for width in buckets.KEPT_FOR}
    for _, created_at, entries in deltas:
        for series, time, slice_name, place, name, cell in read_delta(created_at, entries):
            width, bucket = finest_bucket(time)
            where = (place.origin, place.service, place.environment, place.release)
            parts[width][bucket, series, slice_name, *where, name].append(cell)

    sums: _Cells = {}
    for width, wider in pairwise([*buckets.KEPT_FOR, 0]):
        of_all_services: _Parts = defaultdict(list)
        for key, cells in parts[width].items():
            bucket, series, slice_name, origin, _, environment, _, _ = key
            sums[project_id, width, *key] = cell = total(cells) if cells[1:] else cells[0]
            if wider:
                parts[wider][bucket - bucket % wider, *key[1:]].append(cell)
            if not slice_name and series in SUMMED_OVER_SERVICES:
                of_all_services[bucket, series, ALL_SERVICES, origin, "", environment].append(cell)
        for key, cells in of_all_services.items():
            sums[project_id, width, *key, "", ""] = total(cells)
    return sums


def _changes(tx: Transaction, additions: _Cells) -> dict[str, list[Any]]:
    """By statement, its rows. A cell whose counts have all been taken back is not kept."""
    changes: dict[str, list[Any]] = {_DELETE: [], _UPDATE: []}
    missing = dict(enumerate(additions.items()))
    numbered_keys = [(number, *key) for number, key in enumerate(additions)]
    for number, row_id, stored in bulk.execute(tx, _EXISTING, numbered_keys):
        cell = decode_cell(stored)
        cell.add(missing.pop(number)[1])
        if _is_blank(cell):
            changes[_DELETE].append((row_id,))
        else:
            changes[_UPDATE].append((row_id, encode(cell)))
    changes[_INSERT] = [(*key, encode(c)) for key, c in missing.values() if not _is_blank(c)]
    return changes


def _is_blank(cell: Cell) -> bool:
    return cell.is_empty and not any(cell.bins.values())


def _drop_expired(tx: Transaction, project_id: int) -> None:
    """Fine buckets go once they are old. What they counted lives on in the wider ones."""
    for width in list(buckets.KEPT_FOR)[:-1]:
        expired = select(col(Rollup.id)).where(
            col(Rollup.project_id) == project_id,
            col(Rollup.series).in_(get_args(Series)),
            col(Rollup.width) == width,
            col(Rollup.bucket) < tx.now - buckets.KEPT_FOR[width],
        )
        tx.exec(delete(Rollup).where(col(Rollup.id).in_(expired.limit(_MOST_DROPPED))))
