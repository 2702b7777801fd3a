"""Finds runs, and reads their events back as they were sent."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import msgspec
from pydantic import Field
from sqlalchemy import tuple_
from sqlmodel import col, select

from keelwatch.api.errors import NotFoundError
from keelwatch.api.links import Links
from keelwatch.api.queries import Page, Paging, cursor_at
from keelwatch.api.times import rfc3339
from keelwatch.history.search import RunQuery, find_runs
from keelwatch.history.signals import SignalHistory, signal_history
from keelwatch.history.views import DirectiveView, FiringView, OpenCallView, RunDetail, RunView
from keelwatch.history.waterfall import Waterfall, WaterfallQuery, waterfall_of
from keelwatch.rules.rulebook import Rulebook
from keelwatch.runs.events import Event
from keelwatch.store import event_format
from keelwatch.store.database import Database, Transaction
from keelwatch.store.run_rows import decode_state
from keelwatch.store.tables.directives import Directive
from keelwatch.store.tables.incidents import Incident
from keelwatch.store.tables.runs import EventRow, FiringRow, RunRow

# A run that keeps crossing a threshold has only its first firings of that rule listed.
_MOST_OCCURRENCES = 50
_MOST_CHILDREN = 200
_PAGE_CONTENT_BYTES = 8 * 2**20


class EventQuery(Paging):
    content: bool = Field(default=True, description="Include arguments, results and messages.")
    digests: bool = Field(default=False, description="Include what loop detection goes by.")


class History:
    def __init__(self, database: Database, links: Links) -> None:
        self._database = database
        self._links = links

    def search(self, project_id: int, wanted: RunQuery) -> Page[RunView]:
        with self._database.read() as tx:
            page, cursor = find_runs(tx, project_id, wanted)
            firings = _firings(tx, [row.key for row in page])
        views = [
            RunView.of(
                row.run_id, row.origin, decode_state(row.state), firings[row.key], self._links
            )
            for row in page
        ]
        return Page(items=views, next=cursor)

    def get(self, project_id: int, run_id: str) -> RunDetail:
        with self._database.read() as tx:
            return self._detail(tx, _find(tx, project_id, run_id))

    def waterfall(self, project_id: int, wanted: WaterfallQuery) -> Waterfall:
        with self._database.read() as tx:
            row = _find(tx, project_id, wanted.run_id)
            children, _ = find_runs(
                tx, project_id, RunQuery(parent_run_id=row.run_id, limit=_MOST_CHILDREN)
            )
            return waterfall_of(tx, row.key, self._detail(tx, row), children, wanted)

    def event(self, project_id: int, run_id: str, key: int) -> dict[str, Any]:
        """One event with its content, by the `event_key` of its span."""
        with self._database.read() as tx:
            run, row = _find(tx, project_id, run_id), tx.get(EventRow, key)
        if row is None or row.run_key != run.key:
            raise NotFoundError(f"the run has no event {key}")
        return _as_sent(event_format.unpack(run_id, row.time, row.body, row.content))

    def signal(self, project_id: int, incident_id: int, rulebook: Rulebook) -> SignalHistory:
        with self._database.read() as tx:
            incident = tx.get(Incident, incident_id)
            if incident is None or incident.project_id != project_id:
                raise NotFoundError(f"there is no incident {incident_id}")
            return signal_history(tx, incident, rulebook)

    def _detail(self, tx: Transaction, row: RunRow) -> RunDetail:
        firings = _firings(tx, [row.key])[row.key]
        issued = select(Directive).where(Directive.run_key == row.key)
        directives = tx.exec(
            issued.order_by(col(Directive.fired_at), col(Directive.position))
        ).all()
        run = decode_state(row.state)
        return RunDetail.of(
            row.run_id,
            row.origin,
            run,
            firings,
            self._links,
            firings=[FiringView.model_validate(firing) for firing in firings],
            directives=[DirectiveView.model_validate(directive) for directive in directives],
            open_calls=[OpenCallView.model_validate(call) for call in run.open_calls.values()],
        )

    def events(self, project_id: int, run_id: str, wanted: EventQuery) -> Page[dict[str, Any]]:
        """In time order. A page ends early once it holds several MiB of content."""
        order = (col(EventRow.time), col(EventRow.id))
        with self._database.read() as tx:
            ids = select(EventRow.id).where(EventRow.run_key == _find(tx, project_id, run_id).key)
            if position := wanted.position():
                ids = ids.where(tuple_(*order) > position)
            ids = ids.order_by(*order).limit(wanted.limit + 1)
            columns = select(EventRow.id, EventRow.time, EventRow.body, EventRow.content)

            items: list[dict[str, Any]] = []
            size, last = 0, (0.0, 0)
            for row_id, time, body, content in tx.exec(
                columns.where(col(EventRow.id).in_(ids)).order_by(*order)
            ):
                if len(items) == wanted.limit or size > _PAGE_CONTENT_BYTES:
                    return Page(items=items, next=cursor_at(last))
                content = content if wanted.content else None
                event = event_format.unpack(run_id, time, body, content)
                items.append(_as_sent(event, with_digest=wanted.digests))
                size, last = size + event_format.unpacked_size(content), (time, row_id)
        return Page(items=items, next=None)


def _find(tx: Transaction, project_id: int, run_id: str) -> RunRow:
    row = tx.exec(
        select(RunRow).where(RunRow.project_id == project_id, RunRow.run_id == run_id)
    ).first()
    if row is None:
        raise NotFoundError(f"there is no run {run_id[:256]!r}")
    return row


def _firings(tx: Transaction, run_keys: Sequence[int]) -> dict[int | None, list[FiringRow]]:
    query = select(FiringRow).where(
        col(FiringRow.run_key).in_(run_keys), FiringRow.occurrence <= _MOST_OCCURRENCES
    )
    firings = defaultdict(list)
    for firing in tx.exec(
        query.order_by(col(FiringRow.at), col(FiringRow.step), col(FiringRow.rule))
    ):
        firings[firing.run_key].append(firing)
    return firings


def _as_sent(event: Event, *, with_digest: bool = False) -> dict[str, Any]:
    fields: dict[str, Any] = msgspec.to_builtins(event)
    if not with_digest:
        fields.pop("digest", None)
    return fields | {"time": rfc3339(fields["time"])}
