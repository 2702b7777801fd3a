"""The events that a span stands for, once its dialect has said what kind of span it is."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from keelwatch.ingest.batch import InvalidEventError
from keelwatch.ingest.otlp import unknown_tools
from keelwatch.ingest.otlp.errors import error_of, is_pause, outcome_of
from keelwatch.ingest.otlp.spans import Attributes, Span, name
from keelwatch.runs.endings import CUT_SHORT, NO_RESULT, STEP_LIMIT, asked_for
from keelwatch.runs.events import (
    MAX_DOLLARS,
    MAX_TOKENS,
    Event,
    FinishScope,
    FinishStatus,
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
# The finish reason of an agent that waits for a person.
INTERRUPT = "interrupt"

_MAX_SCORE = 10**15
_LABEL_SCORES = {"pass": 1, "correct": 1, "true": 1, "fail": 0, "incorrect": 0, "false": 0}
_LIMIT_REASONS = {"limit_turns", "max_turns", "max_steps", "max_iterations"}
# What people call the tool with which the model says that it has finished.
_ANSWER_TOOLS = {"answer", "done", "final_answer", "finalAnswer", "finish"}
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


def model_call_events(span: Span, call: ModelCall, response_id: Any = None) -> list[Event]:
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
    last_tools: Sequence[str] = (),
    scope: FinishScope | None = None,
) -> list[Event]:
    """The start comes first and the finish second. `last_tools`: what its last turn asked for."""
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
    if ended.status == "completed":
        ended.status, ended.reason = _outcome_by_reason(str(finish_reason), last_tools)
    if finish_reason == INTERRUPT or is_pause(span):
        return [started, ended, pause(span)]
    return [started, ended]


def _outcome_by_reason(reason: str, last_tools: Sequence[str]) -> tuple[FinishStatus, str | None]:
    """For an agent that raised nothing."""
    if reason in _LIMIT_REASONS:
        return "failed", STEP_LIMIT
    if reason == "error" or reason.startswith("limit_"):  # Such as Strands' limit_total_tokens.
        return "failed", reason
    if reason == "cancelled":
        return "cancelled", None
    if reason == CUT_SHORT:
        return "cancelled", CUT_SHORT
    if reason == "tool-calls" and _ANSWER_TOOLS.isdisjoint(last_tools):
        return "completed", asked_for(last_tools)
    return "completed", None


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


def possible_pause(span: Span) -> RunFinished:
    """For a tool call with no result. It ends nothing: see runs/endings.py."""
    ended = finish(span, "sub_agent")
    ended.reason, ended.parent_id = NO_RESULT, None
    return ended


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
