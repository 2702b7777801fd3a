"""Lets one coroutine serve sync and async callers: only how it waits differs.

Under `BLOCKING` nothing ever suspends, so `finish` can run the coroutine with no event loop.
"""

import asyncio
import inspect
import os
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import copy_context
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

Result = TypeVar("Result")

_IDLE_WORKER_SECONDS = 60.0


class Job:
    """A function on a thread of its own, which cannot be stopped but can be left behind."""

    def __init__(self, work: Callable[[], Any]) -> None:
        self.is_done = False
        self.result: Any = None
        self._error: BaseException | None = None
        self._work, self._context = work, copy_context()
        self._running = threading.Lock()
        self._running.acquire()
        try:
            inbox = _idle_workers.pop()
        except IndexError:
            inbox = SimpleQueue()
            threading.Thread(
                target=_serve, args=(inbox,), name="keelwatch-call", daemon=True
            ).start()
        inbox.put(self)

    def perform(self, before_done: Callable[[], None]) -> None:
        try:
            self.result = self._context.run(self._work)
        except BaseException as error:
            self._error = error
        before_done()
        self.is_done = True
        self._running.release()

    def wait(self, timeout: float | None) -> Any:
        if not self._running.acquire(timeout=-1 if timeout is None else timeout):
            raise OutOfTimeError(self)
        if self._error:
            raise self._error
        return self.result


_idle_workers: list[SimpleQueue[Job]] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle_workers.clear)


def _serve(inbox: SimpleQueue[Job]) -> None:
    while True:
        try:
            inbox.get(timeout=_IDLE_WORKER_SECONDS).perform(lambda: _idle_workers.append(inbox))
        except Empty:
            try:
                _idle_workers.remove(inbox)
            except ValueError:
                continue  # A job is on its way.
            return


class OutOfTimeError(TimeoutError):
    def __init__(self, job: Job | None = None) -> None:
        super().__init__("no answer in time")
        self.job = job


class Mode:
    """Blocks the calling thread."""

    # False for a plain method called on an event loop, which must not hold the loop up.
    may_wait = True

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def call(self, work: Callable[[], Any], timeout: float | None = None) -> Any:
        """The result of a sync tool."""
        return work() if timeout is None else Job(work).wait(timeout)

    async def call_back(self, work: Callable[[], Any], timeout: float | None = None) -> Any:
        """The result of a callback, which may be sync or async."""
        result = await self.call(work, timeout)
        if inspect.isawaitable(result):
            return Job(lambda: asyncio.run(_awaited(result))).wait(timeout)
        return result


class _NonBlocking(Mode):
    may_wait = False


class _Awaiting(Mode):
    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def call(self, work: Callable[[], Any], timeout: float | None = None) -> Any:
        if timeout is None:
            return await work()
        try:
            async with asyncio.timeout(timeout) as limit:
                return await work()
        except TimeoutError:
            if limit.expired():
                raise OutOfTimeError from None
            raise

    async def call_back(self, work: Callable[[], Any], timeout: float | None = None) -> Any:
        async def answer() -> Any:
            result = work() if timeout is None else await asyncio.to_thread(work)
            return await result if inspect.isawaitable(result) else result

        return await self.call(answer, timeout)


BLOCKING, AWAITING, _NON_BLOCKING = Mode(), _Awaiting(), _NonBlocking()


async def _awaited(pending: Awaitable[Result]) -> Result:
    return await pending


def mode_of_caller() -> Mode:
    """The mode for a method that sync and async code call alike."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return BLOCKING
    return _NON_BLOCKING


def run_sync(steps: Coroutine[Any, Any, Result]) -> Result:
    try:
        steps.send(None)
    except StopIteration as done:
        result: Result = done.value
        return result
    except RuntimeError as error:
        # Python will not let a tool's own StopIteration pass through a coroutine.
        if isinstance(error.__cause__, StopIteration) and str(error).startswith("coroutine raised"):
            raise error.__cause__ from None
        raise
    raise AssertionError("a blocking mode never suspends")


def is_async(function: object) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
        type(function).__call__
    )
