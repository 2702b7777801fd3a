"""Corrects spans by their neighbours in the request.

A call and the span around it end within moments of each other, so they nearly always travel
together. For those that do not, see runs/twins.py and runs/endings.py.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import TypeAlias

from keelwatch.ingest.otlp.spans import Span
from keelwatch.runs.events import Event, ModelCall, RunFinished, RunStarted, ToolCall
from keelwatch.runs.twins import are_twins, sighting_of

# By trace id and span id. The span's main event comes first.
Read: TypeAlias = dict[tuple[str, str | None], tuple[Span, list[Event]]]

_NESTED_WITHIN = 4


def count_calls_once(read: Read) -> None:
    """A framework and the client library below it may both report a call."""
    repeats: list[tuple[list[Event], Event]] = []
    calls = []
    for span, events in read.values():
        call = events[0] if events else None
        if type(call) is ModelCall:
            calls.append((span, call, events))
        parent = read.get((span.trace_id, span.parent_id))
        if call and parent and parent[1] and parent[0] is not span:
            outer = parent[1][0]
            if type(call) is ModelCall and type(outer) is ModelCall:
                is_outer_better = outer.input_tokens and not call.input_tokens
                repeats.append((events, call) if is_outer_better else (parent[1], outer))
                call.agent = call.agent or outer.agent
            elif type(call) is ToolCall and type(outer) is ToolCall and call.tool == outer.tool:
                outer.server = outer.server or call.server
                repeats.append((events, call))

    # Some frameworks do not pass on their context, so the two are not parent and child.
    if len({span.scope for span, _, _ in calls}) > 1:
        calls.sort(key=lambda found: (found[0].trace_id, found[0].end_ns))
        for (inner, call, events), (around, twin, others) in pairwise(calls):
            are_apart = inner.trace_id == around.trace_id and inner.parent_id != around.span_id
            if are_apart and are_twins(sighting_of(call), sighting_of(twin)):
                is_inner_better = call.input_tokens and not twin.input_tokens
                repeats.append((others, twin) if is_inner_better else (events, call))
    for events, repeat in repeats:
        events[:] = [event for event in events if event is not repeat]


def mark_sub_agents(read: Read) -> None:
    """The tool call would overrule its sub-agent's end anyway, but a rule might see it first."""
    for span, events in read.values():
        for event in events:
            if type(event) is RunFinished and event.scope == "agent" and _is_in_tool(span, read):
                event.scope = "sub_agent"


def name_sub_agents_calls(read: Read) -> None:
    """Several sub-agents that each make the same call are no loop, so each call gets its agent.

    One agent's calls are left alone: its earlier ones came before its name was known.
    """
    agents: dict[str, dict[str | None, str]] = defaultdict(dict)
    for span, events in read.values():
        if events and type(events[0]) is RunStarted and events[0].agent and span.parent_id:
            agents[span.trace_id][span.span_id] = events[0].agent
    several = {trace: names for trace, names in agents.items() if len(set(names.values())) > 1}
    for span, events in read.values() if several else ():
        names = several.get(span.trace_id)
        if names and events and type(events[0]) is ToolCall and not events[0].agent:
            above = (outer.span_id for outer, _ in _spans_above(span, read))
            events[0].agent = next((names[span_id] for span_id in above if span_id in names), None)


def _is_in_tool(span: Span, read: Read) -> bool:
    return any(events and type(events[0]) is ToolCall for _, events in _spans_above(span, read))


def _spans_above(span: Span, read: Read) -> Iterator[tuple[Span, list[Event]]]:
    for _ in range(_NESTED_WITHIN):
        if (parent := read.get((span.trace_id, span.parent_id))) is None:
            return
        yield parent
        span = parent[0]
