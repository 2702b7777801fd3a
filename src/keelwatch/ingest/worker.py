"""A worker process: it prepares each body that comes on standard input, in order."""

import gc
import os
import pickle
import signal
import struct
import sys
import traceback
from contextlib import suppress
from importlib import import_module
from io import BufferedReader, FileIO
from mmap import PAGESIZE
from pathlib import Path

import msgspec

from keelwatch.api.errors import RequestError, TooLargeError
from keelwatch.ingest.batch import Batch, Decoder, Preparation, prepare

# The sizes of a message's two parts. A request has a pickled decoder and preparation, and a body.
# A reply has a pickled error, or else a batch.
HEADER = struct.Struct("!II")
COMMAND = (sys.executable, "-P", "-m", "keelwatch.ingest.worker")

# A body of nothing but empty objects takes a hundred times its size to decode.
_MOST_MEMORY, _MOST_MEMORY_AT_REST = 2**30, 2**28
_SLOW_TO_IMPORT = ("genai_prices.data", "keelwatch.ingest.native", "keelwatch.ingest.otlp.decoders")

# MessagePack crosses between processes several times faster than a pickle would.
unpack_batch = msgspec.msgpack.Decoder(Batch).decode


def prepare_packed(decode: Decoder, body: bytes, how: Preparation) -> bytes:
    batch = prepare(decode(body), how)
    batch.pack()
    return msgspec.msgpack.encode(batch)


def no_events(_body: bytes) -> tuple[()]:
    return ()


def yield_to_the_server() -> None:
    """The server's one writer limits ingest, so it should never wait for a core."""
    if hasattr(os, "nice"):
        os.nice(10)
    gc.freeze()
    gc.set_threshold(200_000)


def _serve() -> None:
    # It must not read ahead, or starting afresh would lose the next request.
    requests, replies = BufferedReader(FileIO(0), buffer_size=1), sys.stdout.buffer
    while len(header := requests.read(HEADER.size)) == HEADER.size:
        job, body = map(requests.read, HEADER.unpack(header))
        error, batch = _answer(job, body)
        replies.write(HEADER.pack(len(error), len(batch)) + error + batch)
        replies.flush()
        if _is_bloated():
            os.execv(sys.executable, COMMAND)


def _is_bloated() -> bool:
    """The allocator keeps much of what a huge body took, and the next body may need it."""
    if sys.platform != "linux":
        return False
    resident_pages = int(Path("/proc/self/statm").read_bytes().split()[1])
    return resident_pages * PAGESIZE > _MOST_MEMORY_AT_REST


def _answer(job: bytes, body: bytes) -> tuple[bytes, bytes]:
    error: Exception
    try:
        decode, how = pickle.loads(job)
        return b"", prepare_packed(decode, body, how)
    except RequestError as refusal:
        error = refusal
    except MemoryError:
        error = TooLargeError("the body takes too much memory to decode. Send smaller batches")
    except Exception:
        error = RuntimeError(traceback.format_exc())
    return pickle.dumps(error), b""


if __name__ == "__main__":
    # The server finishes its requests before it stops, and then ends this process itself.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.SIG_IGN)
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (_MOST_MEMORY, _MOST_MEMORY))
    for module in _SLOW_TO_IMPORT:
        import_module(module)
    yield_to_the_server()
    with suppress(BrokenPipeError):
        _serve()
