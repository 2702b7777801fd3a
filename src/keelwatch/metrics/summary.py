"""The figures of a period."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from keelwatch.api.queries import Filters
from keelwatch.metrics import figures
from keelwatch.metrics.cells import Cell
from keelwatch.metrics.period import Period
from keelwatch.metrics.reader import RollupReader, Scope
from keelwatch.metrics.views import (
    Change,
    CompletionLine,
    ModelFigures,
    Overview,
    Point,
    RunFigures,
    Scopes,
    ServiceFigures,
    Summary,
    ToolFigures,
    Trend,
)
from keelwatch.store.database import Database

_MOST_LINES = 5
_SCOPES_KEPT_FOR = 5.0
# Each service is ranked as if it had these good runs too, so one failure alone does not lead.
_BENEFIT_OF_DOUBT = 10


class Metrics:
    """Live and imported data count here. Evaluation runs do not."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._scopes: dict[int, tuple[float, Scopes]] = {}

    def summary(self, project_id: int, filters: Filters) -> Summary:
        with self._period(project_id, filters) as period:
            return _summary(period)

    def run_figures(self, project_id: int, filters: Filters) -> RunFigures:
        with self._period(project_id, filters) as period:
            return RunFigures.of(period.total("runs"))

    def trend(self, project_id: int, filters: Filters) -> Trend:
        """The period (by default the last day) in equal steps. They add up to its summary."""
        with self._period(project_id, _a_day_by_default(filters)) as period:
            return _trend(period)

    def overview(self, project_id: int, filters: Filters) -> Overview:
        """Everything in it comes from one snapshot."""
        with self._period(project_id, _a_day_by_default(filters)) as period:
            before = period.before()
            summary, services = _summary(period), _services(period, before)
            return Overview(
                summary=summary,
                change=Change.between(RunFigures.of(before.total("runs")), summary),
                trend=_trend(period),
                services=services,
                lines=[_line(period, service) for service in services[:_MOST_LINES]],
            )

    def services(self, project_id: int, filters: Filters) -> list[ServiceFigures]:
        """The one that fails the largest share of its runs first."""
        with self._period(project_id, filters) as period:
            return _services(period, period.before())

    def tools(self, project_id: int, filters: Filters) -> list[ToolFigures]:
        """The slowest first."""
        with self._period(project_id, filters) as period:
            cells = period.by_service_and("tool", "name")
        found = (ToolFigures.of(cell, *key) for key, cell in cells.items())
        return sorted(found, key=lambda tool: -(tool.latency_p99_ms or 0))

    def models(self, project_id: int, filters: Filters) -> list[ModelFigures]:
        """The most expensive first."""
        with self._period(project_id, filters) as period:
            cells = period.by_service_and("model", "name")
        found = (ModelFigures.of(cell, *key) for key, cell in cells.items())
        return sorted(found, key=lambda model: (-(model.cost_usd or 0), -model.calls))

    def scopes(self, project_id: int) -> Scopes:
        """Every page asks, so an answer is kept for a few seconds once there is anything in it."""
        now = self._database.clock()
        read_at, known = self._scopes.get(project_id, (0.0, None))
        if known is None or not known.services or now - read_at >= _SCOPES_KEPT_FOR:
            known = self._read_scopes(project_id)
            self._scopes[project_id] = now, known
        return known

    def _read_scopes(self, project_id: int) -> Scopes:
        with self._database.read() as tx:
            heard = list(RollupReader(tx, project_id).last_events())
        latest = max((at for _, _, at in heard), default=None)
        return Scopes(
            services=sorted({service for service, _, _ in heard}),
            environments=sorted({environment for _, environment, _ in heard}),
            last_day=None if latest is None else datetime.fromtimestamp(latest, UTC).date(),
        )

    @contextmanager
    def _period(self, project_id: int, filters: Filters) -> Iterator[Period]:
        with self._database.read() as tx:
            yield Period.of(tx, project_id, filters)


def _a_day_by_default(filters: Filters) -> Filters:
    return filters.model_copy(update={"since": filters.since or "1d"})


def _summary(period: Period) -> Summary:
    tools, models = period.total("tools"), period.counts_only().total("model")
    return Summary.of(
        period.total("runs"),
        since=period.start or None,
        events=period.total("events")["events"],
        tool_errors=tools["errors"],
        model_calls=models["calls"],
        input_tokens=models["input_tokens"],
        output_tokens=models["output_tokens"],
        cost_usd=figures.spend(models),
        **_tool_figures(tools),
    )


def _trend(period: Period) -> Trend:
    steps = (period.times, period.per_step("runs"), period.per_step("tools"))
    points = [
        Point.of(runs, time=time, **_tool_figures(tools))
        for time, runs, tools in zip(*steps, strict=True)
    ]
    return Trend(step_seconds=period.step, points=points)


def _tool_figures(tools: Cell) -> dict[str, object]:
    return {
        "tool_calls": tools["calls"],
        "tool_latency_p50_ms": figures.latency_ms(tools, 50),
        "tool_latency_p99_ms": figures.latency_ms(tools, 99),
    }


def _services(period: Period, before: Period) -> list[ServiceFigures]:
    earlier = before.by_service_and("runs", "environment")
    found = (
        ServiceFigures.against(earlier.get(key) or Cell(), runs, *key)
        for key, runs in period.by_service_and("runs", "environment").items()
    )
    return sorted(found, key=lambda s: (s.completed - s.ended) / (s.ended + _BENEFIT_OF_DOUBT))


def _line(period: Period, of: ServiceFigures) -> CompletionLine:
    steps = period.counts_only().narrowed(Scope(of.service, of.environment)).per_step("runs")
    return CompletionLine(
        service=of.service,
        environment=of.environment,
        rates=[figures.task_completion_rate(runs) for runs in steps],
        ended=[int(runs["ended"]) for runs in steps],
    )
