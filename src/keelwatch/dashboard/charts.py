"""Plotly figures, as plain dicts: building `go.Figure` objects would slow ingest down.

Colours are the stylesheet's variables, which the browser fills in for the theme in force.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from html import escape, unescape
from typing import Any

from keelwatch.dashboard.elements import Element, h

Trace = dict[str, Any]

SERIES_COLOURS = tuple(f"var(--series-{number})" for number in range(1, 6))
DASHES = ("solid", "solid", "dash", "dot", "dashdot")
_FEW = 6  # Below this, Plotly would put ticks between whole numbers.
_UNITS = {
    "ratio": {"tickformat": ".0%", "hoverformat": ".1%"},
    "duration": {"tickformat": ".3~s", "hoverformat": ".3~s", "ticksuffix": "s"},
    "money": {"tickformat": "$.3~r", "hoverformat": "$.3~r"},
    "count": {"tickformat": "~s", "hoverformat": ",d"},
    "number": {"tickformat": ".3~r", "hoverformat": ".3~r"},
}


@dataclass(frozen=True)
class Marker:
    at: datetime
    text: str
    kind: str  # release or incident
    url: str


def axis_time(moment: datetime) -> str:
    """With no zone, so that Plotly shows it as it is: in UTC."""
    return f"{moment:%Y-%m-%d %H:%M:%S}"


def in_the_middle(first: datetime, step_seconds: int) -> dict[str, Any]:
    """A figure is drawn halfway through its step, or a drop would seem to precede its cause."""
    return {
        "xperiod": step_seconds * 1000,
        "xperiod0": axis_time(first),
        "xperiodalignment": "middle",
    }


def line(
    name: str, x: Sequence[Any], y: Sequence[float | None], number: int = 0, **more: Any
) -> Trace:
    # A point between two gaps has no line, so it needs a marker to be seen at all.
    padded = [None, *y, None]
    sizes = [6 if padded[n] is None and padded[n + 2] is None else 0 for n in range(len(y))]
    return {
        "type": "scatter",
        "mode": "lines+markers",
        "name": _plain(name),
        "x": x,
        "y": y,
        "line": {"color": SERIES_COLOURS[number], "width": 2, "dash": DASHES[number]},
        "marker": {"size": sizes, "line": {"width": 0}, "opacity": 1},
        **more,
    }


def bars(name: str, x: Sequence[Any], y: Sequence[float | None], colour: Any, **more: Any) -> Trace:
    return {
        "type": "bar",
        "name": _plain(name),
        "x": x,
        "y": y,
        "marker": {"color": colour},
        **more,
    }


def chart(
    label: str,
    traces: list[Trace],
    unit: str,
    *,
    markers: Iterable[Marker] = (),
    threshold: tuple[float, str] | None = None,
    period: tuple[datetime, datetime] | None = None,
    legend: list[Element] | None = None,
    y_axis: dict[str, Any] | None = None,
    sets_period: bool = False,
) -> Element:
    """Over a `period`, or else over a run's steps.

    With `sets_period`, dragging across it makes that stretch the period of the whole page.
    """
    marked = [marker for marker in markers if period and period[0] <= marker.at <= period[1]]
    axis = {"zeroline": False, "gridcolor": "var(--line)"}
    layout = {
        # Fixed, because Plotly draws a figure again for each margin that it works out itself.
        "margin": {"l": 54, "r": 16, "t": 22, "b": 30 if period else 44, "autoexpand": False},
        "font": {"family": "var(--font)", "size": 11, "color": "var(--muted)"},
        "paper_bgcolor": "rgba(0,0,0,0)",
        "plot_bgcolor": "rgba(0,0,0,0)",
        "barmode": "stack",
        "bargap": 0.18,
        "hovermode": "x unified",
        "hoverlabel": {
            "bgcolor": "var(--surface)",
            "bordercolor": "var(--line-strong)",
            "font": {"color": "var(--text)", "size": 12},
            "namelength": 40,
        },
        "showlegend": False,
        "xaxis": axis
        | {"showgrid": False, "nticks": 7, "spikethickness": -2, "ticklabelstandoff": 4}
        | (_TIME | {"range": list(map(axis_time, period))} if period else _STEPS),
        "yaxis": axis
        | {"rangemode": "tozero", "fixedrange": True, "nticks": 6, "ticklabelstandoff": 6}
        | _UNITS[unit]
        | ({"dtick": 1} if unit == "count" and _tallest(traces) < _FEW else {})
        | (y_axis or {}),
        "shapes": [_vertical_line(marker) for marker in marked if marker.kind == "release"],
        "annotations": [_flag(marker) for marker in marked],
    }
    if threshold:
        _add_threshold(layout, *threshold)
    figure = {"data": traces, "layout": layout}
    return h(
        ".chart",
        h("Chart", figure=figure, label=label, setsPeriod=sets_period),
        h("ul.key", legend or _legend(traces, marked)),
    )


_STEPS = {
    "type": "category",
    "nticks": 20,
    "tickangle": 0,
    "title": {"text": "Step", "standoff": 4, "font": {"size": 11}},
}
_TIME = {
    "type": "date",
    "hoverformat": "%-d %b %H:%M UTC",
    "tickformatstops": [
        {"dtickrange": [None, 59_999], "value": "%H:%M:%S"},
        {"dtickrange": [59_999, 86_399_999], "value": "%H:%M"},
        {"dtickrange": [86_399_999, None], "value": "%-d %b"},
    ],
}


def _tallest(traces: list[Trace]) -> float:
    stacks = zip(*(trace["y"] for trace in traces), strict=True)
    return max((sum(filter(None, stack)) for stack in stacks), default=0)


def _plain(text: str) -> str:
    """Plotly reads tags in names and labels."""
    return escape(text, quote=False)


def _vertical_line(marker: Marker) -> dict[str, Any]:
    at = axis_time(marker.at)
    style = {"color": "var(--muted)", "width": 1, "dash": "dot"}
    return {"type": "line", "x0": at, "x1": at, "yref": "paper", "y0": 0, "y1": 1, "line": style}


_FLAGS = {"release": ("◆", "var(--text)"), "incident": ("▼", "var(--bad)")}


def _flag(marker: Marker) -> dict[str, Any]:
    symbol, colour = _FLAGS[marker.kind]
    return {
        "x": axis_time(marker.at),
        "y": 1,
        "yref": "paper",
        "yanchor": "bottom",
        "showarrow": False,
        "text": symbol,
        "font": {"color": colour, "size": 11},
        "hovertext": _plain(marker.text),
        "name": marker.url,
    }


def _add_threshold(layout: dict[str, Any], value: float, label: str) -> None:
    style = {"color": "var(--bad)", "width": 1.5, "dash": "dash"}
    across = {"xref": "paper", "x0": 0, "x1": 1, "y0": value, "y1": value}
    layout["shapes"].append({"type": "line", "line": style, **across})
    corner = {"xref": "paper", "x": 0, "y": value, "xanchor": "left", "yanchor": "bottom"}
    font = {"color": "var(--bad-text)"}
    layout["annotations"].append(
        {"text": _plain(label), "showarrow": False, "font": font, **corner}
    )


def _legend(traces: list[Trace], markers: list[Marker]) -> list[Element]:
    """Plotly's own legend takes room from the plot as it wraps."""
    entries = []
    for trace in traces if len(traces) > 1 else ():
        look = trace.get("line") or trace["marker"]
        swatch = h(f"i.{look.get('dash', 'block')}", style={"color": look["color"]})
        entries.append(h("li", swatch, unescape(trace["name"])))
    for kind in sorted({marker.kind for marker in markers}):
        symbol, colour = _FLAGS[kind]
        entries.append(h("li", h("span", symbol, style={"color": colour}), kind.capitalize()))
    return entries
