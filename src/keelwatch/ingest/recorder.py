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
from keelwatch.ingest import closings
from keelwatch.ingest.batch import Admitted, Batch, Inlet, Preparation, Rejection, prepare
from keelwatch.ingest.ledger import Engine, Ledger
from keelwatch.runs.events import Event, seconds
from keelwatch.runs.state import Run
from keelwatch.store import bulk, event_rows, run_rows
from keelwatch.store.database import CollisionError, Database, Transaction
from keelwatch.store.run_cache import RunCache
from keelwatch.store.run_rows import StoredRun
from keelwatch.store.tables.runs import RunRow

_RUNS_PER_SWEEP = 500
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

    def record(self, batches: Sequence[Batch]) -> list[Receipt]:
        """Apply the batches in this order. Either all of them are stored or none is."""
        for _ in range(_COLLISIONS_ALLOWED):
            with suppress(CollisionError):
                return self._record(batches)
        return self._record(batches)

    def _record(self, batches: Sequence[Batch]) -> list[Receipt]:
        receipts, touched = [], []
        with self._database.write(beside_others=True) as tx:
            for inlet, group in groupby(batches, key=lambda batch: batch.inlet):
                alike = list(group)
                runs = self._open_runs(tx, inlet, alike)
                receipts += self._record_alike(tx, inlet, alike, runs)
                touched.append((inlet.project_id, runs.values()))
        for project_id, saved in touched:
            self._cache.keep(project_id, (stored for stored in saved if stored.key))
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

    def _open_runs(
        self, tx: Transaction, inlet: Inlet, batches: list[Batch]
    ) -> dict[str, StoredRun]:
        run_ids = dict.fromkeys(chain.from_iterable(map(_run_ids, batches)))
        runs = self._cache.take(tx, inlet.project_id, run_ids)
        for run_id in run_ids:
            if run_id not in runs:
                runs[run_id] = StoredRun(run_id, 0, inlet.origin, None, b"", 0, Run())
        return runs

    def _record_alike(
        self, tx: Transaction, inlet: Inlet, batches: list[Batch], runs: dict[str, StoredRun]
    ) -> list[Receipt]:
        ledger = self._ledger(tx, inlet.project_id)
        if any(batch.has_ends_of_traces for batch in batches):
            batches = closings.without_idle_ends(batches, runs)
        fresh = _without_repeats(tx, runs, batches)

        by_run: dict[str, list[Event]] = defaultdict(list)
        for entries in fresh:
            for entry in entries:
                by_run[entry.event.run_id].append(entry.event)
        for run_id, events in by_run.items():
            runs[run_id].run.takes_directives |= inlet.takes_directives
            ledger.add(runs[run_id], events)
        ledger.close()

        now = tx.now
        event_rows.insert(
            tx,
            [
                (runs[e.event.run_id].key, e.id_hash, seconds(e.event), now, e.body, e.content)
                for e in chain.from_iterable(fresh)
            ],
        )
        if ledger.sessions and (ends := closings.resumed(tx, inlet.project_id, ledger.sessions)):
            quiet = Inlet(inlet.project_id, inlet.origin, takes_directives=False)
            closing = [prepare(ends, Preparation(quiet, now))]
            self._record_alike(tx, quiet, closing, self._open_runs(tx, quiet, closing))
        pending = directives.outstanding(tx, runs.values())
        return [
            Receipt(
                accepted=len(entries),
                duplicates=len(batch.events) - len(entries),
                rejected=batch.rejected,
                directives=_directives_for(batch, pending),
            )
            for batch, entries in zip(batches, fresh, strict=True)
        ]


def _run_ids(batch: Batch) -> list[str]:
    return [entry.event.run_id for entry in batch.events]


def _directives_for(batch: Batch, pending: dict[str, list[Instruction]]) -> list[Instruction]:
    mentioned = dict.fromkeys(_run_ids(batch)) if pending else {}
    return [directive for run_id in mentioned for directive in pending.get(run_id, ())]


def _without_repeats(
    tx: Transaction, runs: dict[str, StoredRun], batches: list[Batch]
) -> list[list[Admitted]]:
    """Each batch's events, less those whose id their run has had before."""
    asked = [
        (key, entry.id_hash)
        for batch in batches
        for entry in batch.events
        if entry.id_hash is not None and (key := runs[entry.event.run_id].key)
    ]
    seen: set[tuple[str, int | None]] = set()
    if stored := event_rows.already_stored(tx, asked):
        run_ids = {run.key: run_id for run_id, run in runs.items()}
        seen = {(run_ids[key], id_hash) for key, id_hash in stored}

    fresh: list[list[Admitted]] = []
    for batch in batches:
        fresh.append([])
        for entry in batch.events:
            identity = (entry.event.run_id, entry.id_hash)
            # History must not stir a live run, which could page somebody.
            if batch.inlet.origin == "imported" and runs[identity[0]].origin == "live":
                continue
            if entry.id_hash is None or identity not in seen:
                seen.add(identity)
                fresh[-1].append(entry)
    return fresh
