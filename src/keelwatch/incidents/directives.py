"""Directives: what one run is asked to do, and what became of it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

from sqlalchemy import ColumnElement, update
from sqlmodel import col, select

from keelwatch.incidents import holds
from keelwatch.incidents.rows import IncidentNames
from keelwatch.rules.actions import Action, directive_id
from keelwatch.rules.condition import Condition
from keelwatch.rules.orders import BY_OPERATOR
from keelwatch.rules.orders import Instruction as Instruction
from keelwatch.runs.events import ActionResult
from keelwatch.store import bulk
from keelwatch.store.database import Transaction
from keelwatch.store.run_rows import StoredRun
from keelwatch.store.tables.directives import DIRECTIVE_IS_PENDING, Directive, Hold
from keelwatch.store.tables.incidents import Incident

# A row of the table of directives, not yet stored.
Draft: TypeAlias = dict[str, Any]
AnyIncident: TypeAlias = Incident | IncidentNames

LIFETIME = 3600.0
UNREACHABLE = "the agent only exports telemetry, so it cannot be told anything"

_PENDING = (
    "SELECT run_key, id, action, rule, reason, argument, tool FROM directives "
    "WHERE run_key IN ({list}) AND status = 'pending' ORDER BY fired_at, rule, position"
)


def draft(
    stored: StoredRun,
    incident: AnyIncident,
    actions: Sequence[Action],
    *,
    occurrence: int | str,
    reason: str,
    tool: str | None,
    fired_at: float,
    now: float,
) -> Iterator[Draft]:
    run_id, rule = stored.run_id, incident.rule
    for position, action in enumerate(actions):
        identity = directive_id(run_id, rule, occurrence, action.name)
        order = Instruction(identity, run_id, action.name, rule, reason, action.argument, tool)
        row = _row(incident.project_id, stored, order, incident.id, now)
        yield row | {"fired_at": fired_at, "position": position}


def draft_standing(
    stored: StoredRun, incident: AnyIncident, actions: Sequence[Action], now: float
) -> Iterator[Draft]:
    """A window incident asks the same of a run once, however long it lasts."""
    return draft(
        stored,
        incident,
        actions,
        occurrence=incident.uid,
        reason=incident.cause,
        tool=tool_of(incident),
        fired_at=now,
        now=now,
    )


def tool_of(incident: AnyIncident) -> str | None:
    """The subject of a window incident is a tool, a release or nothing."""
    is_a_tool = incident.subject and not _is_about_a_release(incident.condition)
    return incident.subject if is_a_tool else None


@lru_cache(maxsize=1024)
def _is_about_a_release(condition: str) -> bool:
    return Condition.parse(condition).is_about_a_release


def _row(
    project_id: int, stored: StoredRun, order: Instruction, incident_id: int | None, now: float
) -> Draft:
    reachable = stored.run.takes_directives
    return {
        "run_key": stored.key,
        "id": order.id,
        "project_id": project_id,
        "incident_id": incident_id,
        "rule": order.rule,
        "fired_at": now,
        "position": 0,
        "action": order.action,
        "argument": order.argument,
        "tool": order.tool,
        "reason": order.reason,
        "status": "pending" if reachable else "undeliverable",
        "detail": None if reachable else UNREACHABLE,
        "created_at": now,
        "expires_at": now + LIFETIME,
    }


def issue(tx: Transaction, drafted: Sequence[tuple[AnyIncident, list[Draft]]]) -> None:
    """For incidents of one project. Actions that are suspended are recorded too, as declined."""
    rows = [row for _, drafts in drafted for row in drafts]
    if not rows:
        return
    in_force = holds.in_force(tx, rows[0]["project_id"])
    for incident, drafts in drafted:
        names = incident.rule, incident.service, incident.environment
        if suspended := holds.suspension_of(in_force, *names):
            for row in drafts:
                row.update(status="declined", detail=suspended.explanation)
    bulk.insert_new(tx, Directive, rows)


def issue_orders(
    tx: Transaction,
    project_id: int,
    orders: Iterable[tuple[StoredRun, Instruction]],
    incident_id: int | None = None,
) -> list[Draft]:
    """A person's orders, which no suspension touches. Returns their rows."""
    rows = [_row(project_id, stored, order, incident_id, tx.now) for stored, order in orders]
    bulk.insert_new(tx, Directive, rows)
    return rows


def load(tx: Transaction, run_keys: Iterable[int]) -> dict[tuple[int, str], Directive]:
    """Every directive of these runs, by run key and id."""
    return {
        (directive.run_key, directive.id): directive
        for keys in bulk.chunks(sorted(run_keys))
        for directive in tx.exec(select(Directive).where(col(Directive.run_key).in_(keys)))
    }


def record_result(tx: Transaction, directive: Directive, result: ActionResult) -> bool:
    """The agent's first word on a directive stands, even after we had given up on it."""
    if directive.reported_at is not None:
        return False
    directive.status, directive.detail, directive.reported_at = result.status, result.detail, tx.now
    return True


def outstanding(tx: Transaction, runs: Iterable[StoredRun]) -> dict[str, list[Instruction]]:
    """The pending directives of these runs, by run id. Those of finished runs are closed."""
    by_key = {stored.key: stored for stored in runs}
    instructions = defaultdict(list)
    finished = set()
    tx.flush()
    for key, directive, *fields in bulk.execute(tx, _PENDING, [(key,) for key in by_key]):
        stored = by_key[key]
        if stored.run.finish:
            finished.add(key)
        else:
            instructions[stored.run_id].append(Instruction(directive, stored.run_id, *fields))
    for keys in bulk.chunks(sorted(finished)):
        _give_up(tx, col(Directive.run_key).in_(keys), "the run ended without reporting a result")
    return instructions


def withdraw(tx: Transaction, incident: Incident) -> None:
    which = (col(Directive.incident_id) == incident.id) & (col(Directive.rule) != BY_OPERATOR)
    _give_up(tx, which, "the incident ended first")


def call_off(tx: Transaction, suspension: Hold) -> None:
    """Decline the automatic actions that a new suspension covers and no agent has confirmed."""
    covered = select(Incident.id).where(Incident.project_id == suspension.project_id)
    for name in ("rule", "service", "environment"):
        if value := getattr(suspension, name):
            covered = covered.where(getattr(Incident, name) == value)
    which = col(Directive.incident_id).in_(covered) & (col(Directive.rule) != BY_OPERATOR)
    _give_up(tx, which, holds.as_suspended(suspension).explanation, "declined")


def expire(tx: Transaction) -> list[tuple[int | None, str]]:
    """Returns the incident and the action of each directive that expired."""
    return _give_up(tx, col(Directive.expires_at) <= tx.now, "the agent did not answer in time")


def _give_up(
    tx: Transaction, which: ColumnElement[bool], why: str, status: str = "undeliverable"
) -> list[tuple[int | None, str]]:
    closing = update(Directive).where(DIRECTIVE_IS_PENDING, which).values(status=status, detail=why)
    returning = closing.returning(col(Directive.incident_id), col(Directive.action))
    return [(incident_id, action) for incident_id, action in tx.connection().execute(returning)]
