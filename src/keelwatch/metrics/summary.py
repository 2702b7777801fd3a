"""The figures of a period, as the API and the board show them."""

from collections import defaultdict
from math import ceil
from typing import Self

from pydantic import BaseModel, Field

from keelwatch.api.errors import RequestError
from keelwatch.api.queries import Filters
from keelwatch.api.times import Moment
from keelwatch.metrics import buckets, figures
from keelwatch.metrics.cells import Cell, Series, total
from keelwatch.metrics.reader import RollupReader, Scope
from keelwatch.store.database import Database

_STEPS = (5, 15, 60, 300, 900, 3600, 3 * 3600, 6 * 3600, 86400, 7 * 86400, 30 * 86400)
_MOST_POINTS = 75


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
    troubled: int = Field(description="Ended runs that hit trouble: the base of recovery_rate.")
    with_verdict: int = Field(description="With none, completion is by exit status only.")
    task_completion_rate: float | None
    verified_completion_rate: float | None
    recovery_rate: float | None
    rates: dict[str, float | None] = Field(description="Your own rates, by name.")

    @classmethod
    def of(cls, runs: Cell, **more: object) -> Self:
        counted = ("runs", "ended", "running", "waiting", "cancelled", "troubled", "with_verdict")
        own = sorted(name[3:] for name in runs.counts if name.startswith("of:"))
        return cls.model_validate(
            {
                **{name: runs[name] for name in counted},
                "outcomes": {name: runs[name] for name in Outcomes.model_fields},
                "task_completion_rate": figures.task_completion_rate(runs),
                "verified_completion_rate": figures.verified_completion_rate(runs),
                "recovery_rate": figures.recovery_rate(runs),
                "rates": {name: figures.own_rate(runs, name) for name in own},
                **more,
            }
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


class ToolFigures(BaseModel):
    service: str
    tool: str
    calls: int
    errors: int
    error_rate: float | None
    latency_p50_ms: float | None
    latency_p99_ms: float | None


class ServiceFigures(RunFigures):
    service: str
    environment: str


class Metrics:
    """Live and imported data count here. Evaluation runs do not."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def summary(self, project_id: int, filters: Filters) -> Summary:
        with self._database.read() as tx:
            reader, (start, end) = (
                RollupReader(tx, project_id),
                buckets.align(*filters.period(tx.now), tx.now),
            )
            wanted: tuple[Series, ...] = ("runs", "events", "tools", "model")
            runs, events, tools, models = (
                total(r.cell for r in reader.read(series, _scope(filters), start, end))
                for series in wanted
            )
        return Summary.of(
            runs,
            since=start or None,
            events=events["events"],
            tool_errors=tools["errors"],
            model_calls=models["calls"],
            input_tokens=models["input_tokens"],
            output_tokens=models["output_tokens"],
            cost_usd=figures.spend(models),
            **_tool_figures(tools),
        )

    def trend(self, project_id: int, filters: Filters) -> Trend:
        """The period (by default the last day) in equal steps. They add up to its summary."""
        with self._database.read() as tx:
            since, until = filters.period(tx.now)
            since = tx.now - 86400 if since is None else since
            start, end = buckets.align(since, until, tx.now)
            last = min(end - 1, tx.now)
            step = _step(start, last, tx.now)
            reader, widest = (
                RollupReader(tx, project_id),
                max(w for w in buckets.KEPT_FOR if step % w == 0),
            )
            runs: dict[int, Cell] = defaultdict(Cell)
            tools: dict[int, Cell] = defaultdict(Cell)
            wanted: dict[Series, dict[int, Cell]] = {"runs": runs, "tools": tools}
            for series, cells in wanted.items():
                for reading in reader.read(series, _scope(filters), start, end, widest):
                    cells[buckets.floor_to(min(reading.bucket, last), step)].add(reading.cell)
        times = range(buckets.floor_to(start, step), ceil(last) + 1, step)
        points = [Point.of(runs[t], time=t, **_tool_figures(tools[t])) for t in times if t <= last]
        return Trend(step_seconds=step, points=points)

    def tools(self, project_id: int, filters: Filters) -> list[ToolFigures]:
        """The slowest first."""
        found = [
            ToolFigures(
                service=service,
                tool=tool,
                calls=int(cell["calls"]),
                errors=int(cell["errors"]),
                error_rate=figures.error_rate(cell),
                latency_p50_ms=figures.latency_ms(cell, 50),
                latency_p99_ms=figures.latency_ms(cell, 99),
            )
            for (service, tool), cell in self._grouped(project_id, filters, "tool", "name").items()
        ]
        return sorted(found, key=lambda tool: -(tool.latency_p99_ms or 0))

    def services(self, project_id: int, filters: Filters) -> list[ServiceFigures]:
        grouped = self._grouped(project_id, filters, "runs", "environment")
        return [
            ServiceFigures.of(cell, service=service, environment=environment)
            for (service, environment), cell in grouped.items()
        ]

    def _grouped(
        self, project_id: int, filters: Filters, series: Series, by: str
    ) -> dict[tuple[str, str], Cell]:
        groups: dict[tuple[str, str], Cell] = defaultdict(Cell)
        with self._database.read() as tx:
            period = buckets.align(*filters.period(tx.now), tx.now)
            for reading in RollupReader(tx, project_id).read(series, _scope(filters), *period):
                groups[reading.service, getattr(reading, by)].add(reading.cell)
        return {key: groups[key] for key in sorted(groups) if not groups[key].is_empty}


def _scope(filters: Filters) -> Scope:
    return Scope(filters.service or None, filters.environment or None)


def _tool_figures(tools: Cell) -> dict[str, object]:
    return {
        "tool_calls": tools["calls"],
        "tool_latency_p50_ms": figures.latency_ms(tools, 50),
        "tool_latency_p99_ms": figures.latency_ms(tools, 99),
    }


def _step(start: int, last: float, now: float) -> int:
    for step in _STEPS:
        width = max(width for width in buckets.KEPT_FOR if step % width == 0)
        if (last - start) / step <= _MOST_POINTS and buckets.is_kept(start, width, now):
            return step
    raise RequestError("a trend can cover six years at most. Give a later `since`")
