"""Reads a run's stored events."""

from typing import Any

import msgspec
from pydantic import Field
from sqlalchemy import BigInteger, bindparam, cast, func, tuple_
from sqlmodel import col, select

from keelwatch.api.errors import NotFoundError
from keelwatch.api.queries import Page, Paging, cursor_at
from keelwatch.api.times import rfc3339
from keelwatch.runs.events import Event
from keelwatch.store import bulk, event_format
from keelwatch.store.database import Transaction
from keelwatch.store.tables.runs import EventRow, RunRow

_PAGE_CONTENT_BYTES = 8 * 2**20
_ORDER = (col(EventRow.time), col(EventRow.id))
# In whole microseconds, because a bulk fetch would round away the order within a batch.
_BODIES = select(
    cast(func.round(col(EventRow.time) * 1e6), BigInteger), EventRow.id, EventRow.body
).where(EventRow.run_key == bindparam("run_key"))


class EventQuery(Paging):
    content: bool = Field(default=True, description="Include arguments, results and messages.")
    digests: bool = Field(default=False, description="Include what loop detection goes by.")


def stored_events(tx: Transaction, run_key: int) -> list[tuple[int, Event]]:
    """Every event of a run with its key, in time order and without content."""
    rows = sorted(bulk.fetch(tx, _BODIES, run_key=run_key))
    return [(key, event_format.unpack("", time / 1e6, body)) for time, key, body in rows]


def one_event(tx: Transaction, run: RunRow, key: int) -> dict[str, Any]:
    row = tx.get(EventRow, key)
    if row is None or row.run_key != run.key:
        raise NotFoundError(f"the run has no event {key}")
    return as_sent(event_format.unpack(run.run_id, row.time, row.body, row.content))


def page_of_events(tx: Transaction, run: RunRow, wanted: EventQuery) -> Page[dict[str, Any]]:
    """In time order. A page ends early once it holds several MiB of content."""
    ids = select(EventRow.id).where(EventRow.run_key == run.key)
    if position := wanted.position():
        ids = ids.where(tuple_(*_ORDER) > position)
    # The page is picked by its ids, so that only its own content is sorted.
    ids = ids.order_by(*_ORDER).limit(wanted.limit + 1)
    rows = select(*_ORDER, EventRow.body, EventRow.content).where(col(EventRow.id).in_(ids))

    items: list[dict[str, Any]] = []
    size, last = 0, (0.0, 0)
    for time, row_id, body, content in tx.exec(rows.order_by(*_ORDER)):
        if len(items) == wanted.limit or size > _PAGE_CONTENT_BYTES:
            return Page(items=items, next=cursor_at(last))
        content = content if wanted.content else None
        event = event_format.unpack(run.run_id, time, body, content)
        items.append(as_sent(event, with_digest=wanted.digests))
        size, last = size + event_format.unpacked_size(content), (time, row_id)
    return Page(items=items, next=None)


def as_sent(event: Event, *, with_digest: bool = False) -> dict[str, Any]:
    fields: dict[str, Any] = msgspec.to_builtins(event)
    if not with_digest:
        fields.pop("digest", None)
    return fields | {"time": rfc3339(fields["time"])}
