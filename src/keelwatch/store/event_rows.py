"""How events are kept: a small body, and compressed content that can be dropped apart from it."""

from collections.abc import Sequence
from typing import get_args

import msgspec
import zstandard
from msgspec.structs import replace
from sqlmodel import col, select
from xxhash import xxh3_64_intdigest

from keelwatch.runs.content import restore_content
from keelwatch.runs.events import Event
from keelwatch.store import bulk
from keelwatch.store.database import Transaction
from keelwatch.store.tables.runs import EventRow

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Event).decode
# The content, and what the row already says.
_LEFT_OUT = {
    kind: {"run_id": "-", "time": None, **dict.fromkeys(kind.content_fields)}
    for kind in get_args(Event)
}

_INSERT = "INSERT INTO events (run_key, id_hash, time, received_at, body, content) VALUES {rows}"
_KNOWN = (
    "SELECT run_key, id_hash FROM (VALUES {rows}) AS v CROSS JOIN events "
    "WHERE run_key = v.column1 AND id_hash = v.column2"
)


def id_hash(event: Event) -> int | None:
    if event.id is None or event.id == "":
        return None
    return xxh3_64_intdigest(str(event.id).encode()) - 2**63


def pack_body(event: Event) -> bytes:
    return _encode(replace(event, **_LEFT_OUT[type(event)]))


def compress(contents: Sequence[bytes | None]) -> list[bytes | None]:
    """One call for all of them, because each call gives up the GIL."""
    present: list[bytes | bytearray | memoryview] = [content for content in contents if content]
    if not present:
        return list(contents)
    frames = zstandard.ZstdCompressor(level=1).multi_compress_to_buffer(present)
    compressed = (frames[index].tobytes() for index in range(len(present)))
    return [next(compressed) if content else None for content in contents]


def unpack(run_id: str, time: float, body: bytes, content: bytes | None = None) -> Event:
    event: Event = _decode(body)
    event.run_id, event.time = run_id, time
    if content:
        restore_content(event, zstandard.decompress(content))
    return event


def already_stored(tx: Transaction, pairs: Sequence[tuple[int, int]]) -> set[tuple[int, int]]:
    """Which of these (run key, id hash) pairs have been seen."""
    return set(bulk.execute(tx, _KNOWN, pairs))


def insert(
    tx: Transaction, rows: Sequence[tuple[int, int | None, float, float, bytes, bytes | None]]
) -> None:
    bulk.execute(tx, _INSERT, rows)


def without_content(tx: Transaction, run_key: int, run_id: str) -> list[Event]:
    """Every stored event of a run."""
    query = select(EventRow.time, EventRow.body).where(col(EventRow.run_key) == run_key)
    return [unpack(run_id, time, body) for time, body in tx.exec(query)]


def unpacked_size(content: bytes | None) -> int:
    return zstandard.frame_content_size(content) if content else 0
