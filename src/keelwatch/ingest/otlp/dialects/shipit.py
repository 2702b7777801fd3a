"""shipit-agent's own exporter: a span for each event of its stream, each in a trace of its own."""

import ast
import json
from collections.abc import Iterable
from typing import Any

from keelwatch.ingest.otlp.spans import Span, name, under
from keelwatch.runs.events import Event, Message, RunFinished, ToolCall, ToolStarted
from keelwatch.runs.halves import arguments_half, result_half
from keelwatch.shipit.events import Fields, translate

MARK = "shipit.event.type"

# The exporter writes these with repr().
_STRUCTURED = ("arguments", "usage", "metadata", "summary", "inner")
_LONGEST_STRUCTURE = 2**20


def read(span: Span) -> list[Event]:
    attributes = span.attributes
    # The async runtime names no run, and its session is the nearest thing.
    session = attributes.get("shipit.trace_id") or span.trace_id
    payload = {"run_id": session} | under("shipit.payload.", attributes)
    payload |= {key: _structure(payload[key]) for key in _STRUCTURED if key in payload}
    events = translate(
        str(attributes[MARK]),
        str(attributes.get("shipit.event.message", "")),
        payload,
        span.start_ns / 1e9,
        name(attributes.get("shipit.metadata.agent_name")),
    )
    if events and (half := _half(events[0], _inner(span) or payload)):
        half.time, half.agent = events[0].time, events[0].agent
        events.append(half)
    return events


def count_sub_agents_once(spans: Iterable[tuple[Span, list[Event]]]) -> None:
    """A sub-agent's events come twice: wrapped in its parent's, and as a run of its own."""
    ours = [(span, events, _inner(span)) for span, events in spans if MARK in span.attributes]
    inner_runs = {str(inner.get("run_id")) for _, _, inner in ours if inner}
    here = set()
    for span, events, _ in ours:
        if (run_id := str(span.attributes.get("shipit.payload.run_id"))) in inner_runs:
            here.add((run_id, str(span.attributes.get("shipit.payload.sequence"))))
            events.clear()
    for span, events, inner in ours:
        matters = events or span.attributes.get("shipit.payload.inner_type") == "run_started"
        if inner and matters and (str(inner.get("run_id")), str(inner.get("sequence"))) not in here:
            events.append(_set_aside(span, inner))


def _set_aside(span: Span, inner: Fields) -> RunFinished:
    """The sub-agent's own span went in another request, and may have begun a run."""
    return RunFinished(
        run_id=name(inner.get("run_id")) or span.trace_id,
        id="set aside",
        time=span.start_ns / 1e9,
        agent=name(span.attributes.get("shipit.payload.agent")),
        service=span.resource.service,
        parent_run_id=name(span.attributes.get("shipit.payload.run_id")),
        status="cancelled",
        reason="counted_in_its_parent",
    )


def _half(event: Event, payload: Fields) -> Message | None:
    """A call's arguments are in one span, and its result in another."""
    key = ":".join(str(payload.get(part))[:64] for part in ("run_id", "iteration", "call_id"))
    if isinstance(event, ToolStarted):
        return arguments_half(event.run_id, key, event.tool, event.args)
    if isinstance(event, ToolCall) and event.result is not None:
        return result_half(event.run_id, key, event.result)
    return None


def _inner(span: Span) -> Fields | None:
    inner = _structure(span.attributes.get("shipit.payload.inner"))
    return inner if isinstance(inner, dict) else None


def _structure(text: Any) -> Any:
    if not isinstance(text, str) or len(text) > _LONGEST_STRUCTURE:
        return text
    try:
        # Through JSON, because a literal can also be a set, bytes or a complex number.
        return json.loads(json.dumps(ast.literal_eval(text), ensure_ascii=False).encode())
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return text
