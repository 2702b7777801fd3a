"""Prometheus metrics: of this process, and of the caller's project alone."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from prometheus_client import Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, SummaryMetricFamily
from prometheus_client.registry import Collector
from sqlalchemy import func
from sqlmodel import col, select

from keelwatch import __version__
from keelwatch.api.queries import Filters
from keelwatch.ingest.meter import Meter
from keelwatch.metrics.summary import Metrics
from keelwatch.store.database import Database
from keelwatch.store.tables.incidents import INCIDENT_IS_UNRESOLVED, Incident
from keelwatch.store.tables.outbox import MESSAGE_IS_PENDING, Message
from keelwatch.store.tables.timers import Duty

WINDOWS = ("5m", "1h")
_RATES = {
    "task_completion_rate": "Of ended runs, those completed and not marked as wrong",
    "verified_completion_rate": "Of ended runs, those completed and marked as right",
    "recovery_rate": "Of ended runs that hit trouble, those completed",
}


class Exposition:
    def __init__(
        self,
        database: Database,
        metrics: Metrics,
        meter: Meter,
        problem: Callable[[int], str | None],
    ) -> None:
        self._database = database
        self._metrics = metrics
        self._meter = meter
        self._problem = problem

    def render(self, project_id: int) -> bytes:
        parts = (self._of_node, self._of_store, self._of_agents)
        own = [metric for part in parts for metric in part(project_id)]
        return generate_latest(_Collected([*ProcessCollector(registry=None).collect(), *own]))

    def _of_node(self, project_id: int) -> Iterator[Metric]:
        yield _gauge("build_info", "The version that is running", ["version"], {(__version__,): 1})
        is_stale = self._problem(project_id) is not None
        yield _gauge("config_stale", "1 while a changed file is not in force", [], {(): is_stale})
        events = CounterMetricFamily(
            "keelwatch_events", "Events that this node was sent", labels=["result"]
        )
        for result in ("accepted", "duplicate", "rejected"):
            events.add_metric([result], self._meter.counts[project_id, result])
        yield events
        yield CounterMetricFamily(
            "keelwatch_requests_postponed",
            "Requests answered with 503",
            self._meter.counts[project_id, "postponed"],
        )
        yield SummaryMetricFamily(
            "keelwatch_ingest_seconds",
            "From a request's arrival until it is on disk",
            int(self._meter.counts[project_id, "requests"]),
            self._meter.counts[project_id, "seconds"],
        )

    def _of_store(self, project_id: int) -> Iterator[Metric]:
        incidents = select(Incident.severity, Incident.status, func.count()).where(
            INCIDENT_IS_UNRESOLVED, Incident.project_id == project_id
        )
        waiting = select(Message.channel, func.count(), func.min(Message.created_at)).where(
            MESSAGE_IS_PENDING, Message.project_id == project_id
        )
        with self._database.read() as tx:
            counts = tx.exec(incidents.group_by(col(Incident.severity), col(Incident.status))).all()
            backlog = tx.exec(waiting.group_by(col(Message.channel))).all()
            ticked = {(): tx.exec(select(func.max(Duty.ran_at))).one()}
        unresolved = {(severity, status): count for severity, status, count in counts}
        messages = {(channel,): count for channel, count, _ in backlog}
        ages = {(channel,): tx.now - oldest for channel, _, oldest in backlog}
        yield _gauge("incidents", "Unresolved incidents", ["severity", "status"], unresolved)
        yield _gauge("outbox_messages", "Messages not yet delivered", ["channel"], messages)
        yield _gauge("outbox_oldest_seconds", "The age of the oldest of them", ["channel"], ages)
        yield _gauge("last_tick_timestamp_seconds", "When any node last ticked", [], ticked)

    def _of_agents(self, project_id: int) -> Iterator[Metric]:
        labels = ["service", "environment", "window"]
        figures = {
            (figure.service, figure.environment, window): figure
            for window in WINDOWS
            for figure in self._metrics.services(project_id, Filters(since=window))
        }
        ended = {key: figure.ended for key, figure in figures.items()}
        yield _gauge("runs_ended", "Runs that ended in the window", labels, ended)
        for name, meaning in _RATES.items():
            rates = {key: getattr(figure, name) for key, figure in figures.items()}
            yield _gauge(name, meaning, labels, rates)
        own = {
            (*key, name): rate
            for key, figure in figures.items()
            for name, rate in figure.rates.items()
        }
        yield _gauge("own_rate", "The rates that the configuration defines", [*labels, "rate"], own)


@dataclass(frozen=True, eq=False)
class _Collected(Collector):
    metrics: list[Metric]

    def collect(self) -> list[Metric]:
        return self.metrics


def _gauge(
    name: str, meaning: str, labels: list[str], values: Mapping[Any, float | None]
) -> Metric:
    """An unknown value is left out, never reported as zero."""
    gauge = GaugeMetricFamily(f"keelwatch_{name}", meaning, labels=labels)
    for key, value in values.items():
        if value is not None:
            gauge.add_metric(key, value)
    return gauge
