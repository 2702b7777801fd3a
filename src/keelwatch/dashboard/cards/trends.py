"""The overview's charts."""

from datetime import timedelta
from itertools import pairwise
from typing import Any

from keelwatch.dashboard import charts, words
from keelwatch.dashboard.charts import Marker
from keelwatch.dashboard.elements import Element, Node, h
from keelwatch.dashboard.visit import Visit
from keelwatch.dashboard.widgets import card, empty, link, muted, place
from keelwatch.incidents.forms import IncidentQuery
from keelwatch.metrics.views import Outcomes, Overview, Trend
from keelwatch.releases.releases import ReleaseQuery

_MOST_MARKERS = 25
_OUTCOMES = (
    "Verified and rejected runs completed, and their user said whether the task was done. "
    "Unverified ones completed with no word from their user. Lost ones fell silent. "
    "Click a bar for its runs."
)


def markers(visit: Visit) -> list[Marker]:
    """The latest releases and incidents of the period."""
    backend, wanted = visit.backend, visit.filters.model_dump()
    releases = (
        Marker(
            r.began_at,
            f"{r.service} {r.name}",
            "release",
            visit.release_url(r.service, r.environment, r.name),
        )
        for r in backend.releases.search(
            visit.project, ReleaseQuery(**wanted, limit=_MOST_MARKERS)
        ).items
    )
    incidents = (
        Marker(incident.opened_at, incident.title, "incident", visit.incident_url(incident.id))
        for incident in backend.on_call.incidents.search(
            visit.project, IncidentQuery(**wanted, limit=_MOST_MARKERS)
        ).items
    )
    return [*releases, *incidents]


def completion(overview: Overview, marked: list[Marker]) -> Element:
    times = _times(overview.trend)
    # By name, so that a service keeps its colour when the ranking changes.
    by_name = sorted(overview.lines, key=lambda line: (line.service, line.environment))
    lines = [
        charts.line(
            place(line.service, line.environment),
            times,
            line.rates,
            number,
            customdata=line.ended,
            hovertemplate="%{y} of %{customdata:,}",
        )
        for number, line in enumerate(by_name)
    ]
    if len(overview.services) > len(lines):
        lines = [*(line | {"opacity": 0.4} for line in lines), _all_services(overview.trend)]
    share_axis = {"range": [0, 1.04], "dtick": 0.25}
    return card(
        "Task completion over time",
        _over_time(
            "Task completion", overview.trend, lines, "ratio", markers=marked, y_axis=share_axis
        )
        if overview.summary.ended
        else empty("No run ended in this period"),
        tools=_step(overview.trend),
        about="For the five most troubled services. Drag across a chart to zoom the whole page.",
    )


def _all_services(trend: Trend) -> charts.Trace:
    rates = [point.task_completion_rate for point in trend.points]
    bold = {"color": "var(--text)", "width": 2.5, "dash": "solid"}
    return charts.line("All services", _times(trend), rates) | {"line": bold}


def outcomes(visit: Visit, overview: Overview) -> Element:
    trend = overview.trend
    # The first and the last bar are cut by the period itself.
    starts = [max(point.time, overview.summary.since or point.time) for point in trend.points]
    edges = [*(f"{start:%FT%TZ}" for start in starts), visit.filters.until]
    periods = [visit.url("runs", status="ended", since=a, until=b) for a, b in pairwise(edges)]
    stacked = [
        charts.bars(
            words.sentence(outcome),
            _times(trend),
            [getattr(point.outcomes, outcome) for point in trend.points],
            f"var(--{outcome})",
            meta={"urls": periods} if outcome == "verified" else None,
        )
        for outcome in Outcomes.model_fields
    ]
    legend = [
        h(
            "li",
            h("i.block", style={"color": f"var(--{outcome})"}),
            link(
                (words.sentence(outcome), " ", h("b", words.count(number))),
                visit.url("runs", outcome=outcome),
            ),
        )
        for outcome, number in overview.summary.outcomes
    ]
    return card(
        "Outcomes",
        _over_time("Ended runs by outcome", trend, stacked, "count", legend=legend)
        if overview.summary.ended
        else empty("No run ended in this period"),
        tools=_step(trend),
        about=_OUTCOMES,
    )


def latency(visit: Visit, overview: Overview, marked: list[Marker]) -> Element:
    trend, summary = overview.trend, overview.summary
    ranks = {"p50": "tool_latency_p50_ms", "p99": "tool_latency_p99_ms"}
    lines = [
        charts.line(
            f"{rank} {words.duration(getattr(summary, field))}",
            _times(trend),
            [(ms := getattr(point, field)) and ms / 1000 for point in trend.points],
            number,
            hovertemplate=f"{rank}: %{{y}}<extra></extra>",
        )
        for number, (rank, field) in enumerate(ranks.items())
    ]
    return card(
        "Tool latency",
        _over_time("Tool latency", trend, lines, "duration", markers=marked)
        if summary.tool_latency_p99_ms is not None
        else empty("No timed tool calls in this period"),
        tools=link("By tool", visit.url("tools")),
        about="The median and 99th percentile of all tool calls, within 1% of exact.",
    )


def split(counts: Outcomes) -> Node:
    """One bar, divided by outcome."""
    present = [(outcome, number) for outcome, number in counts if number]
    label = ", ".join(f"{words.count(number)} {outcome}" for outcome, number in present)
    parts = (h("i", style={"flex": n, "color": f"var(--{outcome})"}) for outcome, n in present)
    return h(".split", parts, title=label, role="img", aria_label=label)


def _over_time(
    label: str, trend: Trend, traces: list[charts.Trace], unit: str, **more: Any
) -> Element:
    start, end = trend.points[0].time, trend.points[-1].time + timedelta(seconds=trend.step_seconds)
    traces = [trace | charts.in_the_middle(start, trend.step_seconds) for trace in traces]
    return charts.chart(label, traces, unit, period=(start, end), sets_period=True, **more)


def _times(trend: Trend) -> list[str]:
    return [charts.axis_time(point.time) for point in trend.points]


def _step(trend: Trend) -> Element:
    return muted(f"Per {words.step(trend.step_seconds)}")
