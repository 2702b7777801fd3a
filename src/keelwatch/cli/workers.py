"""Further server processes on the same socket. Each is a node like any other."""

import logging
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing import get_context, parent_process
from multiprocessing.process import BaseProcess

log = logging.getLogger(__name__)

_RESTART_PAUSE = 1.0


@contextmanager
def beside(count: int, serve: Callable[[], None]) -> Iterator[None]:
    """Keeps `count` processes running `serve`, which must be picklable, until the block ends."""
    stopping = threading.Event()
    workers = [_start(serve) for _ in range(count)]

    def replace_the_dead() -> None:
        while not stopping.wait(_RESTART_PAUSE):
            for number, worker in enumerate(workers):
                if worker.exitcode:
                    log.error(
                        "worker %s ended with %s. Starting another", worker.pid, worker.exitcode
                    )
                    workers[number] = _start(serve)

    keeper = threading.Thread(target=replace_the_dead, name="workers")
    keeper.start()
    try:
        yield
    finally:
        stopping.set()
        keeper.join()
        for worker in workers:
            worker.terminate()
        for worker in workers:
            worker.join()


def _start(serve: Callable[[], None]) -> BaseProcess:
    worker = get_context("spawn").Process(target=_work, args=(serve,))
    worker.start()
    return worker


def _work(serve: Callable[[], None]) -> None:
    def stop_with_parent() -> None:
        if parent := parent_process():
            parent.join()
            os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=stop_with_parent, daemon=True).start()
    serve()
