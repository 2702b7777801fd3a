"""Finds runs, and reads their events back as they were sent."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Literal

import msgspec
from pydantic import Field
from sqlalchemy import func, tuple_
from sqlmodel import col, select

from keelwatch.api.errors import NotFoundError
from keelwatch.api.links import Links
from keelwatch.api.queries import Filters, Page, Paging, cursor_at
from keelwatch.api.times import rfc3339
from keelwatch.history.views import DirectiveView, FiringView, OpenCallView, RunDetail, RunView
from keelwatch.runs.events import Event
from keelwatch.runs.state import Origin, Outcome, Status
from keelwatch.store import event_format
from keelwatch.store.database import Database, Transaction
from keelwatch.store.run_rows import decode_state
from keelwatch.store.tables.directives import Directive
from keelwatch.store.tables.incidents import IncidentRun
from keelwatch.store.tables.runs import EventRow, FiringRow, RunRow

# A run that keeps crossing a threshold has only its first firings of that rule listed.
_MOST_OCCURRENCES = 50
_PAGE_CONTENT_BYTES = 8 * 2**20
_EQUAL_TO = (
    "service",
    "environment",
    "agent",
    "release",
    "session_id",
    "parent_run_id",
    "outcome",
    "origin",
)


class RunQuery(Filters, Paging):
    status: Literal[Status, "ended"] | None = None
    outcome: Outcome | None = None
    agent: str | None = None
    release: str | None = None
    session_id: str | None = None
    parent_run_id: str | None = None
    origin: Origin | None = None
    incident: int | None = Field(default=None, ge=0, lt=2**63, description="Runs that it affects.")


class EventQuery(Paging):
    content: bool = Field(default=True, description="Include arguments, results and messages.")


class History:
    def __init__(self, database: Database, links: Links) -> None:
        self._database = database
        self._links = links

    def search(self, project_id: int, wanted: RunQuery) -> Page[RunView]:
        with self._database.read() as tx:
            rows = tx.exec(_matching(project_id, wanted, tx.now)).all()
            page, cursor = wanted.cut(rows, lambda row: (row.started_at, row.key))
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
            row = _find(tx, project_id, run_id)
            firings = _firings(tx, [row.key])[row.key]
            issued = select(Directive).where(Directive.run_key == row.key)
            directives = tx.exec(
                issued.order_by(col(Directive.fired_at), col(Directive.position))
            ).all()
        run = decode_state(row.state)
        return RunDetail.of(
            run_id,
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
                items.append(_as_sent(event_format.unpack(run_id, time, body, content)))
                size, last = size + event_format.unpacked_size(content), (time, row_id)
        return Page(items=items, next=None)


def _matching(project_id: int, wanted: RunQuery, now: float) -> Any:
    query = select(RunRow).where(RunRow.project_id == project_id)
    for name in _EQUAL_TO:
        if value := getattr(wanted, name):
            query = query.where(getattr(RunRow, name) == value)
    if wanted.status == "ended":
        query = query.where(col(RunRow.status).not_in(["running", "waiting", "cancelled"]))
    elif wanted.status:
        query = query.where(RunRow.status == wanted.status)
    if wanted.incident is not None:
        affected = select(IncidentRun.run_key).where(IncidentRun.incident_id == wanted.incident)
        query = query.where(col(RunRow.key).in_(affected))

    since, until = wanted.period(now)
    counted_at = func.coalesce(RunRow.ended_at, RunRow.started_at)
    if since is not None:
        query = query.where(counted_at >= since)
    if until is not None:
        query = query.where(col(RunRow.started_at) < until, counted_at < until)
    order = (col(RunRow.started_at), col(RunRow.key))
    if position := wanted.position():
        query = query.where(tuple_(*order) < position)
    return query.order_by(*(column.desc() for column in order)).limit(wanted.limit + 1)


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


def _as_sent(event: Event) -> dict[str, Any]:
    fields: dict[str, Any] = msgspec.to_builtins(event)
    fields.pop("digest", None)
    return fields | {"time": rfc3339(fields["time"])}
