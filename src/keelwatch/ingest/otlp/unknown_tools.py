"""Finds calls of tools that do not exist, by the words in which each framework refuses them."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from keelwatch.ingest.otlp.spans import Span, name, parsed
from keelwatch.runs.events import ModelCall, ToolDenied

_NAME = r"([\w.\-/]{1,256})"
_IN_AN_ERROR = re.compile(
    rf"Unknown tool(?: name)?:? '?{_NAME}|Tool not found: {{'tool_name': '{_NAME}"
    rf"|Tool '?{_NAME}'? not found|unavailable tool '{_NAME}"
)
# These frameworks make no span for such a call. Each phrase is the start of a JSON string.
_IN_A_REPLY = re.compile(
    rf"\"(?:Unknown tool name: '{_NAME}|Error: {_NAME} is not a valid tool"
    rf"|Error: Requested function \\\"{_NAME}\\\" not found"
    rf"|Tool {_NAME} not found\. Please select a tool"
    rf"|(?:AI_NoSuchToolError: )?Model tried to call unavailable tool '{_NAME})"
)


def named_in(error: str) -> str | None:
    found = _IN_AN_ERROR.search(error, 0, 500)
    return found[found.lastindex or 0].rstrip(".") if found else None


def in_messages(span: Span, call: ModelCall) -> Iterator[ToolDenied]:
    """Refusals of the model's previous turn. Those before it were found in earlier spans."""
    messages = call.input
    for turn in range(len(messages) - 1, -1, -1):
        if isinstance(messages[turn], dict) and messages[turn].get("role") == "assistant":
            break
    else:
        return
    replies = msgspec.json.encode(messages[turn + 1 :]).decode()
    if "tool" not in replies:
        return
    for number, found in enumerate(_IN_A_REPLY.finditer(replies)):
        tool = found[found.lastindex or 0]
        if request := _request_for(tool, messages[turn]):
            yield ToolDenied(
                run_id=span.trace_id,
                # Not the span's id: a model call that is retried shows the refusal again.
                id=name(f"unknown:{turn}:{number}:{request[0]}:{tool}"),
                time=span.start_ns / 1e9,
                agent=call.agent,
                tool=tool,
                args=parsed(request[1]),
                by="unknown_tool",
            )


def _request_for(tool: str, message: dict[str, Any]) -> tuple[Any, Any] | None:
    """The id and arguments of the message's call of that tool."""
    for key, value in message.items():
        if value == tool and key.startswith("tool_calls.") and key.endswith(".name"):
            stem = key.removesuffix("name")
            call_id = message.get(f"{stem.removesuffix('function.')}id")
            return call_id, message.get(f"{stem}arguments")
        for part in value if isinstance(value, list) else ():
            if isinstance(part, dict) and tool in (part.get("name"), part.get("toolName")):
                call_id = part.get("id") or part.get("toolCallId")
                return call_id, part.get("arguments", part.get("input"))
    return None
