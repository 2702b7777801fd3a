"""Ends that take more than one event to know: a trace that is over, and a resumed pause."""

from collections.abc import Collection

from keelwatch.ingest.admitted import Admitted
from keelwatch.ingest.batch import Inlet
from keelwatch.runs.events import RunFinished
from keelwatch.store import bulk, run_rows
from keelwatch.store.database import Transaction
from keelwatch.store.run_rows import StoredRun

_FOLLOWED = (
    "SELECT paused.run_id, max(later.started_at) FROM runs AS paused JOIN runs AS later "
    "ON later.project_id = paused.project_id AND later.session_id = paused.session_id "
    "AND later.service = paused.service AND later.origin = paused.origin "
    "AND later.started_at > paused.started_at AND later.parent_run_id IS NULL "
    "WHERE paused.project_id = ? AND paused.status = 'waiting' "
    "AND paused.session_id IN ({list}) GROUP BY paused.run_id"
)


def without_idle_ends(
    events: list[list[Admitted]], runs: dict[str, StoredRun], inlet: Inlet
) -> list[list[Admitted]]:
    """Every trace has an end. It matters only to a run with no other end, or with no session."""
    if not any(entry.ends == "trace" for entries in events for entry in entries):
        return events
    begun = {entry.run_id for entries in events for entry in entries if entry.ends != "trace"}
    ended = {entry.run_id for entries in events for entry in entries if entry.ends == "run"}

    def is_needed(entry: Admitted) -> bool:
        run_id = entry.run_id
        stored = runs[run_id]
        if "trace" in stored.run.endings:  # It may be the same end, which is then a duplicate.
            return True
        reports_natively = stored.run.takes_directives and not inlet.takes_directives
        has_an_end = run_id in ended or stored.run.endings or stored.run.waiting
        if reports_natively or not (stored.key or run_id in begun):
            return False
        return not has_an_end or bool(not stored.run.session_id and entry.event().session_id)

    return [[e for e in entries if e.ends != "trace" or is_needed(e)] for entries in events]


def resumed(tx: Transaction, project_id: int, sessions: Collection[str]) -> list[RunFinished]:
    """An end for each suspended run that a later run of its session has taken over from."""
    rows = [(session,) for session in sessions]
    followed = dict(bulk.execute(tx, _FOLLOWED, rows, before=(project_id,)))
    return [
        # As cancelled, the first part of the task stays out of the rates, which count it once.
        RunFinished(
            run_id=run_id, id="resumed", time=run.suspended_at, status="cancelled", reason="resumed"
        )
        for run_id, stored in run_rows.load(tx, project_id, followed).items()
        if (run := stored.run).is_suspended and followed[run_id] > run.suspended_at
    ]
