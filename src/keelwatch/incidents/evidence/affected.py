"""Reads the runs that an incident affects, and those beside them that it does not."""

from collections.abc import Iterator
from typing import NamedTuple

from sqlalchemy import Select, exists, select
from sqlmodel import col

from keelwatch.runs.state import Run
from keelwatch.store import bulk
from keelwatch.store.database import Transaction
from keelwatch.store.run_rows import decode_state
from keelwatch.store.tables.incidents import Incident, IncidentRun
from keelwatch.store.tables.runs import RunRow

_KEY = col(RunRow.key)
_LOAD = (
    "SELECT key, run_id, state FROM runs JOIN run_states ON run_key = key "
    "WHERE key IN ({list}) ORDER BY key"
)


class KeyedRun(NamedTuple):
    key: int
    run_id: str
    run: Run


def affected_keys(tx: Transaction, incident: Incident, most: int, since: float = 0.0) -> list[int]:
    """The newest first."""
    key = col(IncidentRun.run_key)
    joined = select(key).where(
        col(IncidentRun.incident_id) == incident.id, col(IncidentRun.joined_at) >= since
    )
    rows = bulk.fetch(tx, joined.order_by(key.desc()).limit(most))
    return sorted((key for (key,) in rows), reverse=True)


def load(tx: Transaction, keys: list[int]) -> Iterator[KeyedRun]:
    """A few hundred at a time, so that memory does not grow with the incident."""
    for some in bulk.chunks(keys):
        for key, run_id, state in bulk.execute(tx, _LOAD, [(key,) for key in some]):
            yield KeyedRun(key, run_id, decode_state(state))


def spared_keys(tx: Transaction, incident: Incident, most: int) -> list[int]:
    """The service's latest ended runs that the incident did not touch."""
    latest = _latest_runs(incident, 50 * most).add_columns(col(RunRow.ended_at)).subquery()
    spared = select(latest.c.key).where(~latest.c.affected, latest.c.ended_at.is_not(None))
    return [key for (key,) in bulk.fetch(tx, spared.order_by(latest.c.key.desc()).limit(most))]


def latest_share(tx: Transaction, incident: Incident, runs: int, *, at_least: int) -> float:
    """Of the service's latest runs, the share affected. Too few count as `at_least` of them."""
    rows = bulk.fetch(tx, _latest_runs(incident, runs))
    return sum(bool(affected) for _, affected in rows) / max(len(rows), at_least)


def _latest_runs(incident: Incident, most: int) -> Select[int, bool]:
    is_affected = exists().where(
        col(IncidentRun.incident_id) == incident.id, col(IncidentRun.run_key) == _KEY
    )
    runs = select(_KEY, is_affected.label("affected")).where(
        col(RunRow.project_id) == incident.project_id,
        col(RunRow.service) == incident.service,
        col(RunRow.environment) == incident.environment,
        col(RunRow.origin) == "live",
    )
    if incident.resolved_at is not None:
        runs = runs.where(col(RunRow.started_at) <= incident.resolved_at)
    return runs.order_by(col(RunRow.started_at).desc(), _KEY.desc()).limit(most)
