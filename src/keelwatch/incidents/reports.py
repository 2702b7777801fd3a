"""What agents report of their own accord: checks that fired in them, and standing orders obeyed."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import or_
from sqlmodel import col, select

from keelwatch.incidents import directives, holds
from keelwatch.incidents.lifecycle import Cause, Lifecycle, add_runs, open_without_rule
from keelwatch.rules.actions import ESCALATE, Action, directive_id
from keelwatch.rules.orders import PAUSE
from keelwatch.runs.events import ActionResult, RuleFired, seconds
from keelwatch.store import bulk
from keelwatch.store.database import Transaction
from keelwatch.store.run_rows import StoredRun
from keelwatch.store.tables.directives import Hold
from keelwatch.store.tables.incidents import INCIDENT_IS_UNRESOLVED, Incident
from keelwatch.store.tables.runs import FiringRow

_FIRED = (
    "SELECT run_key, rule, occurrence, incident_id, shadow FROM firings WHERE run_key IN ({list})"
)
# How long after a standing order's end an agent's word on it is still expected.
_LATE_RESULTS = 86400.0

_Firing = tuple[int, str, int]  # run key, rule, occurrence


class Reports:
    """A firing that the server has seen too is the same firing, with the same directives."""

    def __init__(self, tx: Transaction, project_id: int, lifecycle: Lifecycle) -> None:
        self._tx = tx
        self._project_id = project_id
        self._lifecycle = lifecycle
        self._incidents: dict[Cause, Incident] = {}
        self._new: list[Incident] = []

    def take(self, reports: Sequence[tuple[StoredRun, RuleFired]]) -> set[int]:
        """Returns the incidents among theirs that are held back from people."""
        tx = self._tx
        known = self._known_firings({stored.key for stored, _ in reports})
        rows = []
        by_incident: dict[int, list[tuple[StoredRun, RuleFired]]] = defaultdict(list)
        for stored, report in reports:
            firing = (stored.key, report.rule, report.occurrence)
            incident_id = known.get(firing)
            if stored.origin == "live":
                incident = tx.get(Incident, incident_id) if incident_id else None
                if incident is None or (incident.status == "resolved" and _asks_for_help(report)):
                    incident = self._incident_for(stored, report)
                incident_id = incident.id
                by_incident[incident_id].append((stored, report))
            if firing not in known:
                known[firing] = incident_id
                rows.append(self._firing_row(stored, report, incident_id))
        bulk.insert_new(tx, FiringRow, rows)
        for incident_id, alike in by_incident.items():
            self._respond(tx.get_one(Incident, incident_id), alike)
        return {key for key in by_incident if tx.get_one(Incident, key).held}

    def _known_firings(self, run_keys: set[int]) -> dict[_Firing, int | None]:
        rows = bulk.execute(self._tx, _FIRED, [(key,) for key in sorted(run_keys)])
        return {(key, rule, n): incident for key, rule, n, incident, shadow in rows if not shadow}

    def _incident_for(self, stored: StoredRun, report: RuleFired) -> Incident:
        run = stored.run
        cause = Cause(report.rule, run.service_name, run.environment_name, report.tool or "")
        if cause not in self._incidents:
            where = f"{cause.subject} in {cause.service}" if cause.subject else cause.service
            incident, is_new = open_without_rule(
                self._tx,
                self._project_id,
                cause,
                severity=report.severity,
                title=f"{report.rule}: {where}",
                detail=report.cause or report.rule,
                actions=[_storable(action) for action in report.actions],
            )
            self._incidents[cause] = incident
            if is_new:
                incident.held = report.page == "if_unhandled"
                self._new.append(incident)
        return self._incidents[cause]

    def _respond(self, incident: Incident, reports: list[tuple[StoredRun, RuleFired]]) -> None:
        tx = self._tx
        add_runs(tx, incident, {stored.key for stored, _ in reports})
        drafts = [
            row
            for stored, report in reports
            for row in directives.draft(
                stored,
                incident,
                _agent_actions(report.actions),
                occurrence=report.occurrence,
                reason=report.cause or report.rule,
                tool=report.tool,
                fired_at=seconds(report),
                now=tx.now,
            )
        ]
        directives.issue(tx, incident, drafts)
        if not incident.held and any(incident is new for new in self._new):
            self._lifecycle.announce(tx, incident)
        for _, report in reports:
            if _asks_for_help(report):
                self._lifecycle.escalate(
                    tx, incident, report.cause or "an agent asked for a person"
                )

    def _firing_row(
        self, stored: StoredRun, report: RuleFired, incident_id: int | None
    ) -> dict[str, Any]:
        return {
            "project_id": self._project_id,
            "run_key": stored.key,
            "incident_id": incident_id,
            "rule": report.rule,
            "service": stored.run.service_name,
            "environment": stored.run.environment_name,
            "at": seconds(report),
            "step": stored.run.steps if report.step is None else report.step,
            "occurrence": report.occurrence,
            "shadow": False,
            "cause": report.cause or report.rule,
        }


def _asks_for_help(report: RuleFired) -> bool:
    return ESCALATE in report.actions and report.page == "always"


def _storable(text: str) -> str:
    return text.replace("\0", "\ufffd")


def _agent_actions(written: Sequence[str]) -> list[Action]:
    parts = (_storable(text).partition("(") for text in written if text != ESCALATE)
    return [Action(name, rest.removesuffix(")") or None) for name, _, rest in parts]


def adopt(
    tx: Transaction, project_id: int, results: Sequence[tuple[StoredRun, ActionResult]]
) -> None:
    """Issue after the fact the directives that agents derived from standing orders."""
    since = tx.now - _LATE_RESULTS
    incidents = tx.exec(
        select(Incident).where(
            Incident.project_id == project_id,
            Incident.kind == "window",
            col(Incident.service).in_({stored.run.service_name for stored, _ in results}),
            or_(INCIDENT_IS_UNRESOLVED, col(Incident.resolved_at) >= since),
        )
    ).all()
    for incident in incidents:
        drafts = list(_derived_from(incident, results, tx.now))
        add_runs(tx, incident, {row["run_key"] for row in drafts})
        directives.issue(tx, incident, drafts)

    pauses = select(Hold).where(
        Hold.project_id == project_id,
        Hold.kind == PAUSE,
        or_(col(Hold.lifted_at).is_(None), col(Hold.lifted_at) >= since),
    )
    for standing in map(holds.as_standing, tx.exec(pauses).all()):
        for stored, result in results:
            if (order := standing.for_run(stored.run_id)).id == result.directive_id:
                directives.issue_order(tx, project_id, stored, order)


def _derived_from(
    incident: Incident, results: Sequence[tuple[StoredRun, ActionResult]], now: float
) -> Iterator[dict[str, Any]]:
    actions = _agent_actions(incident.actions)
    for stored, result in results:
        ids = (directive_id(stored.run_id, incident.rule, incident.uid, a.name) for a in actions)
        if result.directive_id in ids:
            yield from directives.draft_standing(stored, incident, actions, now)
