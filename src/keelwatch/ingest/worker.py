"""What runs in a worker process."""

import gc
import os
from functools import cache

from keelwatch.ingest.batch import Decoder, Preparation, prepare_packed


@cache
def yield_to_the_server() -> None:
    """The server's one writer limits ingest, so it should never wait for a core."""
    if hasattr(os, "nice"):
        os.nice(10)
    gc.freeze()
    gc.set_threshold(200_000)


def prepare_in_worker(decode: Decoder, body: bytes, how: Preparation) -> bytes:
    yield_to_the_server()
    return prepare_packed(decode, body, how)
