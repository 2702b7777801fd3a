"""Tells a sub-agent that was called as a tool from a real tool, whichever is heard of first.

Such a call stays a step. It is not counted as a tool call, because it lasts as long as the
sub-agent's whole run, and the sub-agent's own calls are counted already.
"""

from xxhash import xxh3_64_digest

from keelwatch.runs.events import Event, ToolCall
from keelwatch.runs.state import Run

_MARK_SIZE = 8
_REMEMBERED = 128 * _MARK_SIZE


def note_call(run: Run, span_id: str) -> None:
    """For a tool call that succeeded."""
    mark = _mark(span_id)
    if run.agent_parents and mark in run.agent_parents:
        _match(run, mark)
    else:
        run.tool_spans = run.tool_spans[_MARK_SIZE - _REMEMBERED :] + mark


def note_agent(run: Run, parent_id: str) -> None:
    mark = _mark(parent_id)
    if mark in run.tool_spans:
        run.tool_spans = run.tool_spans.replace(mark, b"")
        _match(run, mark)
    elif mark not in run.agent_parents:
        run.agent_parents = run.agent_parents[_MARK_SIZE - _REMEMBERED :] + mark


def is_among(delegations: bytes, event: Event) -> bool:
    return type(event) is ToolCall and bool(event.span_id and _mark(event.span_id) in delegations)


def _match(run: Run, mark: bytes) -> None:
    # Nothing here may be forgotten, or the rollups could not be corrected. Later ones are tools.
    if len(run.delegations) < 2 * _REMEMBERED:
        run.delegations += mark
        run.tool_calls -= 1


def _mark(span_id: str) -> bytes:
    return xxh3_64_digest(span_id.encode())
