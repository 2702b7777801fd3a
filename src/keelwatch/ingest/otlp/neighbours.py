"""Corrects the spans of a trace by their neighbours in the request.

A call and the span around it end within moments of each other, so they nearly always travel
together. For those that do not, see runs/twins.py and runs/endings.py.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias

from keelwatch.ingest.otlp.spans import Span
from keelwatch.runs.events import Event, ModelCall, RunFinished, RunStarted, ToolCall, seconds
from keelwatch.runs.state import Sighting
from keelwatch.runs.twins import are_twins, sighting_of

# By span id. The span's main event comes first.
Read: TypeAlias = dict[str | None, tuple[Span, list[Event]]]

_NESTED_WITHIN = 4
# How many calls may end between the two reports of one.
_TWIN_WITHIN = 32


class Report(NamedTuple):
    """One span's report of a model call."""

    call: ModelCall
    events: list[Event]


def correct(read: Read) -> set[int]:
    """Returns the `id()` of each model call that was reported twice."""
    paired = _drop_nested_reports(read)
    paired |= _drop_twins(read, paired)
    _mark_sub_agents(read)
    _name_sub_agents_calls(read)
    return paired


def twins(reports: Iterable[Report]) -> Iterator[tuple[Report, Report]]:
    """Reports of one call, the one that ended first before the other. None is in two pairs."""
    unpaired: deque[tuple[Report, Sighting]] = deque(maxlen=_TWIN_WITHIN)
    for report in sorted(reports, key=lambda report: seconds(report.call)):
        sighting = sighting_of(report.call)
        for position, (earlier, its_sighting) in enumerate(unpaired):
            if are_twins(its_sighting, sighting):
                del unpaired[position]
                yield earlier, report
                break
        else:
            unpaired.append((report, sighting))


def _drop_nested_reports(read: Read) -> set[int]:
    """A framework and the client library below it may both report a call."""
    repeats: list[tuple[list[Event], Event]] = []
    paired = set()
    for span, events in read.values():
        parent = read.get(span.parent_id)
        if events and parent and parent[1] and parent[0] is not span:
            call, outer = events[0], parent[1][0]
            if type(call) is ModelCall and type(outer) is ModelCall:
                is_outer_better = outer.input_tokens and not call.input_tokens
                repeats.append((events, call) if is_outer_better else (parent[1], outer))
                call.agent = call.agent or outer.agent
                paired |= {id(call), id(outer)}
            elif type(call) is ToolCall and type(outer) is ToolCall and call.tool == outer.tool:
                outer.server, outer.error = outer.server or call.server, outer.error or call.error
                if outer.args is None and outer.result is None:
                    outer.args, outer.result = call.args, call.result
                outer.span_id = call.span_id  # Any sub-agent is below the inner one.
                repeats.append((events, call))
    for events, repeat in repeats:
        _drop(repeat, events)
    return paired


def _drop_twins(read: Read, nested: set[int]) -> set[int]:
    """Some frameworks do not pass on their context, so the two are not parent and child."""
    reports = [
        Report(events[0], events)
        for _, events in read.values()
        if events and type(events[0]) is ModelCall and id(events[0]) not in nested
    ]
    paired: set[int] = set()
    if len({report.call.reporter for report in reports}) > 1:
        for earlier, later in twins(reports):
            is_earlier_better = earlier.call.input_tokens and not later.call.input_tokens
            _drop(*(later if is_earlier_better else earlier))
            paired |= {id(earlier.call), id(later.call)}
    return paired


def _drop(repeat: Event, events: list[Event]) -> None:
    events[:] = [event for event in events if event is not repeat]


def _mark_sub_agents(read: Read) -> None:
    """The tool call would overrule its sub-agent's end anyway, but a rule might see it first."""
    for span, events in read.values():
        for event in events:
            if type(event) is RunFinished and event.scope == "agent" and _is_in_tool(span, read):
                event.scope = "sub_agent"


def _name_sub_agents_calls(read: Read) -> None:
    """Several sub-agents that each make the same call are no loop, so each call gets its agent.

    One agent's calls are left alone: its earlier ones came before its name was known.
    """
    names = {
        span.span_id: events[0].agent
        for span, events in read.values()
        if events and type(events[0]) is RunStarted and events[0].agent and span.parent_id
    }
    for span, events in read.values() if len(set(names.values())) > 1 else ():
        if events and type(events[0]) is ToolCall and not events[0].agent:
            above = (outer.span_id for outer, _ in _spans_above(span, read))
            events[0].agent = next((names[span_id] for span_id in above if span_id in names), None)


def _is_in_tool(span: Span, read: Read) -> bool:
    return any(events and type(events[0]) is ToolCall for _, events in _spans_above(span, read))


def _spans_above(span: Span, read: Read) -> Iterator[tuple[Span, list[Event]]]:
    for _ in range(_NESTED_WITHIN):
        if (parent := read.get(span.parent_id)) is None:
            return
        yield parent
        span = parent[0]
