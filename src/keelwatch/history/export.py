"""The events of many runs as JSON Lines, read a little at a time."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, TypeVar

import msgspec
from pydantic import Field
from sqlalchemy import tuple_
from sqlmodel import col

from keelwatch.api.queries import Filters
from keelwatch.history.events import as_sent
from keelwatch.history.search import RunQuery, find_run, select_runs
from keelwatch.runs.state import Status
from keelwatch.store import bulk, event_format
from keelwatch.store.database import Database
from keelwatch.store.run_rows import decode_state
from keelwatch.store.tables.runs import RunRow

_RUNS_AT_ONCE, _EVENTS_AT_ONCE = 500, 5000
_STORED_BYTES_AT_ONCE, _PIECE_BYTES = 4 * 2**20, 2**18
_LISTED = "SELECT run_key, time, id, length(content) FROM events WHERE run_key IN ({list})"
_WHOLE = "SELECT id, body, content FROM events WHERE id IN ({list})"
_BODIES = "SELECT id, body, NULL FROM events WHERE id IN ({list})"
_encode = msgspec.json.Encoder().encode

Item = TypeVar("Item")


class ExportQuery(Filters):
    status: Literal[Status, "ended"] | None = None
    run_id: list[str] = Field(default=[], description="These runs, in place of the filters.")
    content: bool = Field(default=True, description="Include arguments, results and messages.")


def export(database: Database, project_id: int, wanted: ExportQuery) -> Iterator[bytes]:
    """A bad request is refused here, before the first piece. No transaction spans two pieces."""
    runs: Iterable[RunRow]
    with database.read() as tx:
        if wanted.run_id:
            runs = [find_run(tx, project_id, name) for name in dict.fromkeys(wanted.run_id)]
        else:
            filters = RunQuery(**wanted.model_dump(exclude={"run_id", "content"}))
            runs = _oldest_first(database, select_runs(project_id, filters, tx.now))
    groups = _batched(runs, lambda run: decode_state(run.state).events, _EVENTS_AT_ONCE)
    lines = (line for group in groups for line in _lines(database, group, wanted.content))
    return map(b"".join, _batched(lines, len, _PIECE_BYTES))


def _oldest_first(database: Database, query: Any) -> Iterator[RunRow]:
    order = (col(RunRow.started_at), col(RunRow.key))
    rest = query = query.order_by(*order).limit(_RUNS_AT_ONCE)
    while True:
        with database.read() as tx:
            runs = tx.exec(rest).all()
        yield from runs
        if len(runs) < _RUNS_AT_ONCE:
            return
        rest = query.where(tuple_(*order) > (runs[-1].started_at, runs[-1].key))


def _lines(database: Database, runs: list[RunRow], with_content: bool) -> Iterator[bytes]:
    place = {run.key: number for number, run in enumerate(runs)}
    with database.read() as tx:
        rows = bulk.execute(tx, _LISTED, [(key,) for key in place])
    listed = sorted((place[run_key], time, key, size or 0) for run_key, time, key, size in rows)
    for part in _batched(listed, lambda event: event[-1], _STORED_BYTES_AT_ONCE):
        with database.read() as tx:
            keys = [(key,) for _, _, key, _ in part]
            rows = bulk.execute(tx, _WHOLE if with_content else _BODIES, keys)
        stored = {key: rest for key, *rest in rows}
        for number, time, key, _ in part:
            if key in stored:  # Retention may have removed it meanwhile.
                event = event_format.unpack(runs[number].run_id, time, *stored[key])
                yield _encode(as_sent(event, with_digest=True)) + b"\n"


def _batched(
    items: Iterable[Item], size_of: Callable[[Item], int], enough: int
) -> Iterator[list[Item]]:
    """Each batch ends with the item that makes its sizes add up to `enough`."""
    batch, size = [], 0
    for item in items:
        batch.append(item)
        if (size := size + size_of(item)) >= enough:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
