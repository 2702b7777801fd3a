"""The way in for every wire format: read a body, prepare its events, and share a commit."""

import time
from collections import defaultdict
from collections.abc import Callable

from starlette.requests import Request

from keelwatch.ingest.batch import ARRIVAL_STEP, Batch, Decoder, Inlet, Preparation, admit
from keelwatch.ingest.body import Budget
from keelwatch.ingest.committer import Committer
from keelwatch.ingest.ledger import Engine
from keelwatch.ingest.limits import Allowance
from keelwatch.ingest.meter import Meter
from keelwatch.ingest.privacy import Privacy
from keelwatch.ingest.recorder import Receipt, Recorder
from keelwatch.ingest.settings import IntakeSections
from keelwatch.ingest.worker_pool import WorkerPool
from keelwatch.store.database import Clock, StoreUnavailableError

# Larger bodies go to a worker process.
_INLINE_BYTES = 64 * 2**10


class Intake:
    def __init__(
        self,
        recorder: Recorder,
        engine_of: Callable[[int], Engine],
        settings_of: Callable[[int], IntakeSections],
        clock: Clock,
    ) -> None:
        self.budget = Budget()
        self.meter = Meter()
        self.clock = clock
        self._engine_of = engine_of
        self._settings_of = settings_of
        self._next_stamp = 0.0
        self._workers = WorkerPool()
        self._allowances: dict[int, Allowance] = defaultdict(Allowance)
        self._committer = Committer(recorder)

    async def receive(self, request: Request, decode: Decoder, inlet: Inlet) -> Receipt:
        """Returns once the request's events are on disk."""
        began = time.perf_counter()
        try:
            receipt = await self._receive(request, decode, inlet)
        except StoreUnavailableError:
            self.meter.add(inlet.project_id, postponed=1)
            raise
        self.meter.add(
            inlet.project_id,
            requests=1,
            seconds=time.perf_counter() - began,
            accepted=receipt.accepted,
            duplicate=receipt.duplicates,
            rejected=len(receipt.rejected),
        )
        return receipt

    async def warm_up(self) -> None:
        await self._workers.start()

    async def close(self) -> None:
        await self._workers.close()
        await self._committer.close()

    async def _receive(self, request: Request, decode: Decoder, inlet: Inlet) -> Receipt:
        allowance = self._allowances[inlet.project_id]
        allowance.check_rate(self.clock())
        with self.budget.share(inlet.project_id) as share:
            batch = await self._prepare(await self.budget.read(request, share), decode, inlet)
            allowance.charge(batch, self._settings_of(inlet.project_id).limits, self.clock())
            if not batch.size:
                return Receipt(0, 0, batch.rejected, [])
            return await self._committer.commit(batch)

    async def _prepare(self, body: bytes, decode: Decoder, inlet: Inlet) -> Batch:
        now = self.clock()
        # Arrival stamps never step back behind an earlier request's, unless the clock was reset.
        now = self._next_stamp if 0 < self._next_stamp - now < 60 else now
        rulebook = self._engine_of(inlet.project_id).rulebook
        content = self._settings_of(inlet.project_id).content
        how = Preparation(
            inlet,
            now,
            rulebook.tool_policy.reads_arguments,
            rulebook.price_list,
            Privacy(content.store, content.mask),
        )
        if len(body) <= _INLINE_BYTES:
            batch = admit(decode(body), how)
        else:
            batch = await self._workers.prepare(decode, body, how)
        self._next_stamp = now + (batch.size + len(batch.rejected)) * ARRIVAL_STEP
        return batch
