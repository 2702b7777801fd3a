"""How an event is kept: a small body, and content that can be dropped apart from it."""

from collections.abc import Sequence

import msgspec
import zstandard
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from keelwatch.runs.content import restore_content
from keelwatch.runs.events import Event
from keelwatch.store import encryption

# Less than this would shrink by a few dozen bytes, at the price of a frame.
_WORTH_COMPRESSING = 400

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Event).decode


def id_hash(event: Event) -> int | None:
    if event.id is None or event.id == "":
        return None
    return xxh3_64_intdigest(f"{event.run_id}\0{event.id}".encode()) - 2**63


def pack_body(event: Event) -> bytes:
    """For an event with no content left in it. What its row says is left out."""
    return _encode(replace(event, run_id="-", time=None))


def compress(contents: Sequence[bytes | None]) -> list[bytes | None]:
    """One call for all of them, because each call gives up the GIL."""
    packed = list(contents)
    large = {n: text for n, text in enumerate(contents) if text and len(text) > _WORTH_COMPRESSING}
    if large:
        frames = zstandard.ZstdCompressor(level=1).multi_compress_to_buffer([*large.values()])
        for frame, position in enumerate(large):
            packed[position] = frames[frame].tobytes()
    if keys := encryption.ciphers():
        return [content and encryption.seal(keys[0], content) for content in packed]
    return packed


def unpack(run_id: str, time: float, body: bytes, content: bytes | None = None) -> Event:
    event: Event = _decode(body)
    event.run_id, event.time = run_id, time
    if content:
        content = encryption.unseal(content)
        restore_content(event, zstandard.decompress(content) if _is_zstd(content) else content)
    return event


def unpacked_size(content: bytes | None) -> int:
    content = encryption.unseal(content or b"")
    return zstandard.frame_content_size(content) if _is_zstd(content) else len(content)


def _is_zstd(content: bytes) -> bool:
    return content.startswith(zstandard.FRAME_HEADER)
