"""OpenTelemetry's GenAI conventions, old names and new: pydantic-ai, Strands, Vercel AI 7."""

from typing import Any

from keelwatch.ingest.otlp import meanings
from keelwatch.ingest.otlp.spans import (
    KIND_SERVER,
    Attributes,
    Span,
    first,
    mapping,
    name,
    numbered,
    parsed,
)
from keelwatch.runs.endings import CUT_SHORT
from keelwatch.runs.events import Event, ToolCall

DETAILS = "gen_ai.client.inference.operation.details"
MODEL_OPERATIONS = ("chat", "generate_content", "text_completion")
AGENT_OPERATIONS = ("invoke_agent", "invoke_workflow")

_CACHE_READ = (
    "gen_ai.usage.cache_read.input_tokens",
    "gen_ai.usage.cache_read_input_tokens",
    "gen_ai.usage.details.cache_read_tokens",
)
_CACHE_WRITE = (
    "gen_ai.usage.cache_write.input_tokens",
    "gen_ai.usage.cache_creation.input_tokens",
    "gen_ai.usage.cache_creation_input_tokens",
    "gen_ai.usage.cache_write_input_tokens",
    "gen_ai.usage.details.cache_write_tokens",
)
_CACHED = {*_CACHE_READ, *_CACHE_WRITE}


def read(span: Span) -> list[Event]:
    attributes = span.attributes
    operation = attributes.get("gen_ai.operation.name") or _implied_operation(span)
    agent = attributes.get("gen_ai.agent.name")
    if operation in MODEL_OPERATIONS:
        return model_call(span, agent)
    if operation == "execute_tool":
        return tool_call(span, agent, *tool_content(span))
    if operation in AGENT_OPERATIONS:
        return agent_run(span)
    if operation == "agent_step" and span.failure is not None:
        return [meanings.finish(span, "agent")]  # The span of Vercel's streamText hides this.
    return []


def model_call(span: Span, agent: Any) -> list[Event]:
    attributes = span.attributes
    call = meanings.model_call(span, agent, _prompt(span), _answer(span))
    cost = attributes.get("gen_ai.usage.cost")
    meanings.meter(call, model(attributes), provider(attributes), tokens(attributes), cost)
    return meanings.model_call_events(span, call, attributes.get("gen_ai.response.id"))


def tool_call(
    span: Span, agent: Any, args: Any, result: Any, error: str | None = None
) -> list[Event]:
    attributes = span.attributes
    if span.kind == KIND_SERVER and "mcp.method.name" in attributes:
        return []  # The MCP server's own view of a call that its client reports.
    status = attributes.get("gen_ai.tool.status")
    if span.scope.startswith("strands") and span.failure is None:
        if not status and result is None:
            return [meanings.pause(span)]
        if attributes.get("gen_ai.tool.name") == "handoff_to_agent":
            return []
    if "pydantic_ai.tool.deferral.name" in attributes:
        return [meanings.pause(span)]
    if status == "error":
        error = error or "error"
    tool, call_id = attributes.get("gen_ai.tool.name"), attributes.get("gen_ai.tool.call.id")
    events = meanings.tool_call(span, tool, agent, args, result, call_id=call_id, error=error)
    if "mcp.method.name" in attributes and isinstance(events[0], ToolCall):
        events[0].server = name(first(attributes, "mcp.server.name", "server.address"))
    return events


def tool_content(span: Span) -> tuple[Any, Any]:
    get = span.attributes.get
    args = get("gen_ai.tool.call.arguments", get("tool_arguments"))
    result = get("gen_ai.tool.call.result", get("tool_response"))
    if span.events and args is None:
        args = span.event("gen_ai.tool.message").get("content")
        args = args or _only_part(_detail(span, "gen_ai.input.messages"), "arguments")
    if span.events and result is None:
        result = span.event("gen_ai.choice").get("message")
        result = result or _only_part(_detail(span, "gen_ai.output.messages"), "response")
    return parsed(args), parsed(result)


def agent_run(span: Span, *, is_paused: bool = False) -> list[Event]:
    attributes = span.attributes
    called = first(attributes, "gen_ai.agent.name", "gen_ai.workflow.name", "agent_name")
    answer = parsed(attributes.get("final_result")) or _answer(span)
    reason = meanings.INTERRUPT if is_paused else _finish_reason(span, answer)
    events = meanings.agent(
        span,
        called or span.name.partition(" ")[2],
        _prompt(span),
        answer,
        finish_reason=reason,
        last_tools=_last_tools(answer) if reason == "tool-calls" else (),
    )
    events[0].session_id = name(attributes.get("ai.settings.context.sessionId"))  # Vercel's
    summed = tokens({k.replace(".aggregated_usage.", ".usage."): v for k, v in attributes.items()})
    named = model(attributes) or attributes.get("model_name")
    return events + meanings.totals(span, named, provider(attributes), summed)


