"""The way in for every wire format: read a body, prepare its events, and share a commit."""

import asyncio
import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from anyio import BrokenWorkerProcess, CapacityLimiter, to_process
from starlette.requests import Request

from keelwatch.ingest.batch import (
    ARRIVAL_STEP,
    Batch,
    Decoder,
    Inlet,
    Preparation,
    prepare,
    prepare_packed,
    unpack_batch,
)
from keelwatch.ingest.body import Budget
from keelwatch.ingest.ledger import Engine
from keelwatch.ingest.recorder import Receipt, Recorder
from keelwatch.store.database import Clock, StoreUnavailableError

# Larger bodies are prepared in worker processes, beside the writer instead of under its GIL.
_INLINE_BYTES = 64 * 2**10
_WORKERS = min(4, max(2, (os.cpu_count() or 1) - 1))
# A commit is closed once it has this many, which bounds how long a page waits behind it.
_EVENTS_PER_COMMIT = 1000


class Intake:
    def __init__(
        self, recorder: Recorder, engine_of: Callable[[int], Engine], clock: Clock
    ) -> None:
        self.budget = Budget()
        self._recorder = recorder
        self._engine_of = engine_of
        self._clock = clock
        self._next_stamp = 0.0
        self._workers = CapacityLimiter(_WORKERS)
        self._writer = ThreadPoolExecutor(1, "write")
        self._waiting: deque[tuple[Batch, asyncio.Future[Receipt]]] = deque()
        self._draining: asyncio.Task[None] | None = None

    async def receive(self, request: Request, decode: Decoder, inlet: Inlet) -> Receipt:
        """Returns once the request's events are on disk."""
        loop = asyncio.get_running_loop()
        with self.budget.share() as share:
            batch = await self._prepare(await self.budget.read(request, share), decode, inlet)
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
        self._writer.shutdown()

    async def _prepare(self, body: bytes, decode: Decoder, inlet: Inlet) -> Batch:
        now = self._clock()
        # Arrival stamps never step back behind an earlier request's, unless the clock was reset.
        now = self._next_stamp if 0 < self._next_stamp - now < 60 else now
        rulebook = self._engine_of(inlet.project_id).rulebook
        how = Preparation(inlet, now, rulebook.tool_policy.reads_arguments, rulebook.price_list)
        if len(body) <= _INLINE_BYTES:
            batch = prepare(decode(body), how)
        else:
            try:
                packed = await to_process.run_sync(
                    prepare_packed, decode, body, how, limiter=self._workers
                )
            except BrokenWorkerProcess as error:
                raise StoreUnavailableError("a worker process stopped") from error
            batch = unpack_batch(packed)
        self._next_stamp = now + (len(batch.events) + len(batch.rejected)) * ARRIVAL_STEP
        return batch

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
