"""Keeps live runs decoded between transactions. The store stays the truth."""

from collections import OrderedDict
from collections.abc import Collection, Iterable

from keelwatch.store import bulk, run_rows
from keelwatch.store.database import Transaction
from keelwatch.store.run_rows import StoredRun

MOST_RUNS = 5000

_STALE = (
    "SELECT v.column1 FROM (VALUES {rows}) AS v LEFT JOIN runs ON key = v.column1 "
    "WHERE version IS NULL OR version <> v.column2"
)


class RunCache:
    """A run is taken out while a transaction changes it, so a rollback cannot spoil it."""

    def __init__(self) -> None:
        self._runs: OrderedDict[tuple[int, str], StoredRun] = OrderedDict()

    def take(
        self, tx: Transaction, project_id: int, run_ids: Collection[str]
    ) -> dict[str, StoredRun]:
        """Those of the runs that exist, locked, and as they are in the store now."""
        run_rows.lock(tx, project_id, run_ids)
        found: dict[str, StoredRun] = {}
        missing = []
        for run_id in run_ids:
            if stored := self._runs.pop((project_id, run_id), None):
                found[run_id] = stored
            else:
                missing.append(run_id)

        versions = [(stored.key, stored.version) for stored in found.values()]
        if stale := {key for (key,) in bulk.execute(tx, _STALE, versions)}:
            missing += [run_id for run_id, stored in found.items() if stored.key in stale]
            found = {run_id: stored for run_id, stored in found.items() if stored.key not in stale}
        found.update(run_rows.load(tx, project_id, missing, to_change=True))
        return found

    def keep(self, project_id: int, runs: Iterable[StoredRun]) -> None:
        """Call this only once their transaction has committed."""
        for stored in runs:
            if stored.run.finish is None:
                self._runs[project_id, stored.run_id] = stored
        for _ in range(len(self._runs) - MOST_RUNS):
            self._runs.popitem(last=False)
