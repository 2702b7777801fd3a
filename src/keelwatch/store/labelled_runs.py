"""Finds every run with a label. No index holds labels, so the database searches each state."""

from collections.abc import Iterator

import msgspec
from sqlalchemy import func, select
from sqlmodel import col

from keelwatch.store.database import Database
from keelwatch.store.run_rows import decode_state
from keelwatch.store.tables.runs import RunRow, RunStateRow

# Each stretch is read in a transaction of its own: a long one would keep the log from being reused.
_KEYS_AT_ONCE = 20_000


def labelled_runs(database: Database, project_id: int, name: str, value: str) -> Iterator[str]:
    key, state = col(RunStateRow.run_key), col(RunStateRow.state)
    as_stored = msgspec.msgpack.encode(name) + msgspec.msgpack.encode(value)
    start = 0
    while True:
        with database.read() as tx:
            first = tx.scalar(select(func.min(key)).where(key >= start))
            if first is None:
                return
            start = first + _KEYS_AT_ONCE
            position = func.pg_catalog.position if tx.is_postgres else func.instr
            likely = select(key).where(key >= first, key < start, position(state, as_stored) > 0)
            runs = select(col(RunRow.project_id), col(RunRow.run_id), col(RunRow.state))
            rows = tx.connection().execute(runs.where(col(RunRow.key).in_(likely))).all()
        for owner, run_id, stored in rows:
            if owner == project_id and decode_state(stored).labels.get(name) == value:
                yield run_id
