"""LangChain's messages, as both OpenInference and OpenLLMetry pass them on."""

from typing import Any

from keelwatch.ingest.otlp.spans import parsed

_DEEPEST = 5


def tool_result(output: Any) -> tuple[Any, str | None]:
    """The result without its wrappers, whose ids always differ, and any error that was handled."""
    message = _message(output)
    is_error = message is not None and message.get("status") == "error"
    result = _unwrapped(output, _DEEPEST)
    return result, str(result) if is_error else None


def stopped_before_tools(state: Any) -> bool:
    """Whether a graph's last message asks for tools. `interrupt_before` leaves no other sign."""
    match state:
        case {"messages": [*_, {"data": last} | {"kwargs": last} | last]}:
            return isinstance(last, dict) and bool(last.get("tool_calls"))
    return False


def _message(value: Any) -> dict[str, Any] | None:
    if isinstance(value, dict):
        for inner in (value.get("data"), value.get("kwargs"), value):
            if isinstance(inner, dict) and "content" in inner and "tool_call_id" in inner:
                return inner
    return None


def _unwrapped(value: Any, depth: int) -> Any:
    """Messages also sit inside the commands and lists that a tool can return."""
    if (message := _message(value)) is not None:
        return parsed(message["content"])
    if depth and isinstance(value, dict):
        return {key: _unwrapped(item, depth - 1) for key, item in value.items()}
    if depth and isinstance(value, list):
        return [_unwrapped(item, depth - 1) for item in value]
    return value
