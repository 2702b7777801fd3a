"""The signal behind an incident, against its threshold."""

from datetime import UTC, datetime, timedelta

from keelwatch.api.times import rfc3339
from keelwatch.dashboard import charts, words
from keelwatch.dashboard.elements import Element, Node
from keelwatch.dashboard.visit import Visit
from keelwatch.dashboard.widgets import card, link, muted
from keelwatch.history.signals import SignalHistory
from keelwatch.incidents.views import IncidentDetail
from keelwatch.rules.units import Kind, format_value


def signal_card(visit: Visit, incident: IncidentDetail) -> Node:
    if incident.kind in ("reported", "channel"):
        return None
    history = visit.backend.history.signal(
        visit.project, incident.id, visit.backend.config.of(visit.project)
    )
    if all(point.value is None for point in history.points):
        return None
    source: Node
    if history.run_id:
        source = link("Latest run", visit.run_url(history.run_id, step=_first_breach(history)))
    else:
        per_step = muted(f"Per {words.step(history.step_seconds or 0)}, UTC")
        source = (_calls_link(visit, incident, history), per_step)
    return card(
        history.signal, _chart(visit, incident, history), tools=source, about=f"{history.meaning}."
    )


def _first_breach(history: SignalHistory) -> int | None:
    return next((int(point.x) for point in history.points if point.breaches), None)


def _calls_link(visit: Visit, incident: IncidentDetail, history: SignalHistory) -> Node:
    """From a tool's signal to the runs that had such a call."""
    if history.signal == "tool_error_rate":
        text, which = "Failed calls", {"call_failed": 1}
    elif history.signal.startswith("tool_latency") and history.threshold is not None:
        text, which = "Slow calls", {"call_ms": round(history.threshold * 1000)}
    else:
        return None
    where = {"service": incident.service, "environment": incident.environment}
    period = {"since": rfc3339(history.points[0].x), "until": None}
    return link(text, visit.url("runs", tool=incident.subject, **where, **period, **which))


def _chart(visit: Visit, incident: IncidentDetail, history: SignalHistory) -> Element:
    label = f"{history.signal} against its threshold"
    values = [point.value for point in history.points]
    threshold = None
    if history.threshold is not None:
        limit = format_value(history.threshold, Kind[history.unit.upper()])
        threshold = history.threshold, f"Fires at {history.comparison} {limit}"
    if history.step_seconds is None:
        colours = ["var(--bad)" if p.breaches else "var(--unverified)" for p in history.points]
        steps = charts.bars(history.signal, [f"{p.x:.0f}" for p in history.points], values, colours)
        return charts.chart(label, [steps], history.unit, threshold=threshold)

    markers = [charts.Marker(incident.opened_at, "Opened", "incident", visit.here())]
    if change := incident.evidence.release_change:
        url = visit.release_url(incident.service, incident.environment, change.release)
        markers.append(charts.Marker(change.at, change.release, "release", url))
    times = [datetime.fromtimestamp(point.x, UTC) for point in history.points]
    line = charts.line(history.signal, list(map(charts.axis_time, times)), values)
    return charts.chart(
        label,
        [line | charts.in_the_middle(times[0], history.step_seconds)],
        history.unit,
        threshold=threshold,
        period=(times[0], times[-1] + timedelta(seconds=history.step_seconds)),
        markers=markers,
    )
