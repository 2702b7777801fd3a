"""The overview's table of services."""

from keelwatch.dashboard import words
from keelwatch.dashboard.cards import trends
from keelwatch.dashboard.elements import Element, Node
from keelwatch.dashboard.tiles import rate_change
from keelwatch.dashboard.visit import Visit
from keelwatch.dashboard.widgets import (
    Column,
    badge,
    card,
    csv_link,
    empty,
    link,
    place,
    table,
)
from keelwatch.incidents.views import IncidentView
from keelwatch.metrics.views import ServiceFigures

_MOST_SERVICES = 15


def services_card(
    visit: Visit, services: list[ServiceFigures], unresolved: list[IncidentView]
) -> Node:
    """`unresolved` has the most urgent first."""

    def runs(of: ServiceFigures, text: Node, **filters: str) -> Element:
        return link(
            text, visit.url("runs", service=of.service, environment=of.environment, **filters)
        )

    def name(of: ServiceFigures) -> Element:
        narrowed = visit.here(service=of.service, environment=of.environment)
        return link(place(of.service, of.environment), narrowed)

    def incidents(of: ServiceFigures) -> Node:
        own = [i for i in unresolved if (i.service, i.environment) == (of.service, of.environment)]
        if not own:
            return None
        worst = badge(own[0].severity, words.plural(len(own), "incident"))
        return link(worst, visit.url("incidents", service=of.service, environment=of.environment))

    shown = services if "all" in visit.params else services[:_MOST_SERVICES]
    rows = table(
        shown,
        Column("Service", name, "wide"),
        Column("", incidents, "extra"),
        Column("Outcomes", lambda s: trends.split(s.outcomes), "extra"),
        Column(
            "Completion",
            lambda s: runs(s, words.percent(s.task_completion_rate), status="ended"),
            "num",
        ),
        Column("Change", lambda s: rate_change(s.completion_change), "num.extra"),
        Column(
            "Recovery",
            lambda s: runs(s, words.percent(s.recovery_rate), having="troubled"),
            "num.extra",
        ),
        Column(
            "Cost per task",
            lambda s: runs(s, words.money(s.cost_per_completed_task_usd), having="priced"),
            "num.extra",
        ),
        Column("Median run", lambda s: words.duration(s.run_latency_p50_ms), "num.extra"),
        Column("Running", lambda s: runs(s, words.count(s.running), status="running"), "num.extra"),
        Column("Ended", lambda s: runs(s, words.count(s.ended), status="ended"), "num"),
        key=lambda s: (s.service, s.environment),
        otherwise=empty("No runs in this period"),
    )
    more = link(f"Show all {len(services)}", visit.here(all=1)) if shown != services else None
    return card(
        "Services",
        rows,
        tools=(more, csv_link(visit, "services")),
        about="Ranked by the share of their ended runs that did not complete. The figures are "
        "defined as in the tiles above, and each leads to its runs.",
    )
