"""Reads the audit log, and writes rule changes into it."""

from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import msgspec
from pydantic import BaseModel, ConfigDict
from sqlalchemy import Select, select
from sqlmodel import col

from keelwatch.access import audit
from keelwatch.api.queries import Filters, Page, Paging
from keelwatch.api.times import Moment, rfc3339
from keelwatch.authoring.stored_runs import Selection, stored_runs
from keelwatch.metrics.buckets import END_OF_TIME
from keelwatch.runs.events import Step, ToolCall, ToolDenied, seconds
from keelwatch.store.database import Database
from keelwatch.store.tables.access import AuditEntry

RULES_CHANGED = "rules.change"
_LINES_AT_ONCE = 2000
_encode_lines = msgspec.json.Encoder().encode_lines


class AuditQuery(Paging):
    since: str | None = None
    until: str | None = None
    action: str | None = None
    actor: str | None = None


class AuditView(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    at: Moment
    actor: str
    action: str
    target: str
    detail: dict[str, Any]


_FIELDS = tuple(AuditView.model_fields)


class AuditLog:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._noted: dict[int, dict[str, Any]] = {}

    def search(self, project_id: int, wanted: AuditQuery) -> Page[AuditView]:
        """The latest first."""
        period = self._period(Filters(since=wanted.since, until=wanted.until))
        query = _latest_first(project_id, *period, wanted.position())
        query = query.filter_by(**wanted.model_dump(include={"action", "actor"}, exclude_none=True))
        with self._database.read() as tx:
            rows = tx.connection().execute(query.limit(wanted.limit + 1)).all()
        page, cursor = wanted.cut(rows, lambda entry: (entry.at, entry.id))
        return Page(items=[AuditView.model_validate(entry) for entry in page], next=cursor)

    def export(self, project_id: int, filters: Filters) -> Iterator[bytes]:
        """JSON Lines: the log, then each tool call of the runs that began in the period."""
        period = self._period(filters)
        runs = Selection(project_id, *period, filters.service, filters.environment)
        lines = chain(self._actions(project_id, *period), self._tool_calls(runs))
        return iter(lambda: _encode_lines(islice(lines, _LINES_AT_ONCE)), b"")

    def _period(self, filters: Filters) -> tuple[float, float]:
        since, until = filters.period(self._database.clock())
        return since or 0, END_OF_TIME if until is None else until

    def _actions(self, project_id: int, since: float, until: float) -> Iterator[dict[str, Any]]:
        position = None
        while True:
            query = _latest_first(project_id, since, until, position).limit(_LINES_AT_ONCE)
            with self._database.read() as tx:
                rows = tx.connection().execute(query).all()
            if not rows:
                return
            position = rows[-1].at, rows[-1].id
            for row in rows:
                facts = {name: getattr(row, name) for name in _FIELDS}
                yield {"kind": "action", **facts, "at": rfc3339(row.at)}

    def _tool_calls(self, runs: Selection) -> Iterator[dict[str, Any]]:
        for run in stored_runs(self._database, runs, with_content=False):
            yield from (_decision(event) for event in run.events if isinstance(event, Step))

    def note_rules(self, project_id: int, rules: dict[str, Any]) -> None:
        """Record the rules in force if they differ from those last recorded, by any node."""
        if self._noted.get(project_id) == rules:
            return
        latest = _latest_first(project_id, 0, END_OF_TIME).filter_by(action=RULES_CHANGED)
        with self._database.write() as tx:
            entry = tx.connection().execute(latest.limit(1)).first()
            before = entry.detail["rules"] if entry else {}
            if changed := _differences(before, rules):
                target = ", ".join(changed)
                audit.record(
                    tx, project_id, "configuration file", RULES_CHANGED, target, rules=rules
                )
        self._noted[project_id] = rules


def _latest_first(
    project_id: int, since: float, until: float, after: tuple[float, int] | None = None
) -> Select[Any]:
    at, key = col(AuditEntry.at), col(AuditEntry.id)
    query = select(AuditEntry).where(col(AuditEntry.project_id) == project_id, at >= since)
    # One upper bound on the time, or the index may be entered at the wrong one.
    if after:
        query = query.where(at <= after[0], (at < after[0]) | (key < after[1]))
    else:
        query = query.where(at <= until)
    return query.order_by(at.desc(), key.desc())


def _differences(before: dict[str, Any], after: dict[str, Any]) -> list[str]:
    changed = []
    for section in sorted(before | after):
        old, new = before.get(section), after.get(section)
        if isinstance(old, dict) and isinstance(new, dict):
            changed += [
                f"{section}.{name}" for name in sorted(old | new) if old.get(name) != new.get(name)
            ]
        elif old != new:
            changed.append(section)
    return changed


def _decision(step: Step) -> dict[str, Any]:
    facts = {
        "kind": "tool_call",
        "at": rfc3339(seconds(step)),
        "run_id": step.run_id,
        "tool": step.tool,
    }
    if isinstance(step, ToolDenied):
        return {**facts, "decision": "denied", "by": step.by, "reason": step.reason}
    assert isinstance(step, ToolCall)
    decision = "allowed" if step.allowed_by else "unchecked"
    return {**facts, "decision": decision, "by": step.allowed_by, "failed": bool(step.error)}
