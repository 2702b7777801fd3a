"""How an event is kept: a small body, and compressed content that can be dropped apart from it."""

from collections.abc import Sequence

import msgspec
import zstandard
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from keelwatch.runs.content import restore_content
from keelwatch.runs.events import Event
from keelwatch.store import encryption

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Event).decode


def id_hash(event: Event) -> int | None:
    if event.id is None or event.id == "":
        return None
    return xxh3_64_intdigest(str(event.id).encode()) - 2**63


def pack_body(event: Event) -> bytes:
    """For an event with no content left in it. What its row says is left out."""
    return _encode(replace(event, run_id="-", time=None))


def compress(contents: Sequence[bytes | None]) -> list[bytes | None]:
    """One call for all of them, because each call gives up the GIL."""
    present: list[bytes | bytearray | memoryview] = [content for content in contents if content]
    if not present:
        return list(contents)
    frames = zstandard.ZstdCompressor(level=1).multi_compress_to_buffer(present)
    compressed = (frames[index].tobytes() for index in range(len(present)))
    if keys := encryption.ciphers():
        compressed = (encryption.seal(keys[0], frame) for frame in compressed)
    return [next(compressed) if content else None for content in contents]


def unpack(run_id: str, time: float, body: bytes, content: bytes | None = None) -> Event:
    event: Event = _decode(body)
    event.run_id, event.time = run_id, time
    if content:
        restore_content(event, zstandard.decompress(encryption.unseal(content)))
    return event


def unpacked_size(content: bytes | None) -> int:
    return zstandard.frame_content_size(encryption.unseal(content)) if content else 0
