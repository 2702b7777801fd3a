"""Turns the spans of one request into events. It remembers nothing from one to the next."""

import re
from collections.abc import Iterable, Iterator

from keelwatch.ingest.batch import EARLIEST, InvalidEventError, checked_time
from keelwatch.ingest.otlp import meanings, neighbours, overrides
from keelwatch.ingest.otlp.dialects import read_span, shipit
from keelwatch.ingest.otlp.errors import is_pause
from keelwatch.ingest.otlp.spans import Attributes, Resource, Span, Trace, first, name, under
from keelwatch.ingest.otlp.strays import Strays
from keelwatch.runs.events import MAX_MILLISECONDS, Event
from keelwatch.runs.state import SAMPLED_LABEL

# What reading attributes of the wrong shape raises.
MISSHAPEN = (ValueError, TypeError, AttributeError, LookupError, ArithmeticError, RecursionError)

_SAMPLING_STATE = re.compile(r"\bot=[^,]*\b(?:th:0*[1-9a-f]|p:[1-9])")
_SESSION = (
    "gen_ai.conversation.id",
    "session.id",
    "traceloop.association.properties.thread_id",
    "ai.telemetry.metadata.sessionId",
)
_lacks_session = frozenset(_SESSION).isdisjoint
_EARLIEST_NS, _LONGEST_NS = int(EARLIEST) * 10**9, MAX_MILLISECONDS * 10**6


def translate(
    traces: Iterable[Trace], now: float, *, has_own: bool = True
) -> Iterator[Event | InvalidEventError]:
    """The events, and one error for each bad span. `has_own`: may any have keelwatch.* keys?

    Each trace is handed on before the next is read, while it is still in the core's cache.
    """
    strays = Strays()
    for trace in traces:
        read: neighbours.Read = {}
        for span in trace:
            if isinstance(span, InvalidEventError):
                yield span
                continue
            try:
                read[span.span_id] = span, _events_of(span, now, has_own)
            except MISSHAPEN as error:
                yield InvalidEventError(None, f"span {span.span_id}: {str(error)[:200]}")
        paired = neighbours.correct(read) if len(read) > 1 else ()
        for span, events in read.values():
            if not strays.holds(span, events, paired):
                yield from events
    yield from strays.events()


def identify(events: list[Event], resource: Resource, attributes: Attributes) -> None:
    """Say whose the events are, where they do not say so themselves."""
    session_id = None if _lacks_session(attributes) else name(first(attributes, *_SESSION))
    for event in events:
        event.service = event.service or resource.service
        event.release = event.release or resource.release
        event.environment = event.environment or resource.environment
        event.session_id = event.session_id or session_id


def _events_of(span: Span, now: float, has_own: bool) -> list[Event]:
    own = span.resource.own | under("keelwatch.", span.attributes) if has_own else None
    if own and overrides.is_skipped(own):
        return []
    events = read_span(span)
    if span.events:
        events += _from_span_events(span, is_read=bool(events))
    if not events and not (own and overrides.has_own_event(own)):
        if span.parent_id or shipit.MARK in span.attributes:
            return []
        # A hand-written loop has no agent span, so its run lasts as long as its trace.
        events = [meanings.finish(span, "trace")]

    _check_times(span, now)
    if (span.trace_state or "SampleRate" in span.attributes) and _is_sampled(span):
        for event in events:
            event.labels = {SAMPLED_LABEL: True}
    if own:
        events = overrides.apply(own, events, span.trace_id, span.span_id, span.end_ns / 1e9)
    identify(events, span.resource, span.attributes)
    return events


def _is_sampled(span: Span) -> bool:
    one_in = span.attributes.get("SampleRate", 1)
    return bool(_SAMPLING_STATE.search(span.trace_state)) or one_in not in (1, "1")


def _from_span_events(span: Span, *, is_read: bool) -> list[Event]:
    events: list[Event] = [meanings.pause(span)] if not is_read and is_pause(span) else []
    for number, (called, time_ns, attributes) in enumerate(span.events):
        if called == meanings.EVALUATION:
            at = time_ns if span.start_ns <= time_ns <= span.end_ns else span.end_ns
            if score := meanings.score(span.trace_id, f"{span.span_id}:{number}", at, attributes):
                events.append(score)
    return events


def _check_times(span: Span, now: float) -> None:
    if not 0 <= span.end_ns - span.start_ns <= _LONGEST_NS:
        raise InvalidEventError("endTimeUnixNano", "must follow startTimeUnixNano, within 115 days")
    if span.start_ns < _EARLIEST_NS or span.end_ns * 1e-9 > now:
        checked_time(span.start_ns / 1e9, now)
        checked_time(span.end_ns / 1e9, now)
