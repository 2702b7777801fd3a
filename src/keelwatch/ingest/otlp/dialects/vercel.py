"""The Vercel AI SDK up to version 6. From version 7 it follows the GenAI conventions."""

from keelwatch.ingest.otlp import meanings
from keelwatch.ingest.otlp.spans import Attributes, Span, first, mapping, parsed
from keelwatch.runs.endings import CUT_SHORT
from keelwatch.runs.events import Event

_RUNS = ("ai.generateText", "ai.streamText", "ai.generateObject", "ai.streamObject")
_TOKENS = (
    ("ai.usage.inputTokens", "ai.usage.promptTokens", "gen_ai.usage.input_tokens"),
    ("ai.usage.outputTokens", "ai.usage.completionTokens", "gen_ai.usage.output_tokens"),
    ("ai.usage.inputTokenDetails.cacheReadTokens", "ai.usage.cachedInputTokens"),
    ("ai.usage.inputTokenDetails.cacheWriteTokens",),
)


def read(span: Span) -> list[Event]:
    attributes = span.attributes
    operation, agent = str(attributes["ai.operationId"]), attributes.get("ai.telemetry.functionId")
    if operation == "ai.toolCall":
        return meanings.tool_call(
            span,
            attributes.get("ai.toolCall.name"),
            agent,
            parsed(first(attributes, "ai.toolCall.args", "ai.toolCall.input")),
            parsed(first(attributes, "ai.toolCall.result", "ai.toolCall.output")),
            call_id=attributes.get("ai.toolCall.id"),
        )
    answer = parsed(
        attributes.get("ai.response.text")
        or first(attributes, "ai.response.toolCalls", "ai.response.object")
    )
    if operation.endswith((".doGenerate", ".doStream")):
        call = meanings.model_call(
            span, agent, parsed(attributes.get("ai.prompt.messages")), answer
        )
        meanings.meter(call, *_usage(attributes))
        return meanings.model_call_events(span, call, attributes.get("ai.response.id"))
    if operation in _RUNS:
        return _run(span, agent, answer)
    return []


def _run(span: Span, agent: object, answer: object) -> list[Event]:
    attributes = span.attributes
    model, provider, tokens = _usage(attributes)
    reason = attributes.get("ai.response.finishReason")
    if reason == "other" and not any(tokens):
        reason = CUT_SHORT  # streamText gives no other sign of it.
    calls = parsed(attributes.get("ai.response.toolCalls"))
    tools = [str(mapping(c).get("toolName")) for c in calls] if isinstance(calls, list) else []
    task = parsed(attributes.get("ai.prompt"))
    events = meanings.agent(span, agent, task, answer, finish_reason=reason, last_tools=tools)
    return events + meanings.totals(span, model, provider, tokens)


def _usage(attributes: Attributes) -> tuple[object, object, meanings.TokenCounts]:
    prompt, output, read, written = (first(attributes, *keys) for keys in _TOKENS)
    model = first(attributes, "ai.response.model", "ai.model.id")
    return model, attributes.get("ai.model.provider"), (prompt, output, read, written)
