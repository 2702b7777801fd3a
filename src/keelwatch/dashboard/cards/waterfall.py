"""A run's calls on a time line, with firings and actions in place and content on demand."""

import json
from typing import Any

from keelwatch.dashboard import forms, words
from keelwatch.dashboard.elements import Element, Node, h
from keelwatch.dashboard.visit import Visit
from keelwatch.dashboard.widgets import badge, card, dotted, empty, facts, muted, snippet
from keelwatch.history.waterfall import Span, Waterfall

PAGE_SIZE = 200

_CONTENT = {
    "error": "Error",
    "reason": "Reason",
    "args": "Arguments",
    "result": "Result",
    "input": "Input",
    "output": "Output",
}
_PREFIXES = {
    "start": "Started",
    "agent": "Agent ",
    "child": "Child run ",
    "message": "Message ",
    "score": "Score ",
    "wait": "Waiting for a person",
    "firing": "Fired ",
    "action": "Action ",
    "end": "Finished",
    "feedback": "Feedback",
}
_MOST_TEXT = 140


def waterfall_card(visit: Visit, waterfall: Waterfall) -> Element:
    ticks = (h("span", words.duration(waterfall.length_ms * part)) for part in (0, 0.5, 1))
    ruler = h("li.span.ruler", h("span.step", "Step"), h("span"), h(".track", ticks), h("span"))
    rows = (
        _row(visit, waterfall, span, number)
        for number, span in enumerate(waterfall.spans, waterfall.offset)
    )
    digits = len(str(waterfall.run.steps))
    repeats, pager = waterfall.repeated_steps, _pager(visit, waterfall)
    return card(
        "Waterfall",
        pager,
        h("ol.waterfall", ruler, rows, style={"--step-width": f"{digits}ch"})
        if waterfall.spans
        else empty("Nothing has happened yet"),
        pager,
        tools=(
            h("span.muted.extra", "Click a row for its content"),
            badge("major", words.plural(repeats, "repeated step")) if repeats else None,
        ),
        about="A step repeats when its tool, arguments and result were all seen together before.",
    )


def _row(visit: Visit, waterfall: Waterfall, span: Span, number: int) -> Element:
    is_open = span.event_key is not None and visit.params.get("event") == str(span.event_key)
    href = _target(visit, span, is_open)
    is_delegated = span.agent not in (None, waterfall.run.agent)
    flags = {
        "repeat": span.repeats_step or span.resembles,
        "sought": span.step is not None and str(span.step) == visit.params.get("step"),
        "delegated": is_delegated and span.kind not in ("agent", "child"),
        **{state: span.status == state for state in ("error", "running", "shadow")},
    }
    what = h(
        ".what",
        h("span.name", _PREFIXES.get(span.kind), span.name),
        badge(span.status) if span.status else None,
        badge("major", f"Repeats step {span.repeats_step}") if span.repeats_step else None,
        h(
            "span.sub",
            dotted(span.agent if is_delegated and span.kind != "agent" else None, _detail(span)),
        ),
    )
    line = h(
        ".".join(
            ["a" if href else "div", "span", span.kind, *(f for f, on in flags.items() if on)]
        ),
        h("span.step", str(span.step or "")),
        what,
        h(".track", _bar(span, waterfall.length_ms)),
        h("span.took", "" if span.duration_ms is None else words.duration(span.duration_ms)),
        href=href,
        aria_expanded=is_open if span.event_key else None,
    )
    content = None
    if is_open and span.event_key:
        content = _content(
            visit.backend.history.event(visit.project, waterfall.run.run_id, span.event_key)
        )
    return h("li", line, content, key=f"e{span.event_key}" if span.event_key else str(number))


def _target(visit: Visit, span: Span, is_open: bool) -> str | None:
    if span.kind == "child":
        return visit.run_url(span.name)
    if span.event_key:
        return visit.here(event=None if is_open else span.event_key)
    return visit.incident_url(span.incident_id) if span.incident_id else None


def _detail(span: Span) -> Node:
    has_tokens = span.input_tokens is not None or span.output_tokens is not None
    return dotted(
        None if span.value is None else f"{span.value:g}",
        f"{words.count(span.input_tokens)} in, {words.count(span.output_tokens)} out"
        if has_tokens
        else None,
        None if span.cost_usd is None else words.money(span.cost_usd),
        words.shortened(span.text or span.resembles or "", _MOST_TEXT),
    )


def _bar(span: Span, length_ms: float) -> Element:
    scale = 100 / (length_ms or 1)
    left, width = min(span.start_ms * scale, 100), (span.duration_ms or 0) * scale
    return h("i", style={"left": f"{left:.2f}%", "width": f"{width:.2f}%"})


def _content(event: dict[str, Any]) -> Element:
    parts = [
        (h("h3", title), snippet(_as_text(event[field])))
        for field, title in _CONTENT.items()
        if field in event
    ]
    about = facts(
        {
            "Time": f"{event['time'][:23].replace('T', ' ').rstrip('Z')} UTC",
            "MCP server": event.get("server"),
            "Allowed by": event.get("allowed_by"),
        }
    )
    return h(".content.body", parts or muted("This event has no content."), about)


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)


def _pager(visit: Visit, waterfall: Waterfall) -> Node:
    if waterfall.total <= PAGE_SIZE and not waterfall.offset:
        return None
    last, end = max(0, waterfall.total - PAGE_SIZE), waterfall.offset + len(waterfall.spans)
    step = forms.text("step", type="number", min=1, placeholder="Go to step", aria_label="Step")
    moves = {
        "First": 0,
        "Earlier": max(0, waterfall.offset - PAGE_SIZE),
        "Later": min(end, last),
        "Last": last,
    }
    buttons = (
        h("a.button", text, href=visit.here(offset=to, step=None), data_top="")
        for text, to in moves.items()
        if to != waterfall.offset
    )
    return h(
        "footer.pager",
        forms.filter_form(visit, step, offset=None),
        muted(f"{waterfall.offset + 1:,} to {end:,} of {waterfall.total:,}"),
        h(".buttons", buttons),
    )
