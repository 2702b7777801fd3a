"""Lets one coroutine serve sync and async callers: only its `Mode` of waiting differs.

Under `BLOCKING` nothing ever suspends, so `run_sync` can run the coroutine with no event loop.
"""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from keelwatch.sdk.threads import in_thread

Result = TypeVar("Result")


class OutOfTimeError(TimeoutError):
    """`job` is the work, if it is on a thread and so goes on."""

    def __init__(self, job: Future[Any] | None = None) -> None:
        super().__init__("no answer in time")
        self.job = job


class Mode:
    """Blocks the calling thread."""

    # False for a plain method called on an event loop, which must not hold the loop up.
    may_wait = True

    async def sleep(self, seconds: float) -> None:
        await self.wait(Future(), seconds)

    async def wait(self, job: Future[Any], timeout: float | None) -> None:
        """Until the job is done or the time is up."""
        with suppress(TimeoutError):
            job.exception(timeout)

    async def call(self, work: Callable[[], Any], timeout: float | None = None) -> Any:
        """The result of a tool, which is sync or async as the mode is."""
        return work() if timeout is None else await self._call_in_thread(work, timeout)

    async def call_back(self, work: Callable[[], Any], timeout: float | None = None) -> Any:
        """The result of a callback, which may be sync or async in either mode."""
        result = await self.call(work, timeout)
        if inspect.isawaitable(result):
            return await self._call_in_thread(lambda: asyncio.run(_awaited(result)), timeout)
        return result

    async def _call_in_thread(self, work: Callable[[], Any], timeout: float | None) -> Any:
        await self.wait(job := in_thread(work), timeout)
        if not job.done():
            raise OutOfTimeError(job)
        return job.result()


class _NonBlocking(Mode):
    may_wait = False


class _Awaiting(Mode):
    async def wait(self, job: Future[Any], timeout: float | None) -> None:
        loop, is_over = asyncio.get_running_loop(), asyncio.Event()
        job.add_done_callback(lambda _: call_soon(loop, is_over.set))
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await is_over.wait()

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
            # Not asyncio.to_thread: its few threads would spend a busy agent's time in a queue.
            is_inline = timeout is None or is_async(work)
            result = work() if is_inline else await self._call_in_thread(work, None)
            return await result if inspect.isawaitable(result) else result

        return await self.call(answer, timeout)


BLOCKING, AWAITING, _NON_BLOCKING = Mode(), _Awaiting(), _NonBlocking()


async def _awaited(pending: Awaitable[Result]) -> Result:
    return await pending


def call_soon(loop: asyncio.AbstractEventLoop, callback: Callable[[], object]) -> None:
    """From any thread."""
    with suppress(RuntimeError):  # The loop has closed.
        loop.call_soon_threadsafe(callback)


def mode_of_caller() -> Mode:
    """For a plain method that sync and async code call alike."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return BLOCKING
    return _NON_BLOCKING


def run_sync(coroutine: Coroutine[Any, Any, Result]) -> Result:
    try:
        coroutine.send(None)
    except StopIteration as done:
        result: Result = done.value
        return result
    except RuntimeError as error:
        # Python will not let a tool's own StopIteration pass through a coroutine.
        if isinstance(error.__cause__, StopIteration) and str(error).startswith("coroutine raised"):
            raise error.__cause__ from None
        raise
    raise AssertionError("a blocking mode never suspends")


def in_mode(mode: Mode, work: Callable[[], Coroutine[Any, Any, Any]]) -> Callable[[], Any]:
    """The coroutine function as `mode.call` takes it."""
    return work if mode is AWAITING else lambda: run_sync(work())


def is_async(function: object) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
        type(function).__call__
    )
