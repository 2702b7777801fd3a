"""Pausing a service, and suspending automatic actions."""

from collections.abc import Callable

from sqlalchemy import or_
from sqlmodel import col, select

from keelwatch.access import audit
from keelwatch.access.callers import Caller
from keelwatch.api.errors import NotFoundError
from keelwatch.api.queries import Page
from keelwatch.control.views import HoldQuery, HoldView, NewHold
from keelwatch.incidents import directives, holds
from keelwatch.incidents.lifecycle import Cause, Lifecycle, find_unresolved
from keelwatch.rules.rulebook import Rulebook
from keelwatch.rules.spelling import suggest
from keelwatch.store.database import Database, Transaction
from keelwatch.store.tables.directives import Hold
from keelwatch.store.tables.runs import RunRow

BREAKER_RULE = "action_breaker"


def place(tx: Transaction, project_id: int, actor: str, wanted: NewHold) -> Hold:
    """One that is in force with the same scope is replaced."""
    scope = wanted.model_dump(include={"kind", "service", "environment", "rule"})
    for earlier in holds.in_force(tx, project_id):
        if earlier.model_dump(include=set(scope)) == scope:
            earlier.lifted_at, earlier.lifted_by = tx.now, actor
    hold = Hold(
        project_id=project_id,
        reason=wanted.reason,
        placed_by=actor,
        placed_at=tx.now,
        until=tx.now + wanted.duration if wanted.duration else None,
        **scope,
    )
    tx.add(hold)
    tx.flush()
    if hold.kind == holds.SUSPENSION:
        directives.call_off(tx, hold)
    audit.record(tx, project_id, actor, "hold.place", hold.id, reason=wanted.reason, **scope)
    return hold


class Holds:
    def __init__(
        self, database: Database, lifecycle: Lifecycle, rulebook_of: Callable[[int], Rulebook]
    ) -> None:
        self._database = database
        self._lifecycle = lifecycle
        self._rulebook_of = rulebook_of

    def place(self, caller: Caller, wanted: NewHold) -> HoldView:
        caller.require("operate")
        with self._database.read() as tx:
            warning = self._warning_about(tx, caller.project_id, wanted)
        with self._database.write() as tx:
            hold = place(tx, caller.project_id, caller.name, wanted)
        return HoldView.model_validate(hold).model_copy(update={"warning": warning})

    def _warning_about(self, tx: Transaction, project_id: int, wanted: NewHold) -> str | None:
        """Not an error: the service may be about to start, or the rule in an agent's own file."""
        rules = self._rulebook_of(project_id).incidents
        if wanted.rule and wanted.rule not in rules:
            return f"the server has no rule {wanted.rule!r}. {suggest(wanted.rule, rules)}"
        runs = select(RunRow.key).filter_by(project_id=project_id, service=wanted.service)
        if wanted.environment:
            runs = runs.filter_by(environment=wanted.environment)
        if wanted.service and tx.exec(runs.limit(1)).first() is None:
            where = f" in {wanted.environment!r}" if wanted.environment else ""
            return f"no run of {wanted.service!r}{where} has been seen. Check the spelling"
        return None

    def lift(self, caller: Caller, hold_id: int) -> HoldView:
        """Safe to repeat. Lifting the breaker's suspension resolves its incident."""
        caller.require("operate")
        with self._database.write() as tx:
            hold = tx.get(Hold, hold_id)
            if hold is None or hold.project_id != caller.project_id:
                raise NotFoundError(f"there is no pause or suspension {hold_id}")
            if hold.lifted_at is None:
                hold.lifted_at, hold.lifted_by = tx.now, caller.name
                audit.record(tx, caller.project_id, caller.name, "hold.lift", hold_id)
                if hold.service and hold.environment and hold.rule:
                    cause = Cause(BREAKER_RULE, hold.service, hold.environment, hold.rule)
                    if incident := find_unresolved(tx, caller.project_id, cause):
                        self._lifecycle.resolve(tx, incident, "manual", caller.name)
        return HoldView.model_validate(hold)

    def search(self, project_id: int, wanted: HoldQuery) -> Page[HoldView]:
        """Newest first. A service's holds include those that cover every service."""
        query = select(Hold).where(Hold.project_id == project_id)
        for name in ("service", "environment", "kind"):
            if value := getattr(wanted, name):
                column = getattr(Hold, name)
                query = query.where(or_(column == value, column.is_(None)))
        if position := wanted.position():
            query = query.where(Hold.id < position[1])
        with self._database.read() as tx:
            since, until = wanted.period(tx.now)
            if wanted.status == "active":
                query = query.where(holds.is_in_force(tx.now))
            elif since is not None:
                query = query.where(Hold.placed_at >= since)
            if until is not None:
                query = query.where(Hold.placed_at < until)
            rows = tx.exec(query.order_by(col(Hold.id).desc()).limit(wanted.limit + 1)).all()
        page, cursor = wanted.cut(rows, lambda hold: (0, hold.id))
        return Page(items=[HoldView.model_validate(hold) for hold in page], next=cursor)
