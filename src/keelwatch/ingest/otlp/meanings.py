"""The events that a span stands for, once its dialect has said what kind of span it is."""

from typing import Any, TypeAlias

from keelwatch.ingest.batch import InvalidEventError
from keelwatch.ingest.otlp import unknown_tools
from keelwatch.ingest.otlp.errors import error_of, is_pause, outcome_of
from keelwatch.ingest.otlp.spans import Attributes, Span, name
from keelwatch.runs.endings import ASKED_FOR_TOOLS, STEP_LIMIT
from keelwatch.runs.events import (
    MAX_DOLLARS,
    MAX_TOKENS,
    Event,
    FinishScope,
    Metered,
    ModelCall,
    RunFinished,
    RunStarted,
    Score,
    ToolCall,
    ToolDenied,
    Usage,
    Waiting,
)
from keelwatch.runs.usage import include_cached

# Input, output, cache read and cache write, as the span gives them.
TokenCounts: TypeAlias = tuple[Any, Any, Any, Any]

EVALUATION = "gen_ai.evaluation.result"

_MAX_SCORE = 10**15
_LABEL_SCORES = {"pass": 1, "correct": 1, "true": 1, "fail": 0, "incorrect": 0, "false": 0}
_LIMIT_REASONS = {"limit_turns", "max_turns", "max_steps", "max_iterations"}
_MILLISECOND = 10**6
# Shorter ids come from test doubles, which repeat them.
_SHORTEST_RESPONSE_ID = 20


def model_call(span: Span, agent: Any, messages: Any, answer: Any) -> ModelCall:
    return ModelCall(
        run_id=span.trace_id,
        id=span.span_id,
        time=span.end_ns / 1e9,
        agent=name(agent),
        duration_ms=(span.end_ns - span.start_ns) / 1e6,
        error=error_of(span),
        input=messages,
        output=answer,
        reporter=span.scope or None,
    )


def meter(event: Metered, model: Any, provider: Any, tokens: TokenCounts, cost: Any = None) -> None:
    event.model, event.provider = name(model), name(provider)
    prompt, output, read, written = tokens
    event.input_tokens, event.output_tokens = _count(prompt), _count(output)
    if read or written:
        event.cache_read_tokens, event.cache_write_tokens = _count(read), _count(written)
        include_cached(event)
    if type(cost) in (int, float) and 0 <= cost <= MAX_DOLLARS:
        event.cost_usd = float(cost)


def around_model_call(span: Span, call: ModelCall, response_id: Any = None) -> list[Event]:
    """The call, and what else its span tells."""
    if response_id and len(str(response_id)) >= _SHORTEST_RESPONSE_ID and call.input_tokens:
        # Two instrumentations that saw the same call then report the same event.
        call.id = name(f"{call.input_tokens}:{call.output_tokens}:{response_id}")
    events: list[Event] = [call]
    if type(call.input) is list and len(call.input) > 1:
        events += unknown_tools.in_messages(span, call)
    if span.parent_id is None:
        events += agent(span, call.agent)
    return events


def tool_call(
    span: Span,
    tool: Any,
    agent: Any,
    args: Any,
    result: Any,
    *,
    call_id: Any = None,
    error: str | None = None,
) -> list[Event]:
    if is_pause(span):
        return [pause(span)]
    error = error_of(span) or error
    tool = name(tool or span.name.removeprefix("execute_tool ")) or "unnamed"
    if error and unknown_tools.named_in(error) == tool:
        return [unknown_tool(span, tool, agent, args)]
    return [
        ToolCall(
            run_id=span.trace_id,
            id=span.span_id,
            span_id=span.span_id,
            time=span.end_ns / 1e9,
            agent=name(agent),
            tool=tool,
            call_id=name(call_id),
            args=args,
            result=result,
            duration_ms=(span.end_ns - span.start_ns) / 1e6,
            error=error,
            reporter=span.scope or None,
        )
    ]


def unknown_tool(span: Span, tool: Any, agent: Any = None, args: Any = None) -> ToolDenied:
    return ToolDenied(
        run_id=span.trace_id,
        id=span.span_id,
        time=span.end_ns / 1e9,
        agent=name(agent),
        tool=name(tool) or "unnamed",
        args=args,
        by="unknown_tool",
    )


def agent(
    span: Span,
    called: Any,
    task: Any = None,
    answer: Any = None,
    *,
    finish_reason: Any = None,
    scope: FinishScope | None = None,
) -> list[Event]:
    """The start comes first and the finish second."""
    called = name(called)
    started = RunStarted(
        run_id=span.trace_id,
        id=f"{span.span_id}:start",
        time=span.start_ns / 1e9,
        agent=called,
        input=task,
    )
    ended = finish(span, scope)
    ended.agent, ended.output = called, answer
    if ended.status == "completed" and str(finish_reason) in _LIMIT_REASONS:
        ended.status, ended.reason = "failed", STEP_LIMIT
    elif ended.status == "completed" and finish_reason == "tool-calls":
        ended.reason = ASKED_FOR_TOOLS
    elif ended.status == "completed" and finish_reason == "cancelled":
        ended.status = "cancelled"
    if finish_reason == "interrupt" or is_pause(span):
        return [started, ended, pause(span)]
    return [started, ended]


def finish(span: Span, scope: FinishScope | None = None) -> RunFinished:
    status, reason = outcome_of(span)
    # JavaScript rounds a start down to the millisecond, so a span can end before its child does.
    is_rounded = span.start_ns % _MILLISECOND == 0 and span.end_ns % _MILLISECOND != 0
    return RunFinished(
        run_id=span.trace_id,
        id=f"{span.span_id}:end",
        time=(span.end_ns + is_rounded * _MILLISECOND) / 1e9,
        status=status,
        reason=reason,
        scope=scope or ("agent" if span.parent_id else "root"),
        parent_id=span.parent_id,
    )


def pause(span: Span) -> Waiting:
    return Waiting(
        run_id=span.trace_id, id=f"{span.span_id}:pause", time=span.end_ns / 1e9, suspended=True
    )


def totals(span: Span, model: Any, provider: Any, tokens: TokenCounts) -> list[Event]:
    """An agent's own sum of its tokens, which the spans around it may repeat."""
    if not any(tokens):
        return []
    usage = Usage(run_id=span.trace_id, id=f"{span.span_id}:usage", time=span.end_ns / 1e9)
    usage.source, usage.parent_id = span.span_id, span.parent_id
    meter(usage, model, provider, tokens)
    return [usage]


def score(run_id: str, event_id: str, time_ns: int, attributes: Attributes) -> Score | None:
    """None for an evaluation that has no name, or gave no number."""
    called = name(attributes.get("gen_ai.evaluation.name"))
    value = attributes.get("gen_ai.evaluation.score.value")
    if value is None:
        value = _LABEL_SCORES.get(str(attributes.get("gen_ai.evaluation.score.label")).lower())
    if not called or not isinstance(value, int | float) or not abs(value) <= _MAX_SCORE:
        return None
    explanation = attributes.get("gen_ai.evaluation.explanation")
    return Score(
        run_id=run_id,
        id=event_id,
        time=time_ns / 1e9,
        name=called,
        value=float(value),
        reason=str(explanation) if explanation else None,
    )


def _count(value: Any) -> int | None:
    if value is None or (type(value) is int and 0 <= value <= MAX_TOKENS):
        return value
    if str(value).removesuffix(".0").isdecimal() and float(value) <= MAX_TOKENS:
        return int(float(value))
    raise InvalidEventError("usage", f"{str(value)[:40]!r} is not a number of tokens")
