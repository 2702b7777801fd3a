"""Prepares large bodies in other processes, beside the writer instead of under its GIL.

The standard pools pickle each body, and wake this process for every 64 KiB of it.
"""

import asyncio
import os
import pickle
import socket
from asyncio.subprocess import Process
from collections import deque
from contextlib import suppress
from operator import attrgetter

from keelwatch.ingest.batch import Batch, Decoder, Inlet, Preparation
from keelwatch.ingest.worker import COMMAND, HEADER, no_events, unpack_batch
from keelwatch.store.database import StoreUnavailableError

_MOST_WORKERS = min(4, max(2, (os.cpu_count() or 1) - 1))
# A worker gets through this many bytes in less time than it takes to start another.
_TOLERABLE_BACKLOG = 4 * 2**20
# With room for a whole body or batch, a worker does not wait for the server to get the GIL.
_BUFFER = 2**20


class WorkerPool:
    """Used on the event loop only."""

    def __init__(self) -> None:
        self._workers: list[_Worker] = []
        self._choosing = asyncio.Lock()

    async def start(self) -> None:
        """Returns once a worker answers, so that a server that is ready can take its full load."""
        # One that fails here fails again for a request, which is then told why.
        with suppress(StoreUnavailableError):
            await self.prepare(no_events, b"", Preparation(Inlet(0), now=0.0))

    async def prepare(self, decode: Decoder, body: bytes, how: Preparation) -> Batch:
        worker = await self._least_busy()
        error, batch = await worker.ask(pickle.dumps((decode, how)), body)
        if error:
            raise pickle.loads(error)
        return unpack_batch(batch)

    async def close(self) -> None:
        for worker in self._workers:
            await worker.close()

    async def _least_busy(self) -> "_Worker":
        async with self._choosing:
            self._workers = workers = [worker for worker in self._workers if worker.is_alive]
            are_behind = all(worker.backlog > _TOLERABLE_BACKLOG for worker in workers)
            if are_behind and len(workers) < _MOST_WORKERS:
                workers.append(await _Worker.start())
            return min(workers, key=attrgetter("backlog"))


class _Worker:
    """Requests are sent at once, so that the process finds its next body waiting."""

    def __init__(
        self, process: Process, replies: asyncio.StreamReader, requests: asyncio.StreamWriter
    ) -> None:
        self._process, self._replies, self._requests = process, replies, requests
        self._waiting: deque[tuple[int, asyncio.Future[tuple[bytes, bytes]]]] = deque()
        self._listening = asyncio.create_task(self._listen())

    @classmethod
    async def start(cls) -> "_Worker":
        ours, theirs = socket.socketpair()
        with theirs:
            for end in (ours, theirs):
                end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER)
            pipe = theirs.fileno()
            process = await asyncio.create_subprocess_exec(*COMMAND, stdin=pipe, stdout=pipe)
        return cls(process, *await asyncio.open_connection(sock=ours, limit=_BUFFER))

    @property
    def is_alive(self) -> bool:
        return not (self._listening.done() or self._requests.is_closing())

    @property
    def backlog(self) -> int:
        return sum(size for size, _ in self._waiting)

    def ask(self, job: bytes, body: bytes) -> asyncio.Future[tuple[bytes, bytes]]:
        reply = asyncio.get_running_loop().create_future()
        self._waiting.append((len(body), reply))
        self._requests.writelines([HEADER.pack(len(job), len(body)), job, body])
        return reply

    async def close(self) -> None:
        with suppress(ProcessLookupError):
            self._process.kill()
        await self._listening
        await self._process.wait()

    async def _listen(self) -> None:
        read = self._replies.readexactly
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                error_size, batch_size = HEADER.unpack(await read(HEADER.size))
                parts = await read(error_size), await read(batch_size)
                _, reply = self._waiting.popleft()
                if not reply.cancelled():
                    reply.set_result(parts)
        self._requests.close()
        for _, reply in self._waiting:
            if not reply.cancelled():
                reply.set_exception(StoreUnavailableError("a worker process stopped"))
