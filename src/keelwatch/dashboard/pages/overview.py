"""Whether the agents are doing their job."""

from collections.abc import Iterator

from keelwatch.api.queries import Page
from keelwatch.dashboard import words
from keelwatch.dashboard.cards import trends
from keelwatch.dashboard.cards.coverage import coverage_card
from keelwatch.dashboard.cards.holds import holds_in_force
from keelwatch.dashboard.cards.services import services_card
from keelwatch.dashboard.elements import Element, Node, h
from keelwatch.dashboard.frame import period_name
from keelwatch.dashboard.pages import welcome
from keelwatch.dashboard.tables import incident_table
from keelwatch.dashboard.tiles import change, rate_change, tile
from keelwatch.dashboard.visit import ALL_CONTROLS, Screen, Visit
from keelwatch.dashboard.widgets import (
    card,
    empty,
    icon,
    link,
    notice,
)
from keelwatch.incidents.forms import IncidentQuery
from keelwatch.incidents.views import IncidentView
from keelwatch.metrics.views import Overview

_MOST_INCIDENTS = 5


def page(visit: Visit) -> Screen:
    if not visit.scopes.services:
        return welcome.page(visit)
    overview = visit.backend.metrics.overview(visit.project, visit.filters)
    markers = trends.markers(visit)
    unresolved = visit.backend.on_call.incidents.search(
        visit.project, IncidentQuery(**visit.place, status="unresolved", order="urgent")
    )
    is_wall = "wall" in visit.params
    body = (
        None if overview.summary.events or overview.summary.runs else _nothing_here(visit),
        holds_in_force(visit),
        h(".tiles", _tiles(visit, overview)),
        h(".columns", trends.completion(overview, markers), _incidents(visit, unresolved)),
        h(".columns", trends.outcomes(visit, overview), trends.latency(visit, overview, markers)),
        None if is_wall else services_card(visit, overview.services, unresolved.items),
        None if is_wall else _coverage(visit),
    )
    wall = h(
        "a.button.extra",
        icon("close" if is_wall else "wall"),
        "Leave wall display" if is_wall else "Wall",
        href=visit.here(wall=None if is_wall else 1),
    )
    return Screen("Overview", body, ALL_CONTROLS, tools=wall)


def _coverage(visit: Visit) -> Node:
    """For one service at a time: the page of rules has them all."""
    if not visit.filters.service and len(visit.scopes.services) > 1:
        return None
    return coverage_card(visit.backend.coverage.services(visit.project, visit.filters))


def _nothing_here(visit: Visit) -> Element:
    last_day = visit.scopes.last_day
    assert last_day is not None, "a service is known only from its events"
    day = f"{last_day:%Y-%m-%d}"
    way_there = visit.here(since=day, until=f"{day}T23:59:59", service=None, environment=None)
    return notice(
        "note", "No events match these filters. The latest are from ", link(day, way_there), "."
    )


def _tiles(visit: Visit, overview: Overview) -> Iterator[Element]:
    summary, moved = overview.summary, overview.change
    period = f"{period_name(visit)}, against the period of the same length before it."

    def about(meaning: str) -> Node:
        return h("p", meaning), h("p.muted", period)

    def runs(**filters: str) -> str:
        return visit.url("runs", **filters)

    yield tile(
        "Task completion",
        words.percent(summary.task_completion_rate),
        f"{words.count(summary.completed)} of {words.plural(summary.ended, 'ended run')}",
        ", exit status only" if summary.ended and not summary.with_verdict else None,
        href=runs(status="ended"),
        change=rate_change(moved.task_completion_rate),
        about=about(
            "Of ended runs, those that completed and that their user did not reject. "
            "Child runs and cancelled runs are left out."
        ),
    )
    yield tile(
        "Verified completion",
        words.percent(summary.verified_completion_rate),
        f"{words.count(summary.outcomes.verified)} of {words.plural(summary.ended, 'ended run')}"
        if summary.with_verdict
        else "No run carries a verdict",
        href=runs(outcome="verified"),
        change=rate_change(moved.verified_completion_rate) if summary.with_verdict else None,
        about=about("Of ended runs, those that completed and that their user marked as verified."),
    )
    yield tile(
        "Recovery",
        words.percent(summary.recovery_rate),
        f"{words.count(summary.recovered)} of {words.plural(summary.troubled, 'troubled run')}",
        href=runs(having="troubled"),
        change=rate_change(moved.recovery_rate),
        about=about(
            "Of ended runs that hit trouble (a failed tool or model call, or a run rule that "
            "fired), those that still completed."
        ),
    )
    yield tile(
        "Cost per completed task",
        words.money(summary.cost_per_completed_task_usd),
        f"From {words.plural(summary.priced, 'priced run')}",
        href=runs(having="priced"),
        change=change(moved.cost_per_completed_task_usd, words.money),
        about=about(
            "The cost of ended runs, failed ones too, divided by those that completed. "
            "A run with a model call of unknown price is left out, as are child runs."
        ),
    )
    defined = visit.backend.config.of(visit.project).rates
    for name in dict.fromkeys([*defined, *summary.rates]):
        rate = defined.get(name)
        meaning = "A rate that is no longer in the configuration."
        if rate:
            among = f" with {rate.among.text}" if rate.among else ""
            meaning = (
                f"{rate.description or ''} Of ended runs{among}, those with {rate.condition.text}."
            )
        yield tile(
            words.sentence(name),
            words.percent(summary.rates.get(name)),
            f"Of {words.plural(summary.rate_samples.get(name, 0), 'run')}",
            href=runs(having=f"of:{name}"),
            change=rate_change(moved.rates.get(name), is_judged=False),
            about=about(meaning.strip()),
        )


def _incidents(visit: Visit, found: Page[IncidentView]) -> Element:
    worst = found.items[:_MOST_INCIDENTS]
    total = f"{len(found.items)}{'+' if found.next else ''}"
    return card(
        "Open incidents",
        incident_table(visit, worst, brief=True, otherwise=empty("No open incidents")),
        tools=link(
            f"View all ({total})" if found.items else "Past incidents",
            visit.url("incidents", status=None if found.items else "resolved"),
        ),
    )
