"""What an operator does to single runs: kills them, and answers what they ask."""

from collections.abc import Sequence

from sqlalchemy import exists, tuple_
from sqlalchemy.orm import aliased
from sqlmodel import col, select

from keelwatch.access import audit
from keelwatch.access.callers import Caller
from keelwatch.api.errors import ConflictError, NotFoundError
from keelwatch.api.links import Links
from keelwatch.api.queries import Page
from keelwatch.control import kills
from keelwatch.control.views import ApprovalQuery, ApprovalView, OrderView
from keelwatch.incidents.lifecycle import Lifecycle
from keelwatch.incidents.rows import find_incident
from keelwatch.rules.actions import directive_id
from keelwatch.rules.orders import APPROVE, ASK_APPROVAL, BY_OPERATOR, DENY, PAUSE, Instruction
from keelwatch.store import bulk, run_rows
from keelwatch.store.database import Database, Transaction
from keelwatch.store.run_rows import StoredRun
from keelwatch.store.tables.directives import Directive
from keelwatch.store.tables.incidents import Incident
from keelwatch.store.tables.runs import RunRow


class RunControl:
    def __init__(self, database: Database, lifecycle: Lifecycle, links: Links) -> None:
        self._database = database
        self._lifecycle = lifecycle
        self._links = links

    def kill(self, caller: Caller, run_id: str, reason: str | None = None) -> OrderView:
        """Its child runs are killed too. Safe to repeat."""
        caller.require("operate")
        with self._database.write() as tx:
            stored = _find(tx, caller.project_id, run_id)
            if stored.run.finish:
                raise ConflictError(f"the run has already ended as {stored.run.status}")
            audit.record(tx, caller.project_id, caller.name, "run.kill", run_id, reason=reason)
            why = _signed(f"killed by {caller.name}", reason)
            return kills.order_kills(tx, caller.project_id, [stored], why)[0]

    def kill_affected(self, caller: Caller, incident_id: int) -> list[OrderView]:
        """Kill each live run of an incident, and its child runs."""
        caller.require("operate")
        with self._database.write() as tx:
            incident = find_incident(tx, caller.project_id, incident_id)
            live = [run_id for (run_id,) in bulk.fetch(tx, kills.live_runs_of(incident))]
            runs = run_rows.load(tx, caller.project_id, live)
            if not runs:
                raise ConflictError(f"incident {incident_id} has no live run")
            why = f"killed by {caller.name}"
            orders = kills.order_kills(tx, caller.project_id, runs.values(), why, incident_id)
            text = f"Asked to kill {len(orders)} live run{'s' * (len(orders) > 1)}"
            self._lifecycle.remark(tx, incident, "kill", text, caller.name)
            audit.record(tx, caller.project_id, caller.name, "incident.kill", incident_id)
            return orders

    def approvals(self, project_id: int, wanted: ApprovalQuery) -> Page[ApprovalView]:
        """The oldest first."""
        with self._database.read() as tx:
            rows = open_questions(tx, project_id, wanted)
        page, cursor = wanted.cut(rows, lambda row: (row[0].reported_at or 0.0, row[0].run_key))
        views = [
            ApprovalView.model_validate(
                asked.model_dump()
                | {"run_id": run_id, "service": service, "environment": environment}
                | {"question": asked.detail, "asked_at": asked.reported_at}
                | {"url": self._links.run(run_id)}
            )
            for asked, run_id, service, environment in page
        ]
        return Page(items=views, next=cursor)

    def decide(
        self,
        caller: Caller,
        run_id: str,
        *,
        approve: bool,
        approval_id: str | None = None,
        reason: str | None = None,
    ) -> OrderView:
        """The first decision stands."""
        caller.require("operate")
        project_id, action = caller.project_id, APPROVE if approve else DENY
        with self._database.write() as tx:
            stored = _find(tx, project_id, run_id)
            questions = open_questions(tx, project_id, ApprovalQuery(run_id=run_id))
            if not questions or approval_id not in (None, questions[0][0].id):
                raise ConflictError(
                    "the run does not wait for that approval: it was answered, or it timed out"
                )
            asked, verb = questions[0][0], "approved" if approve else "denied"
            order = Instruction(
                directive_id(run_id, BY_OPERATOR, asked.id, action),
                run_id,
                action,
                BY_OPERATOR,
                _signed(f"{caller.name} {verb} it", reason),
                argument=asked.id,
                tool=asked.tool,
            )
            audit.record(tx, project_id, caller.name, f"run.{action}", run_id, reason=reason)
            (view,) = kills.issue(tx, project_id, [(stored, order)], asked.incident_id)
            if asked.incident_id:
                incident = tx.get_one(Incident, asked.incident_id)
                text = f"{verb.capitalize()} a waiting run"
                self._lifecycle.remark(tx, incident, "approval", text, caller.name)
                self._close_if_answered(tx, incident, caller)
            return view

    def _close_if_answered(self, tx: Transaction, incident: Incident, caller: Caller) -> None:
        """An incident that only asked for approvals ends with them, so that the next one pages."""
        others = ApprovalQuery(incident=incident.id, limit=1)
        if (
            incident.kind == "reported"
            and incident.actions == [ASK_APPROVAL]
            and not open_questions(tx, incident.project_id, others)
        ):
            self._lifecycle.resolve(tx, incident, "manual", caller.name)


def open_questions(
    tx: Transaction, project_id: int, wanted: ApprovalQuery
) -> Sequence[tuple[Directive, str, str, str]]:
    """The latest request for approval of each waiting run, where nobody has decided it yet."""
    other = aliased(Directive)
    is_settled = exists().where(
        col(other.run_key) == Directive.run_key,
        (col(other.argument) == Directive.id)
        | (
            col(other.action).in_([ASK_APPROVAL, PAUSE])
            & (col(other.status) == "applied")
            & (
                tuple_(col(other.reported_at), col(other.fired_at))
                > tuple_(col(Directive.reported_at), col(Directive.fired_at))
            )
        ),
    )
    query = (
        select(Directive, RunRow.run_id, RunRow.service, RunRow.environment)
        .join(RunRow, col(RunRow.key) == Directive.run_key)
        .where(Directive.project_id == project_id, RunRow.status == "waiting", ~is_settled)
        .where(Directive.action == ASK_APPROVAL, Directive.status == "applied")
    )
    for name in ("service", "environment", "run_id"):
        if value := getattr(wanted, name):
            query = query.where(RunRow.project_id == project_id, getattr(RunRow, name) == value)
    if wanted.incident is not None:
        query = query.where(Directive.incident_id == wanted.incident)
    order = (col(Directive.reported_at), col(Directive.run_key))
    since, until = wanted.period(tx.now)
    query = query.where(order[0].between(since or 0.0, until or 1e12))
    if position := wanted.position():
        query = query.where(tuple_(*order) > position)
    return tx.exec(query.order_by(*order).limit(wanted.limit + 1)).all()


def _find(tx: Transaction, project_id: int, run_id: str) -> StoredRun:
    if stored := run_rows.load(tx, project_id, [run_id]).get(run_id):
        return stored
    raise NotFoundError(f"there is no run {run_id[:256]!r}")


def _signed(text: str, reason: str | None) -> str:
    return f"{text}: {reason}" if reason else text
