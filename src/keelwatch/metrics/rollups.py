"""Deltas: what one transaction adds to the rollups, until `merger.py` moves it into buckets."""

from collections.abc import Iterator

import msgspec

from keelwatch.metrics.cells import Cell, Place, Series, encode
from keelwatch.metrics.tally import Key, Tally, spread
from keelwatch.store import bulk
from keelwatch.store.database import Transaction

_APPEND = "INSERT INTO rollup_deltas (project_id, created_at, entries) VALUES {rows}"
_decode_entries = msgspec.msgpack.Decoder(list[tuple[Key, Cell]]).decode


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
