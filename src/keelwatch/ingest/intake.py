"""The way in for every wire format: read a body, prepare its events, and share a commit."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeAlias

from starlette.requests import Request

from keelwatch.ingest.batch import ArrivalClock, Batch, Inlet, InvalidEventError, prepare
from keelwatch.ingest.body import Budget
from keelwatch.ingest.recorder import Receipt, Recorder
from keelwatch.runs.events import Event
from keelwatch.store.database import Clock, StoreUnavailableError

Decoder: TypeAlias = Callable[[bytes], Iterable[Event | InvalidEventError]]

# A smaller body takes less time to prepare than to hand to a thread.
_INLINE_BYTES = 32 * 2**10
# A commit is closed once it has this many, which bounds how long a page waits behind it.
_EVENTS_PER_COMMIT = 2000


class Intake:
    def __init__(self, recorder: Recorder, clock: Clock) -> None:
        self.budget = Budget()
        self._recorder = recorder
        self._arrivals = ArrivalClock(clock)
        self._preparers = ThreadPoolExecutor(2, "prepare")
        self._writer = ThreadPoolExecutor(1, "write")
        self._waiting: deque[tuple[Batch, asyncio.Future[Receipt]]] = deque()
        self._draining: asyncio.Task[None] | None = None

    async def receive(self, request: Request, decode: Decoder, inlet: Inlet) -> Receipt:
        """Returns once the request's events are on disk."""
        loop = asyncio.get_running_loop()
        with self.budget.share() as share:
            body = await self.budget.read(request, share)
            if len(body) <= _INLINE_BYTES:
                batch = self._prepare(body, decode, inlet)
            else:
                batch = await loop.run_in_executor(
                    self._preparers, self._prepare, body, decode, inlet
                )
            del body
            if not batch.events:
                return Receipt(0, 0, batch.rejected, [])

            receipt: asyncio.Future[Receipt] = loop.create_future()
            self._waiting.append((batch, receipt))
            if self._draining is None or self._draining.done():
                self._draining = loop.create_task(self._drain())
            return await receipt

    async def close(self) -> None:
        if self._draining:
            await self._draining
        self._preparers.shutdown()
        self._writer.shutdown()

    def _prepare(self, body: bytes, decode: Decoder, inlet: Inlet) -> Batch:
        return prepare(decode(body), inlet, self._arrivals)

    async def _drain(self) -> None:
        """Whatever arrives during one commit shares the next, so nobody waits on a timer."""
        loop = asyncio.get_running_loop()
        while self._waiting:
            group, size = [], 0
            while self._waiting and size < _EVENTS_PER_COMMIT:
                group.append(self._waiting.popleft())
                size += len(group[-1][0].events)
            outcomes = await loop.run_in_executor(self._writer, self._commit, [b for b, _ in group])
            for (_, receipt), outcome in zip(group, outcomes, strict=True):
                if receipt.cancelled():
                    continue
                if isinstance(outcome, Exception):
                    receipt.set_exception(outcome)
                else:
                    receipt.set_result(outcome)

    def _commit(self, batches: Sequence[Batch]) -> Sequence[Receipt | Exception]:
        try:
            return self._recorder.record(batches)
        except Exception as error:
            if len(batches) == 1 or isinstance(error, StoreUnavailableError):
                return [error] * len(batches)
        # A fault that one batch sets off must not fail those that shared its commit.
        return [self._commit([batch])[0] for batch in batches]
