"""Directives: what one run is asked to do, and what became of it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, update
from sqlmodel import col

from keelwatch.rules.actions import Action, directive_id
from keelwatch.runs.events import ActionResult
from keelwatch.store import bulk
from keelwatch.store.database import Transaction
from keelwatch.store.run_rows import StoredRun
from keelwatch.store.tables.directives import DIRECTIVE_IS_PENDING, Directive
from keelwatch.store.tables.incidents import Incident

LIFETIME = 3600.0
UNREACHABLE = "the agent only exports telemetry, so it cannot be told anything"

_PENDING = (
    "SELECT run_key, id, action, rule, reason, argument, tool FROM directives "
    "WHERE run_key IN ({list}) AND status = 'pending' ORDER BY fired_at, rule, position"
)


class Instruction(msgspec.Struct, omit_defaults=True):
    """A directive as its agent gets it, in every reply until it sends an action_result."""

    id: str
    run_id: str
    action: str
    rule: str
    reason: str
    argument: str | None = None
    tool: str | None = None


def draft(
    stored: StoredRun,
    incident: Incident,
    actions: Sequence[Action],
    *,
    occurrence: int | str,
    reason: str,
    tool: str | None,
    fired_at: float,
    now: float,
) -> Iterator[dict[str, Any]]:
    """Rows for `issue`."""
    reachable = stored.run.takes_directives
    for position, action in enumerate(actions):
        yield {
            "run_key": stored.key,
            "id": directive_id(stored.run_id, incident.rule, occurrence, action.name),
            "project_id": incident.project_id,
            "incident_id": incident.id,
            "rule": incident.rule,
            "fired_at": fired_at,
            "position": position,
            "action": action.name,
            "argument": action.argument,
            "tool": tool,
            "reason": reason,
            "status": "pending" if reachable else "undeliverable",
            "detail": None if reachable else UNREACHABLE,
            "created_at": now,
            "expires_at": now + LIFETIME,
        }


def issue(tx: Transaction, drafts: list[dict[str, Any]]) -> None:
    bulk.insert_new(tx, Directive, drafts)


def record_result(tx: Transaction, stored: StoredRun, result: ActionResult) -> Directive | None:
    """The agent's first word on a directive stands, even after we had given up on it."""
    directive = tx.get(Directive, (stored.key, result.directive_id))
    if directive is None or directive.reported_at is not None:
        return None
    directive.status, directive.detail, directive.reported_at = result.status, result.detail, tx.now
    return directive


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
    _give_up(tx, col(Directive.incident_id) == incident.id, "the incident ended first")


def expire(tx: Transaction) -> list[tuple[int | None, str]]:
    """Returns the incident and the action of each directive that expired."""
    return _give_up(tx, col(Directive.expires_at) <= tx.now, "the agent did not answer in time")


def _give_up(tx: Transaction, which: ColumnElement[bool], why: str) -> list[tuple[int | None, str]]:
    closing = (
        update(Directive)
        .where(DIRECTIVE_IS_PENDING, which)
        .values(status="undeliverable", detail=why)
    )
    returning = closing.returning(col(Directive.incident_id), col(Directive.action))
    return [(incident_id, action) for incident_id, action in tx.connection().execute(returning)]
