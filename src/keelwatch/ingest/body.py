"""Reads request bodies in bounded memory."""

import asyncio
import gzip
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO

from starlette.requests import ClientDisconnect, Request

from keelwatch.api.errors import TooLargeError, UndecodableError, UnsupportedError
from keelwatch.store.database import StoreUnavailableError

MAX_BODY_BYTES = 32 * 2**20
# Bodies being read or waiting to be stored, unpacked. Past this, senders are told to come back.
MAX_BYTES_IN_FLIGHT = 128 * 2**20
MAX_BYTES_OF_ONE_PROJECT = 80 * 2**20
_READ_TIMEOUT = 120.0
_GZIP_MAGIC = b"\x1f\x8b"
# What a request takes besides its body.
_OVERHEAD = 8 * 2**10


class Share:
    """One request's part of the memory budget."""

    def __init__(self, held: dict[int, int], project_id: int) -> None:
        self._held = held
        self._project_id = project_id
        self.size = 0

    def grow_to(self, body_size: int) -> None:
        extra = body_size + _OVERHEAD - self.size
        own, in_all = self._held[self._project_id], sum(self._held.values())
        if own + extra > MAX_BYTES_OF_ONE_PROJECT or in_all + extra > MAX_BYTES_IN_FLIGHT:
            raise StoreUnavailableError("too many events are waiting to be stored")
        self._held[self._project_id] += extra
        self.size += extra


class Budget:
    """Used on the event loop only, so it needs no lock."""

    def __init__(self) -> None:
        self._held: dict[int, int] = defaultdict(int)  # By project.
        # One at a time, because a body's unpacked size is only known once it is unpacked.
        self._unpacking = asyncio.Lock()

    @contextmanager
    def share(self, project_id: int) -> Iterator[Share]:
        share = Share(self._held, project_id)
        try:
            yield share
        finally:
            self._held[project_id] -= share.size

    async def read(self, request: Request, share: Share) -> bytes:
        """The request's body, unpacked."""
        encoding = request.headers.get("content-encoding", "").strip().lower()
        if encoding not in ("", "identity", "gzip", "x-gzip"):
            raise UnsupportedError(
                f"Content-Encoding {encoding[:40]!r} is not supported. Use gzip or none"
            )
        body = await _receive(request, share)
        if body and (encoding.endswith("gzip") or body.startswith(_GZIP_MAGIC)):
            async with self._unpacking:
                body = await asyncio.to_thread(_gunzip, body)
                share.grow_to(len(body))
        return body


async def _receive(request: Request, share: Share) -> bytes:
    _check_size(int(request.headers.get("content-length", 0)))
    chunks, size = [], 0
    try:
        async with asyncio.timeout(_READ_TIMEOUT):
            async for chunk in request.stream():
                size += len(chunk)
                _check_size(size)
                share.grow_to(size)
                chunks.append(chunk)
    except (TimeoutError, ClientDisconnect):
        raise StoreUnavailableError("the body did not arrive in full") from None
    return b"".join(chunks)


def _gunzip(packed: bytes) -> bytes:
    try:
        body = gzip.GzipFile(fileobj=BytesIO(packed)).read(MAX_BODY_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise UndecodableError(f"the body is not valid gzip: {error}") from None
    _check_size(len(body))
    return body


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise TooLargeError(
            f"a body may be {MAX_BODY_BYTES >> 20} MiB, unpacked. Send smaller batches"
        )
