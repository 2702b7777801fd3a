"""Keeps live runs between transactions. The store stays the truth."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import islice

from keelwatch.store import bulk, run_rows
from keelwatch.store.database import Transaction
from keelwatch.store.run_rows import StoredRun

MOST_RUNS = 10_000

_STALE = (
    "SELECT v.column1 FROM (VALUES {rows}) AS v LEFT JOIN run_states ON run_key = v.column1 "
    "WHERE version IS NULL OR version <> v.column2"
)


class RunCache:
    """Its runs are changed in place, so a transaction that fails has to clear it."""

    def __init__(self) -> None:
        self._projects: dict[int, dict[str, StoredRun]] = defaultdict(dict)

    def open(
        self, tx: Transaction, project_id: int, run_ids: Collection[str]
    ) -> dict[str, StoredRun]:
        """Those of the runs that exist, locked, and as they are in the store now."""
        cached = self._projects[project_id]
        found = {run_id: cached[run_id] for run_id in run_ids if run_id in cached}
        if tx.is_postgres:
            versions = run_rows.lock(tx, project_id, run_ids)
            stale = {run.key for run in found.values() if versions.get(run.key) != run.version}
            at_most = len(versions)
        else:
            known = [(run.key, run.version) for run in found.values()]
            stale, at_most = {key for (key,) in bulk.execute(tx, _STALE, known)}, len(run_ids)
        if stale:
            found = {run_id: run for run_id, run in found.items() if run.key not in stale}
        if len(found) < at_most:
            missing = [run_id for run_id in run_ids if run_id not in found]
            found |= run_rows.load(tx, project_id, missing, to_change=True)
        return found

    def keep(self, project_id: int, saved: Iterable[StoredRun]) -> None:
        cached = self._projects[project_id]
        for stored in saved:
            if stored.check_at is not None:  # Every live run has a deadline.
                cached[stored.run_id] = stored
            else:
                cached.pop(stored.run_id, None)
        if (excess := sum(map(len, self._projects.values())) - MOST_RUNS) > 0:
            fullest = max(self._projects.values(), key=len)
            for run_id in list(islice(fullest, excess)):
                del fullest[run_id]

    def clear(self) -> None:
        self._projects.clear()
