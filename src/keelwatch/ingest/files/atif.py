"""The Agent Trajectory Interchange Format, which Harbor and several coding agents write."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import msgspec
from xxhash import xxh3_64_hexdigest

from keelwatch.ingest.otlp.spans import name
from keelwatch.runs.events import (
    Dollars,
    Event,
    ModelCall,
    RunFinished,
    RunStarted,
    Tokens,
    ToolCall,
    Usage,
)

# Steps with no time of their own are set this far apart, which keeps their order.
_STEP = 0.001


class _Agent(msgspec.Struct):
    name: str | None = None
    version: str | None = None
    model_name: str | None = None


class _Call(msgspec.Struct):
    function_name: str
    tool_call_id: str | None = None
    arguments: Any = None


class _Result(msgspec.Struct):
    source_call_id: str | None = None
    content: Any = None


class _Observation(msgspec.Struct):
    results: list[_Result] | None = None


class _Metrics(msgspec.Struct):
    prompt_tokens: Tokens | None = None
    completion_tokens: Tokens | None = None
    cached_tokens: Tokens | None = None
    cost_usd: Dollars | None = None


class _Totals(_Metrics, rename=lambda field: f"total_{field}"):
    prompt_tokens: Tokens | None = None
    completion_tokens: Tokens | None = None
    cached_tokens: Tokens | None = None
    cost_usd: Dollars | None = None


class _Step(msgspec.Struct):
    source: str
    timestamp: datetime | None = None
    model_name: str | None = None
    message: Any = None
    tool_calls: list[_Call] | None = None
    observation: _Observation | None = None
    metrics: _Metrics | None = None
    llm_call_count: int | None = None
    is_copied_context: bool | None = None


class Trajectory(msgspec.Struct):
    steps: list[_Step]
    agent: _Agent = msgspec.field(default_factory=_Agent)
    session_id: str | None = None
    final_metrics: _Totals | None = None
    subagent_trajectories: "list[Trajectory] | None" = None


def events_of(
    trajectory: Trajectory, saved_at: float, parent: str | None = None
) -> Iterator[Event]:
    """A trajectory with no timestamps is taken to have ended at `saved_at`."""
    # Neither of a trajectory's own ids is unique: continuations and test runs share them.
    fingerprint = xxh3_64_hexdigest(msgspec.json.encode(trajectory, order="sorted"))
    run_id = f"{(name(trajectory.session_id) or 'trajectory')[:200]}-{fingerprint[:12]}"
    steps = [step for step in trajectory.steps if not step.is_copied_context]
    first_time = next((_seconds(step.timestamp) for step in steps if step.timestamp), None)
    at = first_time or saved_at - len(steps) * _STEP

    yield RunStarted(
        run_id=run_id,
        id="start",
        time=at,
        agent=name(trajectory.agent.name),
        release=name(trajectory.agent.version),
        session_id=name(trajectory.session_id),
        parent_run_id=parent,
        input=next((step.message for step in steps if step.source == "user"), None),
    )
    answer, model = None, name(trajectory.agent.model_name)
    for number, step in enumerate(steps):
        at = max(at, _seconds(step.timestamp)) if step.timestamp else at + _STEP
        if step.source == "agent":
            answer = step.message
            yield from _turn(step, model, {"run_id": run_id, "time": at}, number)
    if totals := trajectory.final_metrics:
        yield Usage(run_id=run_id, id="usage", time=at, model=model, **_usage(totals))
    # The format records no outcome.
    yield RunFinished(run_id=run_id, id="end", time=at, status="completed", output=answer)
    for inner in trajectory.subagent_trajectories or ():
        yield from events_of(inner, at, run_id)


def _turn(step: _Step, model: str | None, common: dict[str, Any], number: int) -> Iterator[Event]:
    if step.llm_call_count != 0:
        yield ModelCall(
            id=number,
            model=name(step.model_name) or model,
            output=step.message,
            **_usage(step.metrics or _Metrics()),
            **common,
        )
    calls = step.tool_calls or []
    results = (step.observation or _Observation()).results or []
    for position, call in enumerate(calls):
        # A result that names no call answers the step's last.
        answers = (call.tool_call_id, None) if call is calls[-1] else (call.tool_call_id,)
        contents = [result.content for result in results if result.source_call_id in answers]
        yield ToolCall(
            id=f"{number}.{position}",
            tool=name(call.function_name) or "unnamed",
            call_id=name(call.tool_call_id),
            args=call.arguments,
            result=contents[0] if len(contents) == 1 else contents or None,
            **common,
        )


def _usage(metrics: _Metrics) -> dict[str, Any]:
    return {
        "input_tokens": metrics.prompt_tokens,
        "output_tokens": metrics.completion_tokens,
        "cache_read_tokens": metrics.cached_tokens,
        "cost_usd": metrics.cost_usd,
    }


def _seconds(moment: datetime) -> float:
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
