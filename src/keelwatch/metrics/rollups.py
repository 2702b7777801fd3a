"""Stores rollups. Writers append deltas, and a background duty merges those into buckets."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, TypeAlias, get_args

import msgspec
from sqlalchemy import bindparam, delete, select
from sqlmodel import col

from keelwatch.metrics import buckets
from keelwatch.metrics.cells import Cell, Place, Series, decode_cell, encode
from keelwatch.metrics.tally import Key, Tally, spread
from keelwatch.store import bulk
from keelwatch.store.database import Database, Transaction
from keelwatch.store.tables.rollups import Rollup, RollupDelta

# Bounds how long one merge keeps the writer.
_MOST_ENTRIES_AT_ONCE = 20_000
_MOST_DELTAS_AT_ONCE = 2000

_Cells: TypeAlias = dict[tuple[Any, ...], Cell]
_decode_entries = msgspec.msgpack.Decoder(list[tuple[Key, Cell]]).decode
_KEY = (
    "project_id",
    "series",
    "width",
    "bucket",
    "slice",
    "origin",
    "service",
    "environment",
    "release",
    "name",
)
_MATCH = " AND ".join(f"{name} = v.column{n}" for n, name in enumerate(_KEY, start=2))
_EXISTING = (
    f"SELECT v.column1, id, cell FROM (VALUES {{rows}}) AS v CROSS JOIN rollups WHERE {_MATCH}"
)
_INSERT = f"INSERT INTO rollups ({', '.join(_KEY)}, cell) VALUES {{rows}}"
_UPDATE = "UPDATE rollups SET cell = v.column2 FROM (VALUES {rows}) AS v WHERE id = v.column1"
_TAKE = "DELETE FROM rollup_deltas WHERE id IN ({list}) RETURNING id"
_OLDEST_DELTAS = (
    select(col(RollupDelta.id), col(RollupDelta.created_at), col(RollupDelta.entries))
    .where(col(RollupDelta.project_id) == bindparam("project"))
    .order_by(col(RollupDelta.id))
    .limit(_MOST_DELTAS_AT_ONCE)
)
_APPEND = "INSERT INTO rollup_deltas (project_id, created_at, entries) VALUES {rows}"


def append(tx: Transaction, project_id: int, tally: Tally) -> None:
    if entries := tally.take():
        bulk.execute(tx, _APPEND, [(project_id, tx.now, encode(entries))])


def read_delta(
    created_at: float, entries: bytes
) -> Iterator[tuple[Series, int, str, Place, str, Cell]]:
    decoded = _decode_entries(entries)
    for _, cell in decoded:
        cell.latest = created_at
    return spread(decoded)


def merge_deltas(database: Database, project_id: int) -> bool:
    """Move the oldest deltas into buckets of every width. Returns whether more may be waiting.

    The sums are made before the write begins, so that ingest does not wait for them.
    """
    with database.read() as tx:
        waiting = bulk.fetch(tx, _OLDEST_DELTAS, project=project_id)
        merged, finest = _sum_up(waiting)
        updates, inserts = _added_to_stored(tx, _at_every_width(finest, project_id, tx.now))
    if merged:
        with database.write() as tx:
            if len(bulk.execute(tx, _TAKE, merged)) < len(merged):
                tx.rollback()  # Another node has merged them meanwhile.
                return False
            bulk.execute(tx, _UPDATE, updates)
            bulk.execute(tx, _INSERT, inserts)
            _drop_expired(tx, project_id)
    return len(merged) < len(waiting) or len(merged) == _MOST_DELTAS_AT_ONCE


def _sum_up(deltas: list[list[Any]]) -> tuple[list[tuple[int]], _Cells]:
    """The ids of as many deltas as one merge takes, and their cells."""
    ids = []
    cells: _Cells = defaultdict(Cell)
    for delta_id, created_at, entries in deltas:
        for series, bucket, slice_name, place, name, cell in read_delta(created_at, entries):
            where = (place.origin, place.service, place.environment, place.release)
            cells[series, bucket, slice_name, *where, name].add(cell)
        ids.append((delta_id,))
        if len(cells) >= _MOST_ENTRIES_AT_ONCE:
            break
    return ids, cells


def _at_every_width(cells: _Cells, project_id: int, now: float) -> _Cells:
    additions = {}
    for width in buckets.KEPT_FOR:
        if width != buckets.FINEST:
            finer, cells = cells, defaultdict(Cell)
            for (series, bucket, *rest), cell in finer.items():
                cells[series, bucket - bucket % width, *rest].add(cell)
        for (series, bucket, *rest), cell in cells.items():
            if buckets.is_kept(bucket, width, now):
                additions[project_id, series, width, bucket, *rest] = cell
    return additions


def _added_to_stored(tx: Transaction, additions: _Cells) -> tuple[list[Any], list[Any]]:
    """The rows to update and the rows to insert."""
    missing = dict(enumerate(additions.items()))
    numbered_keys = [(number, *key) for number, key in enumerate(additions)]
    updates = []
    for number, row_id, stored in bulk.execute(tx, _EXISTING, numbered_keys):
        cell = decode_cell(stored)
        cell.add(missing.pop(number)[1])
        updates.append((row_id, encode(cell)))
    return updates, [(*key, encode(cell)) for key, cell in missing.values()]


def _drop_expired(tx: Transaction, project_id: int) -> None:
    """Fine buckets go once they are old. What they counted lives on in the wider ones."""
    for width in list(buckets.KEPT_FOR)[:-1]:
        expired = select(col(Rollup.id)).where(
            col(Rollup.project_id) == project_id,
            col(Rollup.series).in_(get_args(Series)),
            col(Rollup.width) == width,
            col(Rollup.bucket) < tx.now - buckets.KEPT_FOR[width],
        )
        tx.exec(delete(Rollup).where(col(Rollup.id).in_(expired.limit(_MOST_ENTRIES_AT_ONCE))))
