"""Deletes runs on request, for privacy."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from pydantic import BaseModel
from sqlalchemy import select
from sqlmodel import col

from keelwatch.access import audit
from keelwatch.access.callers import Caller
from keelwatch.api.errors import NotFoundError
from keelwatch.metrics import rollups
from keelwatch.metrics.contribution import decode_contribution
from keelwatch.metrics.tally import Tally
from keelwatch.operations.removal import remove_runs
from keelwatch.store import bulk, run_rows
from keelwatch.store.database import Database, Transaction
from keelwatch.store.run_rows import StoredRun
from keelwatch.store.tables.runs import RunRow

# Wipes what was copied from these runs to somewhere else. Called before they are removed.
Forget: TypeAlias = Callable[[Transaction, int, Sequence[StoredRun]], None]

_SCAN_AT_ONCE = 2000
_ERASE_AT_ONCE = 100


class Erased(BaseModel):
    runs: int


class Eraser:
    """A run takes its child runs with it. Counts of calls and tokens stay in the rollups."""

    def __init__(self, database: Database, forget: Sequence[Forget]) -> None:
        self._database = database
        self._forget = forget

    def erase_run(self, caller: Caller, run_id: str) -> Erased:
        caller.require("administer")
        with self._database.read() as tx:
            if not run_rows.load(tx, caller.project_id, [run_id]):
                raise NotFoundError(f"there is no run {run_id[:256]!r}")
        return self._erase(caller, [run_id], "one run")

    def erase_label(self, caller: Caller, name: str, value: str) -> Erased:
        caller.require("administer")
        # The value is what identifies a person, so the audit log does not get it.
        return self._erase(
            caller, list(self._labelled(caller.project_id, name, value)), f"label {name}"
        )

    def _labelled(self, project_id: int, name: str, value: str) -> Iterator[str]:
        key, after, needle = col(RunRow.key), 0, value.encode()
        query = select(key, col(RunRow.project_id), col(RunRow.run_id), col(RunRow.state)).order_by(
            key
        )
        while True:
            with self._database.read() as tx:
                rows = bulk.fetch(tx, query.where(key > after).limit(_SCAN_AT_ONCE))
            if not rows:
                return
            after = rows[-1][0]
            for _, owner, run_id, state in rows:
                if (
                    owner == project_id
                    and needle in state
                    and run_rows.decode_state(state).labels.get(name) == value
                ):
                    yield run_id

    def _erase(self, caller: Caller, run_ids: list[str], target: str) -> Erased:
        waiting = self._with_descendants(caller.project_id, run_ids)
        with self._database.write() as tx:
            audit.record(
                tx, caller.project_id, caller.name, "runs.erase", target, runs=len(waiting)
            )
        erased = 0
        # Children first, so that asking again after a failure still finds them all.
        while waiting:
            batch, waiting = waiting[-_ERASE_AT_ONCE:], waiting[:-_ERASE_AT_ONCE]
            with self._database.write(beside_others=True) as tx:
                erased += self._erase_batch(tx, caller.project_id, batch)
        self._database.empty_log()
        return Erased(runs=erased)

    def _with_descendants(self, project_id: int, run_ids: list[str]) -> list[str]:
        children = "SELECT run_id FROM runs WHERE project_id = ? AND parent_run_id IN ({list})"
        found = dict.fromkeys(run_ids)
        with self._database.read() as tx:
            while run_ids:
                rows = bulk.execute(
                    tx, children, [(run_id,) for run_id in run_ids], before=(project_id,)
                )
                run_ids = [run_id for (run_id,) in rows if run_id not in found]
                found |= dict.fromkeys(run_ids)
        return list(found)

    def _erase_batch(self, tx: Transaction, project_id: int, run_ids: list[str]) -> int:
        runs = list(run_rows.load(tx, project_id, run_ids, to_change=True).values())
        tally = Tally()
        for stored in runs:
            tally.count_run(decode_contribution(stored.counted), -1)
        rollups.append(tx, project_id, tally)
        for forget in self._forget:
            forget(tx, project_id, runs)
        remove_runs(tx, [stored.key for stored in runs])
        return len(runs)
