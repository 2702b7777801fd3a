"""Loads and saves run state. This is the hot path, so there is no ORM object per run."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter, itemgetter

import msgspec

from keelwatch.runs.state import Origin, Run
from keelwatch.store import bulk
from keelwatch.store.database import Transaction

decode_state = msgspec.msgpack.Decoder(Run).decode
_encode_state = msgspec.msgpack.Encoder().encode

_COPIED = {
    "service": "service_name",
    "environment": "environment_name",
    **{name: name for name in ("agent", "release", "session_id", "parent_run_id")},
    **{name: name for name in ("status", "outcome", "started_at", "ended_at")},
}
_copies = attrgetter(*_COPIED.values())
_COLUMNS = (*_COPIED, "closed_at", "check_at", "counted", "version", "state")

_LOAD = (
    "SELECT run_id, key, origin, check_at, counted, version, state FROM runs "
    "WHERE project_id = ? AND run_id IN ({list})"
)
_LOCKED = " ORDER BY key FOR UPDATE"
_LOCK = (
    "SELECT count(*) FROM "
    f"(SELECT 1 FROM runs WHERE project_id = ? AND run_id IN ({{list}}){_LOCKED}) AS locked"
)
_INSERT = (
    f"INSERT INTO runs (project_id, run_id, origin, {', '.join(_COLUMNS)}) "
    "VALUES {rows} RETURNING run_id, key"
)


def _update(columns: Sequence[str]) -> str:
    # PostgreSQL takes a column of nothing but NULL for text, unless it is told.
    values = (
        f"CAST(v.column{n} AS DOUBLE PRECISION)" if name.endswith("_at") else f"v.column{n}"
        for n, name in enumerate(columns, start=2)
    )
    assignments = ", ".join(map("{} = {}".format, columns, values))
    return f"UPDATE runs SET {assignments} FROM (VALUES {{rows}}) AS v WHERE key = v.column1"


_UPDATE_ALL = _update(_COLUMNS)
_UPDATE_STATE = _update(["version", "state"])


@dataclass(slots=True)
class StoredRun:
    run_id: str
    key: int  # 0 until it is first saved
    origin: Origin
    check_at: float | None
    counted: bytes
    version: int
    run: Run
    # Whether more than `state` changed. Naming an indexed column rewrites its index.
    columns_changed: bool = False


def lock(tx: Transaction, project_id: int, run_ids: Iterable[str]) -> None:
    """Keep other nodes off those of the runs that exist. One order prevents deadlocks."""
    if tx.is_postgres:
        bulk.execute(tx, _LOCK, [(run_id,) for run_id in run_ids], before=(project_id,))


def load(
    tx: Transaction, project_id: int, run_ids: Iterable[str], *, to_change: bool = False
) -> dict[str, StoredRun]:
    sql = _LOAD + _LOCKED if to_change and tx.is_postgres else _LOAD
    rows = bulk.execute(tx, sql, [(run_id,) for run_id in run_ids], before=(project_id,))
    return {
        run_id: StoredRun(run_id, key, origin, check_at, counted, version, decode_state(state))
        for run_id, key, origin, check_at, counted, version, state in rows
    }


def save(tx: Transaction, project_id: int, runs: Iterable[StoredRun]) -> None:
    """Write the runs back, and give the new ones their keys."""
    new: dict[str, StoredRun] = {}
    inserts, full_updates, state_updates = [], [], []
    for stored in runs:
        state = _encode_state(stored.run)
        stored.version += 1
        if stored.key and not stored.columns_changed:
            state_updates.append((stored.key, stored.version, state))
            continue
        stored.columns_changed = False
        closed_at = None if stored.run.ended_at is None else stored.run.heard_at
        columns = (
            *_copies(stored.run),
            closed_at,
            stored.check_at,
            stored.counted,
            stored.version,
            state,
        )
        if stored.key:
            full_updates.append((stored.key, *columns))
        else:
            new[stored.run_id] = stored
            inserts.append((project_id, stored.run_id, stored.origin, *columns))

    bulk.execute(tx, _UPDATE_STATE, state_updates)
    bulk.execute(tx, _UPDATE_ALL, full_updates)
    for run_id, key in bulk.execute(tx, _INSERT, sorted(inserts, key=itemgetter(1))):
        new[run_id].key = key
