"""Finds the runs that a request means, and deletes them."""

from pydantic import BaseModel, Field

from keelwatch.access import audit
from keelwatch.access.callers import Caller
from keelwatch.api.errors import NotFoundError
from keelwatch.metrics import rollups
from keelwatch.metrics.contribution import decode_contribution
from keelwatch.metrics.tally import Tally
from keelwatch.operations.erasure import evaluations, incidents
from keelwatch.operations.removal import RUNS_AT_ONCE, remove_runs
from keelwatch.store import bulk, run_rows
from keelwatch.store.database import Database, Transaction
from keelwatch.store.labelled_runs import labelled_runs
from keelwatch.store.tables.erasure import RemovedExample
from keelwatch.store.tables.runs import RunRow

_CHILDREN = "SELECT run_id FROM {table} WHERE project_id = ? AND parent_run_id IN ({{list}})"


class Erased(BaseModel):
    runs: int
    copies: int = Field(description="Incidents and evaluations that something was wiped from.")


class Eraser:
    """A run takes its child runs with it. Counts of calls and tokens stay in the rollups."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def erase_run(self, caller: Caller, run_id: str) -> Erased:
        """Retention may have removed the run itself, and left its children or copies."""
        caller.require("administer")
        self._record(caller, "one run")
        erased = self._erase(caller.project_id, [run_id])
        if not erased.runs and not erased.copies:
            raise NotFoundError(f"there is no run {run_id[:256]!r}, and no copy of one")
        return erased

    def erase_label(self, caller: Caller, name: str, value: str) -> Erased:
        caller.require("administer")
        run_ids = list(labelled_runs(self._database, caller.project_id, name, value))
        with self._database.read() as tx:
            run_ids += incidents.removed_examples_labelled(tx, caller.project_id, name, value)
        # The value is what identifies a person, so the audit log does not get it.
        self._record(caller, f"label {name}", runs=len(run_ids))
        return self._erase(caller.project_id, run_ids, label=(name, value))

    def _record(self, caller: Caller, target: str, **detail: int) -> None:
        with self._database.write() as tx:
            audit.record(tx, caller.project_id, caller.name, "runs.erase", target, **detail)

    def _erase(
        self, project_id: int, run_ids: list[str], label: tuple[str, str] | None = None
    ) -> Erased:
        """Copies and children go first, so that asking again after a failure finds the rest."""
        waiting = self._with_descendants(project_id, run_ids)
        evaluation_ids = evaluations.wipe_runs(self._database, project_id, set(waiting))
        incident_ids = incidents.wipe_label(self._database, project_id, *label) if label else set()
        erased = 0
        while waiting:
            batch = waiting[-RUNS_AT_ONCE:]
            del waiting[-RUNS_AT_ONCE:]
            with self._database.write(beside_others=True) as tx:
                runs = run_rows.load(tx, project_id, batch, to_change=True)
                incident_ids |= incidents.wipe_runs(tx, project_id, batch, runs)
                _uncount_and_remove(tx, project_id, list(runs.values()))
            erased += len(runs)
        self._database.empty_log()
        return Erased(runs=erased, copies=len(evaluation_ids) + len(incident_ids))

    def _with_descendants(self, project_id: int, run_ids: list[str]) -> list[str]:
        found = dict.fromkeys(run_ids)
        with self._database.read() as tx:
            while parents := [(run_id,) for run_id in run_ids]:
                run_ids = [
                    child
                    for table in (RunRow.__tablename__, RemovedExample.__tablename__)
                    for (child,) in bulk.execute(
                        tx, _CHILDREN.format(table=table), parents, before=(project_id,)
                    )
                    if child not in found
                ]
                found |= dict.fromkeys(run_ids)
        return list(found)


def _uncount_and_remove(tx: Transaction, project_id: int, runs: list[run_rows.StoredRun]) -> None:
    tally = Tally()
    for stored in runs:
        tally.count_run(decode_contribution(stored.counted), -1)
    rollups.append(tx, project_id, tally)
    remove_runs(tx, [stored.key for stored in runs])
