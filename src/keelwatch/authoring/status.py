"""How each rule in force is doing."""

from collections import Counter
from typing import Any, Literal, Protocol

import msgspec
from pydantic import BaseModel, Field
from sqlalchemy import func, tuple_
from sqlmodel import col, select

from keelwatch.api.queries import Filters, Page, Paging
from keelwatch.api.times import Moment
from keelwatch.metrics.buckets import END_OF_TIME
from keelwatch.rules.rule import Rule
from keelwatch.rules.rulebook import Rulebook
from keelwatch.rules.sections import SeverityName
from keelwatch.rules.window_judge import Watch
from keelwatch.store.database import Database
from keelwatch.store.tables.incidents import INCIDENT_IS_UNRESOLVED, Incident
from keelwatch.store.tables.runs import FiringRow, RunRow
from keelwatch.store.tables.timers import WatchRow

DEFAULT_PERIOD = 86400.0


class Configuration(Protocol):
    def problem(self, project_id: int) -> str | None: ...

    def loaded_at(self, project_id: int) -> float: ...

    def of(self, project_id: int) -> Rulebook: ...


class RuleStatus(BaseModel):
    name: str
    condition: str
    kind: Literal["run", "window"]
    window: str | None
    severity: SeverityName
    actions: list[str]
    mode: Literal["active", "shadow"]
    state: Literal["ok", "pending", "firing"] = Field(description="The worst among its services.")
    open_incidents: int
    firings: int = Field(description="In the period; by default the last day.")
    last_fired_at: Moment | None


class RulesStatus(BaseModel):
    items: list[RuleStatus]
    next: None = None
    built_in: bool
    loaded_at: Moment
    problem: str | None = Field(description="Why the file as it is now is not in force.")


class FiringQuery(Filters, Paging):
    rule: str | None = None


class PastFiring(BaseModel):
    rule: str
    at: Moment
    service: str
    environment: str
    run_id: str | None
    step: int | None
    shadow: bool
    cause: str
    incident_id: int | None


class RuleStates:
    def __init__(self, database: Database, configuration: Configuration) -> None:
        self._database = database
        self._configuration = configuration

    def rules(self, project_id: int, filters: Filters) -> RulesStatus:
        rulebook = self._configuration.of(project_id)
        where = _where(project_id, filters)
        with self._database.read() as tx:
            unresolved = select(Incident.rule).where(INCIDENT_IS_UNRESOLVED).filter_by(**where)
            incidents = Counter(tx.exec(unresolved))
            watches = tx.exec(select(WatchRow.rule, WatchRow.state).filter_by(**where))
            phases = {
                (name, msgspec.msgpack.decode(state, type=Watch).alert.phase)
                for name, state in watches
            }
            since, until = filters.period(tx.now)
            since = tx.now - DEFAULT_PERIOD if since is None else since
            counted = (
                select(FiringRow.rule, func.count(), func.max(FiringRow.at))
                .filter_by(**where)
                .where(col(FiringRow.rule).in_(rulebook.incidents))
                .where(col(FiringRow.at).between(since, until or END_OF_TIME))
                .group_by(FiringRow.rule)
            )
            fired = {name: (count, last) for name, count, last in tx.exec(counted)}
        items = [
            _status(name, rule, phases, incidents[name], *fired.get(name, (0, None)))
            for name, rule in rulebook.incidents.items()
        ]
        return RulesStatus.model_validate(
            {
                "items": items,
                "built_in": "incidents" not in rulebook.model_fields_set,
                "loaded_at": self._configuration.loaded_at(project_id),
                "problem": self._configuration.problem(project_id),
            }
        )

    def firings(self, project_id: int, wanted: FiringQuery) -> Page[PastFiring]:
        """The latest first."""
        query = select(FiringRow, RunRow.run_id).where(
            *(getattr(FiringRow, k) == v for k, v in _where(project_id, wanted).items())
        )
        query = query.outerjoin(RunRow, col(RunRow.key) == FiringRow.run_key)
        if wanted.rule:
            query = query.where(FiringRow.rule == wanted.rule)
        at, row_id = col(FiringRow.at), col(FiringRow.id)
        if position := wanted.position():
            query = query.where(tuple_(at, row_id) < position)
        with self._database.read() as tx:
            since, until = wanted.period(tx.now)
            query = query.where(at.between(since or 0, until or END_OF_TIME))
            rows = tx.exec(query.order_by(at.desc(), row_id.desc()).limit(wanted.limit + 1)).all()
        page, cursor = wanted.cut(rows, lambda row: (row[0].at, row[0].id))
        items = [PastFiring(run_id=run_id, **firing.model_dump()) for firing, run_id in page]
        return Page(items=items, next=cursor)


def _where(project_id: int, filters: Filters) -> dict[str, object]:
    given = {"service": filters.service, "environment": filters.environment}
    return {"project_id": project_id} | {name: value for name, value in given.items() if value}


def _status(
    name: str,
    rule: Rule,
    phases: set[tuple[str, Any]],
    incidents: int,
    firings: int,
    last: float | None,
) -> RuleStatus:
    is_run_rule = rule.condition.is_about_a_run
    is_firing = (name, "firing") in phases or (is_run_rule and incidents)
    return RuleStatus.model_validate(
        {
            "name": name,
            "condition": rule.condition.text,
            "kind": "run" if is_run_rule else "window",
            "window": str(rule.window) if rule.condition.sources - {"events"} else None,
            "severity": rule.severity,
            "actions": [str(action) for action in rule.action],
            "mode": rule.mode,
            "state": "firing" if is_firing else "pending" if (name, "pending") in phases else "ok",
            "open_incidents": incidents,
            "firings": firings,
            "last_fired_at": last,
        }
    )
