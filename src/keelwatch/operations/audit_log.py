"""Reads the audit log, and writes rule changes into it."""

from collections.abc import Iterator
from typing import Any

import msgspec
from pydantic import BaseModel, ConfigDict
from sqlmodel import col, select

from keelwatch.access import audit
from keelwatch.api.queries import Filters, Page, Paging
from keelwatch.api.times import Moment, rfc3339
from keelwatch.authoring.stored_runs import Selection, stored_runs
from keelwatch.metrics.buckets import END_OF_TIME
from keelwatch.runs.events import Step, ToolCall, ToolDenied, seconds
from keelwatch.store.database import Database
from keelwatch.store.tables.access import AuditEntry

RULES_CHANGED = "rules.change"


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


class AuditLog:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._noted: dict[int, dict[str, Any]] = {}

    def search(self, project_id: int, wanted: AuditQuery) -> Page[AuditView]:
        """The latest first."""
        query = select(AuditEntry).where(AuditEntry.project_id == project_id)
        query = query.filter_by(**wanted.model_dump(include={"action", "actor"}, exclude_none=True))
        if position := wanted.position():
            query = query.where(AuditEntry.id < position[1])
        with self._database.read() as tx:
            since, until = Filters(since=wanted.since, until=wanted.until).period(tx.now)
            query = query.where(col(AuditEntry.at).between(since or 0, until or END_OF_TIME))
            rows = tx.exec(query.order_by(col(AuditEntry.id).desc()).limit(wanted.limit + 1)).all()
        page, cursor = wanted.cut(rows, lambda entry: (0, entry.id))
        return Page(items=[AuditView.model_validate(entry) for entry in page], next=cursor)

    def export(self, project_id: int, filters: Filters) -> Iterator[bytes]:
        """JSON Lines: the log, then each tool call of the runs that began in the period."""
        since, until = filters.period(self._database.clock())
        period = (since or 0, until or END_OF_TIME)
        return self._lines(
            Selection(project_id, *period, filters.service, filters.environment), filters
        )

    def _lines(self, selection: Selection, filters: Filters) -> Iterator[bytes]:
        encode_lines = msgspec.json.Encoder().encode_lines
        wanted = AuditQuery(since=filters.since, until=filters.until, limit=1000)
        while True:
            page = self.search(selection.project_id, wanted)
            yield encode_lines({"kind": "action", **e.model_dump(mode="json")} for e in page.items)
            if page.next is None:
                break
            wanted.cursor = page.next
        lines = bytearray()
        for run in stored_runs(self._database, selection, with_content=False):
            lines += encode_lines(
                _decision(event) for event in run.events if isinstance(event, Step)
            )
            if len(lines) > 2**18:
                yield bytes(lines)
                lines.clear()
        yield bytes(lines)

    def note_rules(self, project_id: int, rules: dict[str, Any]) -> None:
        """Record the rules in force if they differ from those last recorded, by any node."""
        if self._noted.get(project_id) == rules:
            return
        latest = select(AuditEntry).filter_by(project_id=project_id, action=RULES_CHANGED)
        with self._database.write() as tx:
            entry = tx.exec(latest.order_by(col(AuditEntry.id).desc()).limit(1)).first()
            before = entry.detail["rules"] if entry else {}
            if changed := _differences(before, rules):
                target = ", ".join(changed)
                audit.record(
                    tx, project_id, "configuration file", RULES_CHANGED, target, rules=rules
                )
        self._noted[project_id] = rules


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
