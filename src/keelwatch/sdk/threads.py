"""Runs a function on a thread of its own, which cannot be stopped but can be left behind.

A ThreadPoolExecutor would not do: calls would queue behind a hung one, and so would the exit.
"""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

_IDLE_SECONDS = 60.0

_Inbox = SimpleQueue[tuple[Callable[[], Any], Future[Any]]]
_idle: list[_Inbox] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def in_thread(work: Callable[[], Any]) -> Future[Any]:
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), name="keelwatch-call", daemon=True).start()
    job: Future[Any] = Future()
    inbox.put((partial(copy_context().run, work), job))
    return job


def _serve(inbox: _Inbox) -> None:
    while True:
        try:
            _do(inbox, *inbox.get(timeout=_IDLE_SECONDS))
        except Empty:
            try:
                _idle.remove(inbox)
            except ValueError:
                continue  # A job is on its way.
            return


def _do(inbox: _Inbox, work: Callable[[], Any], job: Future[Any]) -> None:
    try:
        finish = partial(job.set_result, work())
    except BaseException as error:
        finish = partial(job.set_exception, error)
    _idle.append(inbox)  # First, so that the caller's next call finds this thread.
    finish()