def model(attributes: Attributes) -> Any:
    return attributes.get("gen_ai.response.model") or attributes.get("gen_ai.request.model")


def provider(attributes: Attributes) -> Any:
    return attributes.get("gen_ai.provider.name") or attributes.get("gen_ai.system")


def tokens(attributes: Attributes) -> meanings.TokenCounts:
    get = attributes.get
    prompt = get("gen_ai.usage.input_tokens", get("gen_ai.usage.prompt_tokens"))
    output = get("gen_ai.usage.output_tokens", get("gen_ai.usage.completion_tokens"))
    if _CACHED.isdisjoint(attributes):
        return prompt, output, None, None
    return prompt, output, first(attributes, *_CACHE_READ), first(attributes, *_CACHE_WRITE)


def _implied_operation(span: Span) -> str | None:
    """The earliest conventions had no name for the operation."""
    attributes = span.attributes
    if "gen_ai.tool.name" in attributes:
        return "execute_tool"
    if span.scope == "pydantic-ai" and "agent_name" in attributes:
        return "invoke_agent"
    if "gen_ai.request.model" in attributes and "embed" not in span.name.lower():
        return "invoke_agent" if span.name.startswith("invoke_agent") else "chat"
    return None


def _prompt(span: Span) -> Any:
    if (messages := span.attributes.get("gen_ai.input.messages")) is not None:
        return parsed(messages)
    logged = [
        {"role": event.name.split(".")[1], "content": parsed(event.attributes.get("content"))}
        for event in span.events
        if event.name.startswith("gen_ai.") and event.name.endswith(".message")
    ]
    return logged or _detail(span, "gen_ai.input.messages") or _oldest(span, "prompt")


def _answer(span: Span) -> Any:
    if (messages := span.attributes.get("gen_ai.output.messages")) is not None:
        return parsed(messages)
    choice = parsed(span.event("gen_ai.choice").get("message"))
    return choice or _detail(span, "gen_ai.output.messages") or _oldest(span, "completion")


def _oldest(span: Span, side: str) -> Any:
    key = f"gen_ai.{side}"
    whole = span.attributes.get(key) or span.event(f"gen_ai.content.{side}").get(key)
    return parsed(whole) or numbered(f"{key}.", span.attributes)


def _detail(span: Span, key: str) -> Any:
    for event in reversed(span.events):
        if event.name == DETAILS and key in event.attributes:
            return parsed(event.attributes[key])
    return None


def _only_part(messages: Any, field: str) -> Any:
    match messages:
        case [{"parts": [dict() as part]}]:
            return part.get(field)
    return None


def _finish_reason(span: Span, answer: Any) -> Any:
    match answer:
        case {"calls": list(), "approvals": list()}:  # pydantic-ai's DeferredToolRequests
            return meanings.INTERRUPT
        case None if span.failure is None:  # With content off, only its history shows them.
            if _unanswered(_last_turn(parsed(span.attributes.get("pydantic_ai.all_messages")))):
                return meanings.INTERRUPT
    match parsed(span.attributes.get("gen_ai.response.finish_reasons")):
        case [*_, "tool_calls"] if span.scope == "agent_framework":
            # The calls wait for approval, unless they have results, as a handoff does.
            if answer is None or _unanswered(_last_turn(answer)):
                return meanings.INTERRUPT
        case [*_, reason] | (str() as reason):
            return reason
        case None if span.scope == "gen_ai" and _is_aborted_by_vercel(span):
            return CUT_SHORT
    last = mapping(answer[-1]) if isinstance(answer, list) and answer else {}
    return span.event("gen_ai.choice").get("finish_reason") or last.get("finish_reason")


def _is_aborted_by_vercel(span: Span) -> bool:
    """For a span with no finish reason. Vercel is alone in naming it after the model."""
    attributes = span.attributes
    return span.name == f"invoke_agent {model(attributes)}" and not any(tokens(attributes))


def _last_tools(answer: Any) -> list[str]:
    """Vercel puts all turns in one message. The last has the last call, and any unanswered one."""
    parts = _last_turn(answer)
    calls = [part for part in parts if part.get("type") == "tool_call"]
    return [str(call.get("name")) for call in _unanswered(parts) + calls[-1:]]


def _last_turn(messages: Any) -> list[Attributes]:
    """The parts of the model's last message, and of those after it."""
    turn: list[Attributes] = []
    for message in map(mapping, reversed(messages) if isinstance(messages, list) else ()):
        if isinstance(parts := message.get("parts"), list):
            turn += map(mapping, parts)
        if message.get("role") == "assistant":
            break
    return turn


def _unanswered(parts: list[Attributes]) -> list[Attributes]:
    answered = {str(part.get("id")) for part in parts if part.get("type") == "tool_call_response"}
    return [
        part
        for part in parts
        if part.get("type") == "tool_call" and str(part.get("id")) not in answered
    ]
