"""Reads shipit-agent's events in order, which tells more than each does alone."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from keelwatch.runs.endings import STEP_LIMIT
from keelwatch.runs.events import (
    Event,
    ModelCall,
    RunFinished,
    Step,
    ToolStarted,
    Usage,
    seconds,
)
from keelwatch.shipit.events import Fields, translate

_COUNTS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")


@dataclass
class _RunSoFar:
    # By agent, the model call that is under way.
    asking: dict[str | None, ModelCall] = field(default_factory=dict)
    arguments: dict[tuple[str | None, object], Any] = field(default_factory=dict)
    totals: dict[str, Usage] = field(default_factory=dict)
    hit_its_cap: bool = False


class Stream:
    """With the model's name, each call gets its own tokens, and so Keelwatch's own price.

    Without it, the run keeps shipit-agent's totals and its estimate of their cost.
    """

    def __init__(self, agent: str | None = None, model: str | None = None) -> None:
        self._agent = agent
        self._model = model
        self._runs: dict[str, _RunSoFar] = {}
        self._latest_run_id: str | None = None

    def read(self, kind: str, message: str, payload: Fields, at: float) -> list[Event]:
        # run_failed does not say which run it ends, and the async runtime names no run at all.
        if kind == "run_started":
            self._latest_run_id = f"shipit-{at}"
        run_id = self._latest_run_id = payload.get("run_id") or self._latest_run_id
        events = translate(kind, message, payload | {"run_id": run_id}, at, self._agent)
        if not events:
            return []
        run = self._runs.setdefault(events[0].run_id, _RunSoFar())
        if kind in ("run_completed", "run_failed"):
            del self._runs[events[0].run_id]
        return [joined for event in events for joined in self._join(run, event, kind)]

    def _join(self, run: _RunSoFar, event: Event, kind: str) -> Iterator[Event]:
        if isinstance(event, ModelCall):
            event.model = self._model
            yield from self._answered(run, event, error=event.error)
            # An attempt that failed is followed by another, which takes over its id.
            event.error = None
            run.asking[event.agent] = event
            return
        if isinstance(event, Usage):
            yield from self._metered(run, event)
            return
        if isinstance(event, ToolStarted):
            run.arguments[event.agent, event.call_id] = event.args
        elif isinstance(event, Step) and event.args is None:
            event.args = run.arguments.get((event.agent, event.call_id))
            if kind != "tool_retry":
                run.arguments.pop((event.agent, event.call_id), None)
        elif isinstance(event, RunFinished) and kind == "run_failed":
            yield from self._answered(run, event, error=event.reason)
        elif isinstance(event, RunFinished) and kind == "step_started" and event.scope == "agent":
            run.hit_its_cap = True  # The call that sums up is still to come.
            return
        elif isinstance(event, RunFinished) and kind == "run_completed" and run.hit_its_cap:
            event.status, event.reason = "failed", STEP_LIMIT
        yield event

    def _answered(self, run: _RunSoFar, by: Event, error: str | None = None) -> list[ModelCall]:
        call = run.asking.pop(by.agent, None)
        if call is None:
            return []
        call.duration_ms = max(0.0, seconds(by) - seconds(call)) * 1000
        call.time, call.error = by.time, error
        return [call]

    def _metered(self, run: _RunSoFar, usage: Usage) -> Iterator[Event]:
        calls = self._answered(run, usage)
        if self._model is None:
            yield from calls
            yield usage
            return
        before = run.totals.get(usage.source)
        for call in calls:
            run.totals[usage.source] = usage
            for name in _COUNTS:
                spent = (getattr(usage, name) or 0) - (getattr(before, name, None) or 0)
                setattr(call, name, max(0, spent))
            yield call
