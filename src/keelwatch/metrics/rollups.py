"""Stores rollups. Writers append deltas, and a background duty merges those into buckets."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, get_args

import msgspec
from sqlalchemy import delete, select
from sqlmodel import col

from keelwatch.metrics import buckets
from keelwatch.metrics.cells import Cell, Place, Series, decode_cell, encode
from keelwatch.metrics.tally import Key, Tally, spread
from keelwatch.store import bulk
from keelwatch.store.database import Transaction
from keelwatch.store.tables.rollups import Rollup, RollupDelta

# Bounds how long one merge keeps the writer.
_MOST_ENTRIES_AT_ONCE = 20_000
_MOST_DELTAS_AT_ONCE = 2000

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
_APPEND = "INSERT INTO rollup_deltas (project_id, created_at, entries) VALUES {rows}"


def append(tx: Transaction, project_id: int, tally: Tally) -> None:
    if entries := tally.entries():
        bulk.execute(tx, _APPEND, [(project_id, tx.now, encode(entries))])


def read_delta(
    created_at: float, entries: bytes
) -> Iterator[tuple[Series, int, str, Place, str, Cell]]:
    decoded = _decode_entries(entries)
    for _, cell in decoded:
        cell.latest = created_at
    return spread(decoded)


def merge_deltas(tx: Transaction, project_id: int) -> bool:
    """Move the oldest deltas into buckets of every width. Returns whether more may be waiting."""
    delta = RollupDelta
    query = select(col(delta.id), col(delta.created_at), col(delta.entries)).where(
        col(delta.project_id) == project_id
    )
    waiting = bulk.fetch(tx, query.order_by(col(delta.id)).limit(_MOST_DELTAS_AT_ONCE))

    finest: dict[tuple[Any, ...], Cell] = defaultdict(Cell)
    merged = []
    for delta_id, created_at, entries in waiting:
        for series, bucket, slice_name, place, name, cell in read_delta(created_at, entries):
            finest[series, bucket, slice_name, *place[:4], name].add(cell)
        merged.append((delta_id,))
        if len(finest) >= _MOST_ENTRIES_AT_ONCE:
            break

    bulk.execute(tx, "DELETE FROM rollup_deltas WHERE id IN ({list})", merged)
    level = finest
    for width in buckets.KEPT_FOR:
        level = _widen(level, width)
        additions = {
            (project_id, series, width, bucket, *rest): cell
            for (series, bucket, *rest), cell in level.items()
            if buckets.is_kept(bucket, width, tx.now)
        }
        _add_to_stored(tx, additions)
    return len(merged) < len(waiting) or len(merged) == _MOST_DELTAS_AT_ONCE


def _widen(cells: dict[tuple[Any, ...], Cell], width: int) -> dict[tuple[Any, ...], Cell]:
    if width == buckets.FINEST:
        return cells
    wider: dict[tuple[Any, ...], Cell] = defaultdict(Cell)
    for (series, bucket, *rest), cell in cells.items():
        wider[series, bucket - bucket % width, *rest].add(cell)
    return wider


def _add_to_stored(tx: Transaction, additions: dict[tuple[Any, ...], Cell]) -> None:
    missing = dict(enumerate(additions.items()))
    updates = []
    for position, row_id, stored in bulk.execute(
        tx, _EXISTING, [(n, *key) for n, (key, _) in missing.items()]
    ):
        cell = decode_cell(stored)
        cell.add(missing.pop(position)[1])
        updates.append((row_id, encode(cell)))
    bulk.execute(tx, _UPDATE, updates)
    bulk.execute(tx, _INSERT, [(*key, encode(cell)) for key, cell in missing.values()])


def drop_expired(tx: Transaction, project_id: int) -> None:
    """Fine buckets go once they are old. What they counted lives on in the wider ones."""
    for width in list(buckets.KEPT_FOR)[:-1]:
        expired = select(col(Rollup.id)).where(
            col(Rollup.project_id) == project_id,
            col(Rollup.series).in_(get_args(Series)),
            col(Rollup.width) == width,
            col(Rollup.bucket) < tx.now - buckets.KEPT_FOR[width],
        )
        tx.exec(delete(Rollup).where(col(Rollup.id).in_(expired.limit(_MOST_ENTRIES_AT_ONCE))))
