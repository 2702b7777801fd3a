"""Writes batches, and everything that follows from them, in one transaction."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain, groupby

import msgspec
from sqlmodel import col, select

from keelwatch.incidents import directives
from keelwatch.incidents.directives import Instruction
from keelwatch.incidents.lifecycle import Lifecycle
from keelwatch.ingest import closings, repeats
from keelwatch.ingest.admitted import Admitted
from keelwatch.ingest.batch import Batch, Inlet, Preparation, Rejection, prepare
from keelwatch.ingest.ledger import Engine, Ledger
from keelwatch.store import bulk, event_rows, run_rows
from keelwatch.store.database import CollisionError, Database, Transaction
from keelwatch.store.run_cache import RunCache
from keelwatch.store.run_rows import StoredRun
from keelwatch.store.tables.runs import RunRow

_RUNS_PER_SWEEP = 500
_EVENTS_PER_CHECKPOINT = 4000
# Two nodes collide when both begin the same run. The next try finds it there.
_COLLISIONS_ALLOWED = 8


class Receipt(msgspec.Struct):
    """What became of a batch. Everything that was accepted is on disk."""

    accepted: int
    duplicates: int
    rejected: list[Rejection]
    directives: list[Instruction]


class Recorder:
    def __init__(
        self, database: Database, engine_of: Callable[[int], Engine], lifecycle: Lifecycle
    ) -> None:
        self._database = database
        self._engine_of = engine_of
        self._lifecycle = lifecycle
        self._cache = RunCache()
        self._not_copied = 0

    def record(self, batches: Sequence[Batch]) -> list[Receipt]:
        """Apply the batches in this order. Either all of them are stored or none is."""
        for _ in range(_COLLISIONS_ALLOWED):
            with suppress(CollisionError):
                return self._record(batches)
        return self._record(batches)

    def _record(self, batches: Sequence[Batch]) -> list[Receipt]:
        receipts = []
        try:
            with self._database.write(beside_others=True) as tx:
                for inlet, alike in groupby(batches, key=lambda batch: batch.inlet):
                    receipts += self._record_alike(tx, inlet, list(alike))
        except BaseException:
            self._cache.clear()
            raise
        self._not_copied += sum(batch.size for batch in batches)
        if self._not_copied >= _EVENTS_PER_CHECKPOINT:
            self._not_copied = 0
            self._database.copy_log_soon()
        return receipts

    def sweep(self, resumed_at: float) -> bool:
        """Wake runs whose deadline has passed. Returns whether more of them may be waiting."""
        with self._database.write(beside_others=True) as tx:
            due = select(RunRow.run_id, RunRow.project_id).where(col(RunRow.check_at) <= tx.now)
            rows = bulk.fetch(tx, due.order_by(col(RunRow.check_at)).limit(_RUNS_PER_SWEEP))
            by_project = defaultdict(list)
            for run_id, project_id in rows:
                by_project[project_id].append(run_id)
            for project_id, run_ids in by_project.items():
                ledger = self._ledger(tx, project_id)
                for stored in run_rows.load(tx, project_id, run_ids, to_change=True).values():
                    ledger.wake(stored, resumed_at)
                ledger.close()
        return len(rows) == _RUNS_PER_SWEEP

    def _ledger(self, tx: Transaction, project_id: int) -> Ledger:
        return Ledger(tx, project_id, self._engine_of(project_id), self._lifecycle)

    def _record_alike(self, tx: Transaction, inlet: Inlet, batches: list[Batch]) -> list[Receipt]:
        sent = [batch.events for batch in batches]
        runs = self._open_runs(tx, inlet, sent)
        sent = closings.without_idle_ends(sent, runs, inlet)
        fresh = repeats.not_seen_before(tx, inlet, runs, sent)
        self._store(tx, inlet, runs, list(chain.from_iterable(fresh)))

        # An exporter reads no directives, but those of a run that it has ended are closed.
        asked = [run for run in runs.values() if inlet.takes_directives or run.check_at is None]
        pending = directives.outstanding(tx, asked)
        return [
            Receipt(len(new), len(entries) - len(new), batch.rejected, _meant_for(entries, pending))
            for batch, entries, new in zip(batches, sent, fresh, strict=True)
        ]

    def _open_runs(
        self, tx: Transaction, inlet: Inlet, sent: list[list[Admitted]]
    ) -> dict[str, StoredRun]:
        run_ids = {entry.run_id: None for entries in sent for entry in entries}
        runs = self._cache.open(tx, inlet.project_id, run_ids)
        for run_id in run_ids.keys() - runs.keys():
            runs[run_id] = StoredRun(run_id, inlet.origin)
        return runs

    def _store(
        self, tx: Transaction, inlet: Inlet, runs: dict[str, StoredRun], entries: list[Admitted]
    ) -> None:
        by_run: dict[str, list[Admitted]] = defaultdict(list)
        for entry in entries:
            by_run[entry.run_id].append(entry)
        ledger = self._ledger(tx, inlet.project_id)
        for run_id, own in by_run.items():
            stored = runs[run_id]
            run = stored.run
            run.takes_directives |= inlet.takes_directives
            ledger.add(stored, repeats.counted_once(run, own))
        ledger.close()
        self._cache.keep(inlet.project_id, runs.values())

        now = tx.now
        rows = [(runs[e.run_id].key, e.id_hash, e.time, now, e.body, e.content) for e in entries]
        event_rows.insert(tx, rows)
        if ledger.sessions and (ends := closings.resumed(tx, inlet.project_id, ledger.sessions)):
            quiet = Inlet(inlet.project_id, inlet.origin, takes_directives=False)
            self._record_alike(tx, quiet, [prepare(ends, Preparation(quiet, now))])


def _meant_for(entries: list[Admitted], pending: dict[str, list[Instruction]]) -> list[Instruction]:
    mentioned = {entry.run_id: None for entry in entries} if pending else {}
    return [directive for run_id in mentioned for directive in pending.get(run_id, ())]
