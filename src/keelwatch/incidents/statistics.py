"""How quickly incidents are answered, and which rules make the most noise."""

from collections import defaultdict
from collections.abc import Sequence
from math import ceil
from statistics import median
from typing import NamedTuple, Self

from pydantic import BaseModel, Field
from sqlalchemy import exists, select
from sqlmodel import col

from keelwatch.api.queries import Filters
from keelwatch.store import bulk
from keelwatch.store.database import Database
from keelwatch.store.tables.incidents import Incident
from keelwatch.store.tables.outbox import Recipient

_DEFAULT_PERIOD = 30 * 86400


class _Row(NamedTuple):
    rule: str
    run_count: int
    seconds_to_acknowledge: float | None
    opened_at: float
    resolved_at: float | None
    resolved_by: str | None
    was_paged: bool


class Durations(BaseModel):
    """In seconds."""

    count: int
    median: float | None
    p90: float | None

    @classmethod
    def of(cls, seconds: Sequence[float]) -> Self:
        if not seconds:
            return cls(count=0, median=None, p90=None)
        p90 = sorted(seconds)[ceil(0.9 * len(seconds)) - 1]
        return cls(count=len(seconds), median=median(seconds), p90=p90)


class Tally(BaseModel):
    incidents: int
    paged: int = Field(description="Incidents that some channel was told of.")
    ignored: int = Field(description="Of those, the ones that ended with no word from a person.")
    unresolved: int
    runs: int
    time_to_acknowledge: Durations
    time_to_resolve: Durations

    @classmethod
    def of(cls, rows: Sequence[_Row], **more: object) -> Self:
        ended = [row for row in rows if row.resolved_at is not None]
        answered = [r.seconds_to_acknowledge for r in rows if r.seconds_to_acknowledge is not None]
        lasted = [row.resolved_at - row.opened_at for row in rows if row.resolved_at is not None]
        return cls(
            incidents=len(rows),
            paged=sum(row.was_paged for row in rows),
            ignored=sum(
                row.was_paged and row.seconds_to_acknowledge is None and not row.resolved_by
                for row in ended
            ),
            unresolved=len(rows) - len(ended),
            runs=sum(row.run_count for row in rows),
            time_to_acknowledge=Durations.of(answered),
            time_to_resolve=Durations.of(lasted),
            **more,
        )


class RuleTally(Tally):
    rule: str


class IncidentStatistics(Tally):
    rules: list[RuleTally] = Field(description="The noisiest first.")


class Statistics:
    def __init__(self, database: Database) -> None:
        self._database = database

    def of(self, project_id: int, filters: Filters) -> IncidentStatistics:
        """Over the incidents that opened in the period, by default the last 30 days."""
        was_paged = exists().where(col(Recipient.incident_id) == Incident.id).label("was_paged")
        query = select(*(getattr(Incident, name) for name in _Row._fields[:-1]), was_paged)
        query = query.where(col(Incident.project_id) == project_id)
        for name in ("service", "environment"):
            if value := getattr(filters, name):
                query = query.where(getattr(Incident, name) == value)
        with self._database.read() as tx:
            since, until = filters.period(tx.now)
            since = (until or tx.now) - _DEFAULT_PERIOD if since is None else since
            query = query.where(col(Incident.opened_at) >= since)
            if until is not None:
                query = query.where(col(Incident.opened_at) < until)
            rows = [_Row._make(row) for row in bulk.fetch(tx, query)]

        by_rule = defaultdict(list)
        for row in rows:
            by_rule[row.rule].append(row)
        rules = [RuleTally.of(some, rule=rule) for rule, some in by_rule.items()]
        rules.sort(key=lambda tally: (-tally.paged, -tally.ignored, -tally.incidents, tally.rule))
        return IncidentStatistics.of(rows, rules=rules)
