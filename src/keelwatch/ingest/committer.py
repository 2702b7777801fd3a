"""Lets requests share a commit, and projects take turns at the store."""

import asyncio
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from keelwatch.ingest.batch import Batch, seal
from keelwatch.ingest.recorder import Receipt, Recorder
from keelwatch.store.database import StoreUnavailableError

# A commit is closed once it has this many, which bounds how long a page waits behind it.
_EVENTS_PER_COMMIT = 1000

_Waiting = tuple[Batch, "asyncio.Future[Receipt]"]


class Committer:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._writer = ThreadPoolExecutor(1, "write")
        # By project, the one whose turn is next first.
        self._queues: dict[int, deque[_Waiting]] = {}
        self._draining: asyncio.Task[None] | None = None

    def commit(self, batch: Batch) -> "asyncio.Future[Receipt]":
        loop = asyncio.get_running_loop()
        receipt: asyncio.Future[Receipt] = loop.create_future()
        self._queues.setdefault(batch.inlet.project_id, deque()).append((batch, receipt))
        if self._draining is None or self._draining.done():
            self._draining = loop.create_task(self._drain())
        return receipt

    async def close(self) -> None:
        if self._draining:
            await self._draining
        self._writer.shutdown()

    async def _drain(self) -> None:
        """Whatever arrives during one commit shares the next, so nobody waits on a timer."""
        loop = asyncio.get_running_loop()
        while self._queues:
            group = self._next_group()
            outcomes = await loop.run_in_executor(
                self._writer, self._write_and_free, [b for b, _ in group]
            )
            for (_, receipt), outcome in zip(group, outcomes, strict=True):
                if receipt.cancelled():
                    continue
                if isinstance(outcome, Exception):
                    receipt.set_exception(outcome)
                else:
                    receipt.set_result(outcome)

    def _next_group(self) -> list[_Waiting]:
        group, size = [], 0
        while self._queues and size < _EVENTS_PER_COMMIT:
            project_id = next(iter(self._queues))
            queue = self._queues.pop(project_id)
            group.append(queue.popleft())
            size += group[-1][0].size
            if queue:
                self._queues[project_id] = queue
        # The recorder takes neighbours of one project together.
        return sorted(group, key=lambda waiting: waiting[0].inlet.project_id)

    def _write_and_free(self, batches: Sequence[Batch]) -> Sequence[Receipt | Exception]:
        """Events are made, used and freed by one thread, so they stay in one core's cache."""
        outcomes = self._write(batches)
        for batch in batches:
            batch.events.clear()
        return outcomes

    def _write(self, batches: Sequence[Batch]) -> Sequence[Receipt | Exception]:
        try:
            for batch in batches:
                batch.unpack()
            seal(batches)
            return self._recorder.record(batches)
        except Exception as error:
            if len(batches) == 1 or isinstance(error, StoreUnavailableError):
                return [error] * len(batches)
        # A fault that one batch sets off must not fail those that shared its commit.
        return [self._write([batch])[0] for batch in batches]
