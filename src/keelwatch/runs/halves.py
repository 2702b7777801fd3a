"""Joins the arguments and the result of a tool call that are reported apart, in either order."""

from typing import Any

import msgspec
from xxhash import xxh3_64_hexdigest

from keelwatch.runs.events import Message, ToolCall
from keelwatch.runs.progress import has_content, step_digest
from keelwatch.runs.state import Half, Run

MAX_UNPAIRED = 64


def arguments_half(run_id: str, call_id: str, tool: str | None, args: Any) -> Message:
    return Message(
        run_id=run_id,
        id=f"args:{call_id}",
        call_id=call_id,
        tool=tool,
        args=args,
        args_hash=_hash(args),
    )


def result_half(run_id: str, call_id: str, result: Any) -> Message:
    return Message(
        run_id=run_id,
        id=f"result:{call_id}",
        call_id=call_id,
        result=result,
        result_hash=_hash(result),
    )


def join(run: Run, message: Message, budget: float | None) -> tuple[ToolCall, float | None] | None:
    """The whole call and its polling budget, once this message completes it."""
    if message.call_id is None or not (message.args_hash or message.result_hash):
        return None
    key = str(message.call_id)
    half = run.halves.pop(key, None) or Half()
    if message.args_hash:
        half.tool, half.args_hash, half.budget = message.tool or "a tool", message.args_hash, budget
    half.result_hash = message.result_hash or half.result_hash
    if half.args_hash and half.result_hash:
        digest = step_digest(half.tool, half.args_hash.encode(), half.result_hash.encode(), None)
        return ToolCall(run_id=message.run_id, tool=half.tool, digest=digest), half.budget
    if len(run.halves) >= MAX_UNPAIRED:
        del run.halves[next(iter(run.halves))]
    run.halves[key] = half
    return None


def _hash(content: Any) -> str | None:
    """None for content that is missing or withheld."""
    encoded = None if content is None else msgspec.json.encode(content, order="sorted")
    is_known = has_content(step_digest("", b"", encoded, None))
    return xxh3_64_hexdigest(encoded) if encoded and is_known else None
