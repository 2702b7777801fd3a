"""The fleet's last hours, sent as events with their own times."""

import math
from collections.abc import Iterator
from typing import Any

from keelwatch.demo import fleet
from keelwatch.demo.fleet import Fleet, ModelCall, Plan, Release, ToolCall

HOURS = 12
BAD_RELEASE_AGE = 70 * 60.0
SLOW_WEB_AGE = 5 * 60.0

_RUNS_AN_HOUR = {fleet.GOOD_REFUND: 300, fleet.SUPPORT_RELEASE: 180, fleet.RESEARCH_RELEASE: 130}
_SCENARIO_KINDS = ("damaged item", "late delivery", "partial refund", "gift card", "two orders")
# The last run starts early enough to have ended by now.
_LONGEST_RUN = 20.0


def past_runs(agents: Fleet, now: float) -> Iterator[list[dict[str, Any]]]:
    """The events of each run, the earliest run first."""
    starts = [(at, release) for release in _RUNS_AN_HOUR for at in _starts(agents, release, now)]
    for at, release in sorted(starts, key=lambda start: start[0]):
        is_bad = release == fleet.GOOD_REFUND and at > now - BAD_RELEASE_AGE
        plan = agents.plan(
            fleet.BAD_REFUND if is_bad else release, slow_web=at > now - SLOW_WEB_AGE
        )
        events = list(_events(plan, at))
        if events[-1]["time"] < now:
            yield events


def pipeline_reports() -> Iterator[tuple[str, dict[str, Any]]]:
    """What the refund team's pipeline sent, by route. The bad release looked fine before it ran."""
    for release, commit, failing in (
        (fleet.GOOD_REFUND, "8c41f07", {"partial refund 4", "gift card 9"}),
        (fleet.BAD_REFUND, "d93a2be", {"partial refund 4", "gift card 9", "two orders 2"}),
    ):
        which = {"service": release.service, "release": release.name}
        components = {"model": release.model, "commit": commit}
        yield "/v1/releases", which | {"environment": fleet.ENVIRONMENT, "components": components}
        names = (f"{kind} {number}" for kind in _SCENARIO_KINDS for number in range(1, 11))
        scenarios = [{"name": n, "status": "failed" if n in failing else "passed"} for n in names]
        yield "/v1/evaluations", which | {"suite": "refunds", "scenarios": scenarios}


def _starts(agents: Fleet, release: Release, now: float) -> Iterator[float]:
    at = now - HOURS * 3600
    while at < now - _LONGEST_RUN:
        yield at
        busyness = 1 + 0.3 * math.cos((now - at) / 3600 * 0.55)
        at += 3600 / _RUNS_AN_HOUR[release] / busyness * agents.random.uniform(0.3, 1.7)


def _events(plan: Plan, at: float) -> Iterator[dict[str, Any]]:
    def event(kind: str, **fields: object) -> dict[str, Any]:
        return {"run_id": plan.run_id, "type": kind, "time": at, **fields}

    yield event(
        "run_started",
        agent=plan.release.service,
        release=plan.release.name,
        environment=fleet.ENVIRONMENT,
        session_id=plan.session_id,
        labels=plan.labels,
        input=plan.task,
    )
    for step in plan.steps:
        if isinstance(step, ModelCall):
            at += step.seconds
            yield event("model_call", **step.usage(plan.release))
        elif isinstance(step, ToolCall):
            at += step.seconds
            yield event(
                "tool_call",
                tool=step.tool.name,
                server=step.tool.server,
                args=step.args,
                result=step.result,
                error=step.error,
                duration_ms=step.seconds * 1000,
            )
        else:
            at += 0.01
            yield event("score", name="self_consistency", value=step.value)
    at += 0.01
    yield event(
        "run_finished",
        status="failed" if plan.failure else "completed",
        reason=plan.failure,
        output=plan.answer,
        user_verified=plan.user_verified,
    )
