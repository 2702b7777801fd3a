"""The signal behind an incident, against its threshold."""

from datetime import UTC, datetime, timedelta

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
    if history.run_id:
        source = link("Latest run", visit.run_url(history.run_id))
    else:
        source = muted(f"Per {words.step(history.step_seconds or 0)}, UTC")
    return card(
        history.signal, _chart(visit, incident, history), tools=source, about=f"{history.meaning}."
    )


def _chart(visit: Visit, incident: IncidentDetail, history: SignalHistory) -> Element:
    label, values = (
        f"{history.signal} against its threshold",
        [point.value for point in history.points],
    )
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
    return charts.chart(
        label,
        [charts.line(history.signal, list(map(charts.axis_time, times)), values)],
        history.unit,
        threshold=threshold,
        period=(times[0], times[-1] + timedelta(seconds=history.step_seconds)),
        markers=markers,
    )
