"""What the routes and the board ask of stored runs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from sqlmodel import col, select

from keelwatch.api.links import Links
from keelwatch.api.queries import Page
from keelwatch.history.events import EventQuery, one_event, page_of_events
from keelwatch.history.export import ExportQuery, export
from keelwatch.history.search import RunQuery, find_run, find_runs
from keelwatch.history.signals import SignalHistory, signal_history
from keelwatch.history.views import DirectiveView, FiringView, OpenCallView, RunDetail, RunView
from keelwatch.history.waterfall import Waterfall, WaterfallQuery, waterfall_of
from keelwatch.incidents.rows import find_incident
from keelwatch.rules.rulebook import Rulebook
from keelwatch.store.database import Database, Transaction
from keelwatch.store.run_rows import decode_state
from keelwatch.store.tables.directives import Directive
from keelwatch.store.tables.runs import FiringRow, RunRow

# A run that keeps crossing a threshold has only its first firings of that rule listed.
_MOST_OCCURRENCES = 50
_MOST_CHILDREN = 200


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
            return self._detail(tx, find_run(tx, project_id, run_id))

    def waterfall(self, project_id: int, wanted: WaterfallQuery) -> Waterfall:
        with self._database.read() as tx:
            row = find_run(tx, project_id, wanted.run_id)
            children, _ = find_runs(
                tx, project_id, RunQuery(parent_run_id=row.run_id, limit=_MOST_CHILDREN)
            )
            return waterfall_of(tx, row.key, self._detail(tx, row), children, wanted)

    def event(self, project_id: int, run_id: str, key: int) -> dict[str, Any]:
        """One event with its content, by the `event_key` of its span."""
        with self._database.read() as tx:
            return one_event(tx, find_run(tx, project_id, run_id), key)

    def events(self, project_id: int, run_id: str, wanted: EventQuery) -> Page[dict[str, Any]]:
        with self._database.read() as tx:
            return page_of_events(tx, find_run(tx, project_id, run_id), wanted)

    def export(self, project_id: int, wanted: ExportQuery) -> Iterator[bytes]:
        return export(self._database, project_id, wanted)

    def signal(self, project_id: int, incident_id: int, rulebook: Rulebook) -> SignalHistory:
        with self._database.read() as tx:
            return signal_history(tx, find_incident(tx, project_id, incident_id), rulebook)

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
