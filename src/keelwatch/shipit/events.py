"""What one shipit-agent event says by itself."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import msgspec

from keelwatch.runs.endings import STEP_LIMIT, TOOLS_MISUSED, TOOLS_WITHDRAWN
from keelwatch.runs.events import Event, Metered
from keelwatch.runs.usage import include_cached

Fields: TypeAlias = dict[str, Any]


def translate(
    kind: str, message: str, payload: Fields, at: float, agent: str | None
) -> list[Event]:
    """Raises ValueError for a payload of the wrong shape."""
    common = {"run_id": payload.get("run_id"), "session_id": payload.get("session_id"), "time": at}
    is_inner = kind == "sub_agent_event"
    while kind == "sub_agent_event":
        agent, kind = payload.get("agent"), str(payload.get("inner_type"))
        payload = _mapping(payload.get("inner"))

    source = str(payload.get("run_id"))[:64]
    events = []
    for number, fields in enumerate(_meaning(kind, message, payload, source)):
        if (
            is_inner
            and fields["type"] in ("run_started", "run_finished")
            and "parent_id" not in fields
        ):
            continue
        fields |= {"id": f"{source}:{payload.get('sequence', at)}:{number}", "agent": agent}
        event: Event = msgspec.convert(common | fields, Event, strict=False)
        if isinstance(event, Metered):
            include_cached(event)
        events.append(event)
    return events


def _meaning(kind: str, message: str, payload: Fields, source: str) -> Iterator[Fields]:
    call = {"tool": payload.get("tool"), "call_id": payload.get("call_id")}
    match kind:
        case "run_started":
            yield {"type": "run_started", "input": payload.get("prompt")}
        case "step_started":
            yield {"type": "model_call"}
            if "iteration cap" in message:
                yield _ending("failed", STEP_LIMIT)
            elif payload.get("tool_count") == 0 and payload.get("iteration") != 1:
                yield _hint(TOOLS_WITHDRAWN)
        case "tool_skipped_duplicate":
            yield _hint(TOOLS_MISUSED)
        case "tool_call_healed" if payload.get("recovery") == "text_only":
            yield _hint(TOOLS_MISUSED)
        case "llm_retry":
            yield {"type": "model_call", "error": str(payload.get("error") or "error")}
        case "usage_tick":
            yield _usage(payload, source)
        case "tool_called":
            yield {"type": "tool_started", "args": payload.get("arguments"), **call}
        case "tool_failed" if payload.get("error") == "tool_not_registered":
            tool = call["tool"] or message.rpartition(": ")[2]
            yield {"type": "tool_denied", "tool": tool, "by": "unknown_tool"}
        case "tool_completed" | "tool_failed" | "tool_retry":
            yield from _tool_call(payload, call, source, has_failed=kind != "tool_completed")
        case "tool_arguments_rejected":
            yield {"type": "tool_call", "args": payload.get("arguments"), "error": message, **call}
        case "tool_denied":
            yield {"type": "tool_denied", "reason": payload.get("reason"), **call}
        case "run_completed":
            summary = _mapping(payload.get("summary"))
            if payload.get("usage"):
                # shipit-agent estimates 0 for a model that it has no price for.
                cost = summary.get("estimated_cost_usd") or None
                yield _usage(payload, source) | {"cost_usd": cost}
            reason = summary.get("incomplete_reason")
            status = (
                "cancelled" if payload.get("cancelled") else "failed" if reason else "completed"
            )
            yield _ending(status, reason) | {"output": payload.get("output")}
        case "run_failed":
            yield _ending("failed", f"{payload.get('error_type')}: {payload.get('error')}")


def _tool_call(payload: Fields, call: Fields, source: str, *, has_failed: bool) -> Iterator[Fields]:
    metadata = _mapping(payload.get("metadata"))
    if metadata.get("verifier_veto"):
        yield {"type": "tool_denied", "by": "verifier", "reason": metadata.get("reason"), **call}
        return
    span_id = f"{source}:{payload.get('sequence')}" if metadata.get("delegated") else None
    yield {
        "type": "tool_call",
        "result": payload.get("output"),
        "error": str(payload.get("error") or "error") if has_failed else None,
        "duration_ms": payload.get("duration_ms"),
        "server": metadata.get("server"),
        "span_id": span_id,
        **call,
    }
    if span_id:
        yield _ending("completed", None) | {"scope": "sub_agent", "parent_id": span_id}


def _ending(status: str, reason: str | None) -> Fields:
    """Not final, because a run that has hit its cap goes on to say that it completed."""
    return {"type": "run_finished", "status": status, "reason": reason, "scope": "agent"}


def _hint(reason: str) -> Fields:
    return _ending("completed", reason) | {"scope": "sub_agent"}


def _usage(payload: Fields, source: str) -> Fields:
    usage = _mapping(payload.get("usage"))
    return {
        "type": "usage",
        "source": source,
        "input_tokens": usage.get("prompt_tokens"),
        "output_tokens": usage.get("completion_tokens"),
        "cache_read_tokens": usage.get("cache_read_input_tokens"),
        "cache_write_tokens": usage.get("cache_creation_input_tokens"),
    }


def _mapping(value: Any) -> Fields:
    return value if isinstance(value, dict) else {}
