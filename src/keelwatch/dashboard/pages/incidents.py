"""The queue of incidents."""

from collections.abc import Iterator
from typing import Any

from keelwatch.api.queries import Page
from keelwatch.control.views import ApprovalQuery
from keelwatch.dashboard import forms, words
from keelwatch.dashboard.cards.incident_actions import new_incident_button
from keelwatch.dashboard.cards.run_actions import approvals
from keelwatch.dashboard.elements import Element, h
from keelwatch.dashboard.frame import period_name
from keelwatch.dashboard.tables import incident_table
from keelwatch.dashboard.tiles import tile
from keelwatch.dashboard.visit import ALL_CONTROLS, Screen, Visit
from keelwatch.dashboard.widgets import chips, csv_link, empty, pager, tabs
from keelwatch.incidents.forms import IncidentQuery
from keelwatch.incidents.views import IncidentView
from keelwatch.rules.sections import SEVERITIES

_TABS = {"unresolved": "Unresolved", "resolved": "Resolved", "all": "All"}
_PAGE_SIZE = 100


def matching(visit: Visit, **paging: Any) -> Page[IncidentView]:
    status = visit.params.get("status", "unresolved")
    order = "urgent" if status == "unresolved" else "newest"
    wanted = visit.query(
        IncidentQuery, status=None if status == "all" else status, order=order, **paging
    )
    return visit.backend.on_call.incidents.search(visit.project, wanted)


def page(visit: Visit) -> Screen:
    status = visit.params.get("status", "unresolved")
    found = matching(visit, limit=_PAGE_SIZE)
    is_queue = status == "unresolved"
    severities = {"": "Any severity"} | forms.options(SEVERITIES)
    severity = forms.choice(
        "severity", severities, visit.params.get("severity", ""), aria_label="Severity"
    )
    nothing = (
        empty("Nothing needs attention", "No unresolved incident matches these filters.")
        if is_queue
        else empty("No incidents in this period")
    )
    body = (
        approvals(visit, ApprovalQuery(**visit.place)),
        h(".tiles.small.extra", _tiles(visit)),
        h(
            ".toolbar",
            tabs(
                ((text, visit.here(status=s), s == status) for s, text in _TABS.items()), "Status"
            ),
            h(
                ".controls",
                chips(visit, {"rule": "Rule: {}"}),
                forms.filter_form(visit, severity),
                csv_link(visit, "incidents"),
            ),
        ),
        h(
            "section.card",
            incident_table(visit, found.items, otherwise=nothing),
            pager(visit, found.next, "Less urgent" if is_queue else "Older"),
        ),
    )
    return Screen("Incidents", body, ALL_CONTROLS, tools=new_incident_button(visit), refresh=5)


def _tiles(visit: Visit) -> Iterator[Element]:
    tally = visit.backend.on_call.statistics.of(visit.project, visit.filters)
    every = visit.here(status="all")
    yield tile("Opened", words.count(tally.incidents), period_name(visit), href=every)
    yield tile(
        "Paged",
        words.count(tally.paged),
        f"{tally.ignored:,} ended unanswered",
        about="Incidents that some channel was told of.",
    )
    measures = {
        "Time to acknowledge": (tally.time_to_acknowledge, "From the page to the first answer."),
        "Time to resolve": (tally.time_to_resolve, "From an incident's opening to its end."),
    }
    for name, (took, meaning) in measures.items():
        median = words.duration(took.median and took.median * 1000)
        yield tile(
            name,
            median,
            f"Median of {words.plural(took.count, 'incident')}" if took.count else "None so far",
            href=every,
            about=meaning,
        )
