"""Corrects spans by their neighbours in the request.

A call and the span around it end within moments of each other, so they nearly always travel
together. For those that do not, see runs/twins.py and runs/endings.py.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple, TypeAlias

from keelwatch.ingest.otlp.spans import Span
from keelwatch.runs.events import Event, ModelCall, RunFinished, RunStarted, ToolCall
from keelwatch.runs.state import Sighting
from keelwatch.runs.twins import are_twins, sighting_of

# By trace id and span id. The span's main event comes first.
Read: TypeAlias = dict[tuple[str, str | None], tuple[Span, list[Event]]]

_NESTED_WITHIN = 4
# How many calls may end between the two reports of one.
_TWIN_WITHIN = 32


class _Report(NamedTuple):
    """One span's report of a model call."""

    span: Span
    call: ModelCall
    events: list[Event]


def count_calls_once(read: Read) -> None:
    """A framework and the client library below it may both report a call."""
    repeats: list[tuple[list[Event], Event]] = []
    nested = set()
    reporters = set()
    for span, events in read.values():
        call = events[0] if events else None
        if type(call) is ModelCall:
            reporters.add(span.scope)
        parent = read.get((span.trace_id, span.parent_id))
        if call and parent and parent[1] and parent[0] is not span:
            outer = parent[1][0]
            if type(call) is ModelCall and type(outer) is ModelCall:
                is_outer_better = outer.input_tokens and not call.input_tokens
                repeats.append((events, call) if is_outer_better else (parent[1], outer))
                call.agent = call.agent or outer.agent
                nested |= {id(call), id(outer)}
            elif type(call) is ToolCall and type(outer) is ToolCall and call.tool == outer.tool:
                outer.server = outer.server or call.server
                repeats.append((events, call))
    for events, repeat in repeats:
        _drop(repeat, events)

    # Some frameworks do not pass on their context, so the two are not parent and child.
    if len(reporters) > 1:
        reports = [
            _Report(span, events[0], events)
            for span, events in read.values()
            if events and type(events[0]) is ModelCall and id(events[0]) not in nested
        ]
        reports.sort(key=lambda report: report.span.end_ns)
        _drop_twins_in_other_traces(_drop_twins_in_one_trace(reports))


def _drop_twins_in_one_trace(reports: list[_Report]) -> list[_Report]:
    """Returns the reports that have no twin there."""
    paired = set()
    for earlier, later in _twins(reports, lambda report: report.span.trace_id):
        is_earlier_better = earlier.call.input_tokens and not later.call.input_tokens
        repeat = later if is_earlier_better else earlier
        _drop(repeat.call, repeat.events)
        paired |= {id(earlier), id(later)}
    return [report for report in reports if id(report) not in paired]


def _drop_twins_in_other_traces(reports: list[_Report]) -> None:
    """With no span around it, the client's report is a trace of its own, and would be a run."""

    def usage(report: _Report) -> Hashable:
        call = report.call
        return call.service, call.input_tokens or 0, call.output_tokens or 0, bool(call.error)

    for pair in _twins(reports, usage):
        if alone := [report for report in pair if report.span.parent_id is None]:
            alone[0].events.clear()


def _twins(
    reports: list[_Report], group_of: Callable[[_Report], Hashable]
) -> Iterator[tuple[_Report, _Report]]:
    """Pairs within a group, of reports that are sorted by their ends. None is in two pairs."""
    unpaired: dict[Hashable, deque[tuple[_Report, Sighting]]]
    unpaired = defaultdict(lambda: deque(maxlen=_TWIN_WITHIN))
    for report in reports:
        candidates, sighting = unpaired[group_of(report)], sighting_of(report.call)
        for position, (earlier, its_sighting) in enumerate(candidates):
            if are_twins(its_sighting, sighting):
                del candidates[position]
                yield earlier, report
                break
        else:
            candidates.append((report, sighting))


def _drop(repeat: Event, events: list[Event]) -> None:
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
