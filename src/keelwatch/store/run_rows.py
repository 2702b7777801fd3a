"""Loads and saves run state. This is the hot path, so there is no ORM object per run."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from operator import attrgetter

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
_COLUMNS = (*_COPIED, "closed_at", "check_at", "counted")

_NAMED = "FROM runs JOIN run_states ON run_key = key WHERE project_id = ? AND run_id IN ({list})"
_LOAD = f"SELECT run_id, origin, key, check_at, counted, version, state {_NAMED}"
_LOCKED = " ORDER BY key FOR UPDATE"
_LOCK = f"SELECT key, version {_NAMED}{_LOCKED}"
_INSERT = (
    f"INSERT INTO runs (project_id, run_id, origin, {', '.join(_COLUMNS)}) "
    "VALUES {rows} RETURNING run_id, key"
)
# PostgreSQL takes a column of nothing but NULL for text, unless it is told.
_ASSIGNMENTS = ", ".join(
    f"{name} = CAST(v.column{n} AS DOUBLE PRECISION)"
    if name.endswith("_at")
    else f"{name} = v.column{n}"
    for n, name in enumerate(_COLUMNS, start=2)
)
_UPDATE = f"UPDATE runs SET {_ASSIGNMENTS} FROM (VALUES {{rows}}) AS v WHERE key = v.column1"
_SAVE_STATE = (
    "INSERT INTO run_states (run_key, version, state) VALUES {rows} "
    "ON CONFLICT (run_key) DO UPDATE SET version = excluded.version, state = excluded.state"
)


@dataclass(slots=True)
class StoredRun:
    run_id: str
    origin: Origin
    key: int = 0  # Until it is first saved.
    check_at: float | None = None
    counted: bytes = b""
    version: int = 0
    state: bytes = _encode_state(Run())
    # Whether its row in `runs` has to be written too, with all its indexes.
    columns_changed: bool = False
    _decoded: Run | None = None

    @property
    def run(self) -> Run:
        if self._decoded is None:
            self._decoded = decode_state(self.state)
        return self._decoded

    def seal(self) -> None:
        """Take in the changes to `run`, for saving.

        A decoded run is some fifty scattered objects. Fetching those from memory again takes
        longer than decoding anew, so they are let go.
        """
        self.version += 1
        self.state = _encode_state(self.run)
        if not self.columns_changed:
            self._decoded = None


def lock(tx: Transaction, project_id: int, run_ids: Iterable[str]) -> dict[int, int]:
    """Keep other PostgreSQL nodes off those of the runs that exist. Returns versions by key.

    One order prevents deadlocks.
    """
    return dict(bulk.execute(tx, _LOCK, [(run_id,) for run_id in run_ids], before=(project_id,)))


def load(
    tx: Transaction, project_id: int, run_ids: Iterable[str], *, to_change: bool = False
) -> dict[str, StoredRun]:
    sql = _LOAD + _LOCKED if to_change and tx.is_postgres else _LOAD
    rows = bulk.execute(tx, sql, [(run_id,) for run_id in run_ids], before=(project_id,))
    return {row[0]: StoredRun(*row) for row in rows}


def save(tx: Transaction, project_id: int, runs: Collection[StoredRun]) -> None:
    """Write sealed runs back, and give the new ones their keys."""
    changed = [stored for stored in runs if stored.columns_changed or not stored.key]
    bulk.execute(tx, _UPDATE, [(stored.key, *_columns(stored)) for stored in changed if stored.key])
    new = {stored.run_id: stored for stored in changed if not stored.key}
    # Runs that begin together go on together, so they get neighbouring keys. But PostgreSQL's
    # nodes would deadlock over the same new runs in two orders.
    names = sorted(new) if tx.is_postgres else new
    rows = [(project_id, name, new[name].origin, *_columns(new[name])) for name in names]
    for run_id, key in bulk.execute(tx, _INSERT, rows):
        new[run_id].key = key

    for stored in changed:
        stored.columns_changed = False
    states = [(stored.key, stored.version, stored.state) for stored in runs]
    bulk.execute(tx, _SAVE_STATE, bulk.by_key(states))


def _columns(stored: StoredRun) -> tuple[object, ...]:
    closed_at = None if stored.run.ended_at is None else stored.run.heard_at
    return *_copies(stored.run), closed_at, stored.check_at, stored.counted
