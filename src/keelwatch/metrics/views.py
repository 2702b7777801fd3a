"""Figures as the API and the board show them."""

from datetime import date
from typing import Any, Self

from pydantic import BaseModel, Field

from keelwatch.api.times import Moment
from keelwatch.metrics import figures
from keelwatch.metrics.cells import Cell


class Outcomes(BaseModel):
    """Ended top-level runs. The first three completed, and differ in their user's verdict."""

    verified: int
    unverified: int
    rejected: int
    failed: int
    killed: int
    lost: int


class RunFigures(BaseModel):
    runs: int = Field(description="Top-level runs: each at its end, or at its start while live.")
    ended: int
    running: int
    waiting: int
    cancelled: int
    outcomes: Outcomes
    completed: int = Field(description="Verified or unverified: completed and not rejected.")
    troubled: int = Field(description="Ended runs that hit trouble: the base of recovery_rate.")
    recovered: int
    with_verdict: int = Field(description="With none, completion is by exit status only.")
    priced: int = Field(description="Ended runs whose model calls all have a price.")
    task_completion_rate: float | None
    verified_completion_rate: float | None
    recovery_rate: float | None
    cost_per_completed_task_usd: float | None = Field(
        description="The cost of the priced runs, failed ones too, over those that completed."
    )
    run_latency_p50_ms: float | None
    rates: dict[str, float | None] = Field(description="Your own rates, by name.")
    rate_samples: dict[str, int] = Field(description="The runs that each of those judged.")

    @classmethod
    def of(cls, runs: Cell, **more: object) -> Self:
        own = _suffixes(runs, "of:")
        return cls.model_validate(
            {
                **{name: runs[name] for name in _RUN_COUNTS},
                "outcomes": {name: runs[name] for name in _OUTCOMES},
                "completed": figures.completed(runs),
                "task_completion_rate": figures.task_completion_rate(runs),
                "verified_completion_rate": figures.verified_completion_rate(runs),
                "recovery_rate": figures.recovery_rate(runs),
                "cost_per_completed_task_usd": figures.share(
                    runs["cost_usd"], runs["priced_completed"]
                ),
                "run_latency_p50_ms": figures.latency_ms(runs, 50),
                "rates": {name: figures.own_rate(runs, name) for name in own},
                "rate_samples": {name: runs[f"of:{name}"] for name in own},
                **more,
            }
        )


_OUTCOMES = tuple(Outcomes.model_fields)
_RUN_COUNTS = (
    *("runs", "ended", "running", "waiting", "cancelled"),
    *("troubled", "recovered", "with_verdict", "priced"),
)


class Summary(RunFigures):
    since: Moment | None = Field(
        description="Where the period starts: the edge of a rollup bucket."
    )
    events: int
    tool_calls: int
    tool_errors: int
    tool_latency_p50_ms: float | None
    tool_latency_p99_ms: float | None
    model_calls: int
    input_tokens: int
    output_tokens: int
    cost_usd: float | None = Field(description="Of the model calls that have a price.")


class Point(RunFigures):
    time: Moment
    tool_calls: int
    tool_latency_p50_ms: float | None
    tool_latency_p99_ms: float | None


class Trend(BaseModel):
    step_seconds: int
    points: list[Point]


class Change(BaseModel):
    """This period's figures less those of the period of the same length before it."""

    task_completion_rate: float | None
    verified_completion_rate: float | None
    recovery_rate: float | None
    cost_per_completed_task_usd: float | None
    rates: dict[str, float | None]

    @classmethod
    def between(cls, before: RunFigures, now: RunFigures) -> Self:
        plain = (name for name in cls.model_fields if name != "rates")
        return cls(
            rates={name: _less(rate, before.rates.get(name)) for name, rate in now.rates.items()},
            **{name: _less(getattr(now, name), getattr(before, name)) for name in plain},
        )


class ServiceFigures(RunFigures):
    service: str
    environment: str
    completion_change: float | None = Field(description="Against the period before.")

    @classmethod
    def against(cls, before: Cell, runs: Cell, service: str, environment: str) -> Self:
        change = _less(figures.task_completion_rate(runs), figures.task_completion_rate(before))
        return cls.of(runs, service=service, environment=environment, completion_change=change)


class CompletionLine(BaseModel):
    """One service's task completion at each point of the trend."""

    service: str
    environment: str
    rates: list[float | None]
    ended: list[int]


class Overview(BaseModel):
    summary: Summary
    change: Change
    trend: Trend
    services: list[ServiceFigures]
    lines: list[CompletionLine] = Field(description="For the first few of `services`.")


class CallFigures(BaseModel):
    service: str
    calls: int
    errors: int
    error_rate: float | None
    latency_p50_ms: float | None
    latency_p95_ms: float | None
    latency_p99_ms: float | None


class ToolFigures(CallFigures):
    tool: str
    servers: list[str] = Field(description="The MCP servers that its calls named.")

    @classmethod
    def of(cls, calls: Cell, service: str, tool: str) -> Self:
        servers = _suffixes(calls, "server:")
        return cls(service=service, tool=tool, servers=servers, **_call_figures(calls))


class ModelFigures(CallFigures):
    model: str
    input_tokens: int
    output_tokens: int
    cache_hit_rate: float | None = Field(description="Of input tokens, those read from a cache.")
    cost_usd: float | None = Field(description="Of the calls that have a price.")
    priced_calls: int

    @classmethod
    def of(cls, calls: Cell, service: str, model: str) -> Self:
        return cls(
            service=service,
            model=model,
            input_tokens=int(calls["input_tokens"]),
            output_tokens=int(calls["output_tokens"]),
            cache_hit_rate=figures.cache_hit_rate(calls),
            cost_usd=figures.spend(calls),
            priced_calls=int(calls["priced"]),
            **_call_figures(calls),
        )


class Scopes(BaseModel):
    """What there is to filter by."""

    services: list[str]
    environments: list[str]
    last_day: date | None = Field(description="The latest day with an event; null before any.")


def _call_figures(calls: Cell) -> dict[str, Any]:
    return {
        "calls": calls["calls"],
        "errors": calls["errors"],
        "error_rate": figures.error_rate(calls),
        **{f"latency_p{rank}_ms": figures.latency_ms(calls, rank) for rank in (50, 95, 99)},
    }


def _suffixes(cell: Cell, prefix: str) -> list[str]:
    return sorted(name.removeprefix(prefix) for name in cell.counts if name.startswith(prefix))


def _less(now: float | None, before: float | None) -> float | None:
    return None if now is None or before is None else now - before
