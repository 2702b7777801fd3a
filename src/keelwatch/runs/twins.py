"""Knows a call that two instrumentations report, such as a framework's and its client library's.

The two reports end at about the same time, so they arrive one after the other.
"""

from typing import TypeVar

from xxhash import xxh3_64_hexdigest

from keelwatch.runs.events import BaseEvent, Message, Metered, ModelCall, ToolCall, Usage, seconds
from keelwatch.runs.progress import has_content
from keelwatch.runs.state import Run, Sighting

Kind = TypeVar("Kind", Message, Usage)

_MARGIN = 0.05
# A start is worked out from an end in floating point.
_ROUNDING = 1e-6


def sighting_of(call: ToolCall | ModelCall) -> Sighting:
    ended_at = seconds(call)
    began_at = ended_at - (call.duration_ms or 0) / 1000
    if isinstance(call, ToolCall):
        return Sighting(
            call.reporter, began_at, ended_at, call.tool, None, has_content(call.digest)
        )
    return Sighting(call.reporter, began_at, ended_at, None, call.input_tokens)


def are_twins(one: Sighting, other: Sighting) -> bool:
    if one.reporter == other.reporter or one.tool != other.tool:
        return False
    if one.input_tokens and other.input_tokens:
        # Ends can be far apart: a slow export may come between them, and a framework may end its
        # span as soon as it has a stream to read.
        gap = max(one.began_at, other.began_at) - min(one.ended_at, other.ended_at)
        return one.input_tokens == other.input_tokens and gap < _MARGIN
    outer, inner = sorted((one, other), key=lambda seen: seen.began_at - seen.ended_at)
    return (
        outer.began_at - _ROUNDING <= inner.began_at < outer.ended_at - _ROUNDING
        and abs(outer.ended_at - inner.ended_at) < _MARGIN
    )


def rest_of_second_report(run: Run, call: ToolCall | ModelCall) -> Message | Usage | None:
    """What is left to keep of a call that the run has just counted. None for a new call."""
    latest, sighting = run.latest_call, sighting_of(call)
    if latest is None or not are_twins(latest, sighting):
        run.latest_call = sighting
        return None
    if sighting.input_tokens and not latest.input_tokens:
        usage = _recast(call, Usage, Metered)
        usage.source = str(call.id)
        return usage
    message = _recast(call, Message, BaseEvent)
    if type(call) is ToolCall and call.digest and sighting.has_content and not latest.has_content:
        # Loop detection could make nothing of the first report.
        message.tool, message.call_id = call.tool, call.id or "twin"
        message.args_hash = message.result_hash = xxh3_64_hexdigest(call.digest)
    return message


def _recast(call: ToolCall | ModelCall, kind: type[Kind], shared: type[BaseEvent]) -> Kind:
    return kind(**{field: getattr(call, field) for field in shared.__struct_fields__})
