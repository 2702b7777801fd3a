"""The signals of a single run, and how each is read from its state."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, get_args

from keelwatch.rules.units import Kind
from keelwatch.runs.events import (
    BaseEvent,
    Feedback,
    Message,
    Metered,
    ModelCall,
    RunFinished,
    Score,
    Step,
    ToolCall,
    ToolDenied,
)
from keelwatch.runs.state import Run, Status

# What an agent has to send for a signal to mean anything.
Need = Literal["tool_content", "tool_starts", "scores", "tokens", "prices", "verdicts", "denials"]


@dataclass(frozen=True)
class RunSignal:
    kind: Kind
    meaning: str
    read: Callable[[Run, float, Any], object]  # (run, now, argument); None is unknown
    moved_by: tuple[type[BaseEvent], ...] = (BaseEvent,)
    argument: Kind | None = None
    choices: tuple[str, ...] = ()
    needs: Need | None = None
    # For a signal that grows with the clock: the moment at which it was zero, if it is running.
    zero_at: Callable[[Run], float | None] | None = None
    about_tool: bool = False


# These two are read after every step, where a plain loop is twice as fast as max().
def _steps_without_progress(run: Run, now: float, _: None) -> int:
    longest = 0
    for progress in run.progress.values():
        if progress.streak > longest:
            longest = progress.streak
    return longest


def _loop_score(run: Run, now: float, _: None) -> float:
    highest = 0.0
    for progress in run.progress.values():
        if progress.loop.score > highest:
            highest = progress.loop.score
    return highest


def _score(run: Run, now: float, name: str) -> float | None:
    latest = run.scores.get(name)
    return latest[1] if latest else None


def _idle_since(run: Run) -> float | None:
    return max(run.active_at, run.started_at) if run.is_working else None


def _in_tool_since(run: Run) -> float | None:
    if not run.open_calls or not run.is_working:
        return None
    return min(call.started_at for call in run.open_calls.values())


def _overdue_since(run: Run) -> float | None:
    if not run.open_calls or not run.is_working:
        return None
    return min(call.hung_at for call in run.open_calls.values())


def _stopwatch(
    meaning: str, zero_at: Callable[[Run], float | None], *, about_tool: bool = False
) -> RunSignal:
    def read(run: Run, now: float, _: None) -> float:
        zero = zero_at(run)
        return 0.0 if zero is None else max(0.0, now - zero)

    needs: Need | None = "tool_starts" if about_tool else None
    return RunSignal(
        Kind.DURATION, meaning, read, zero_at=zero_at, about_tool=about_tool, needs=needs
    )


def _counter(
    meaning: str, field: str, moved_by: type[BaseEvent], needs: Need | None = None
) -> RunSignal:
    return RunSignal(
        Kind.COUNT, meaning, lambda run, now, _: getattr(run, field), (moved_by,), needs=needs
    )


RUN_SIGNALS: dict[str, RunSignal] = {
    "steps": _counter("Tool calls, made or denied", "steps", Step),
    "num_steps_without_progress": RunSignal(
        Kind.COUNT,
        "The latest steps in a row that repeat an earlier call and its result",
        _steps_without_progress,
        (Step, Message, Score),
        needs="tool_content",
    ),
    "loop_score": RunSignal(
        Kind.NUMBER,
        "How stuck the run looks, from 0 to 1: repeats, rewordings, cycles and recurring errors",
        _loop_score,
        (Step, Message),
        needs="tool_content",
    ),
    "calls": RunSignal(
        Kind.COUNT,
        "Steps with the named tool",
        lambda run, now, tool: run.calls.get(tool, 0),
        (Step,),
        argument=Kind.TEXT,
    ),
    "duration": RunSignal(
        Kind.DURATION,
        "Time since the run started, less any wait on a person",
        lambda run, now, _: run.duration(now),
        zero_at=lambda run: run.started_at + run.waited if run.is_working else None,
    ),
    "idle_time": _stopwatch("Time since the last event other than a heartbeat", _idle_since),
    "time_in_tool": _stopwatch(
        "Time in the oldest open tool call", _in_tool_since, about_tool=True
    ),
    "time_overdue": _stopwatch(
        "How far an open tool call is past its tool's hung_after", _overdue_since, about_tool=True
    ),
    "tool_calls": _counter("Tool calls that ran", "tool_calls", ToolCall),
    "tool_errors": _counter("Tool calls that failed", "tool_errors", ToolCall),
    "model_calls": _counter("Model calls", "model_calls", ModelCall),
    "model_errors": _counter("Model calls that failed", "model_errors", ModelCall),
    "errors": RunSignal(
        Kind.COUNT,
        "Tool and model calls that failed",
        lambda run, now, _: run.tool_errors + run.model_errors,
        (ToolCall, ModelCall),
    ),
    "error_streak": RunSignal(
        Kind.COUNT,
        "The latest tool calls, or model calls, that failed in a row",
        lambda run, now, _: max(run.tool_error_streak, run.model_error_streak),
        (ToolCall, ModelCall),
    ),
    "denied_calls": _counter(
        "Calls that a constraint or a verifier blocked", "denied_calls", ToolDenied, "denials"
    ),
    "unknown_tool_calls": _counter(
        "Calls of tools that do not exist", "unknown_tool_calls", ToolDenied
    ),
    "tokens": RunSignal(
        Kind.COUNT,
        "Input and output tokens",
        lambda run, now, _: run.input_tokens + run.output_tokens,
        (Metered, RunFinished),
        needs="tokens",
    ),
    "input_tokens": _counter(
        "Input tokens, cached ones included", "input_tokens", Metered, "tokens"
    ),
    "output_tokens": _counter("Output tokens", "output_tokens", Metered, "tokens"),
    "cost": RunSignal(
        Kind.MONEY,
        "The cost of the model calls that have a price",
        lambda run, now, _: run.known_cost_usd,
        (Metered, RunFinished),
        needs="prices",
    ),
    "score": RunSignal(
        Kind.NUMBER, "The latest score of that name", _score, (Score,), Kind.TEXT, needs="scores"
    ),
    "self_consistency_score": RunSignal(
        Kind.NUMBER,
        "The latest self_consistency score",
        lambda run, now, _: _score(run, now, "self_consistency"),
        (Score,),
        needs="scores",
    ),
    "label": RunSignal(
        Kind.TEXT, "The named label", lambda run, now, name: run.labels.get(name), (), Kind.TEXT
    ),
    "status": RunSignal(
        Kind.TEXT, "The run's status", lambda run, now, _: run.status, choices=get_args(Status)
    ),
    "outcome": RunSignal(
        Kind.TEXT,
        "How the run ended: completed, failed, killed or lost. Unknown until then",
        lambda run, now, _: run.status if run.outcome else None,
        choices=("completed", "failed", "killed", "lost"),
    ),
    "reason": RunSignal(
        Kind.TEXT,
        "Why the run ended, such as step_limit. Unknown until then",
        lambda run, now, _: None if run.ended_at is None else run.reason or "",
    ),
    "user_verified": RunSignal(
        Kind.TRUTH,
        "The user's verdict",
        lambda run, now, _: run.user_verified,
        (RunFinished, Feedback),
        needs="verdicts",
    ),
}
