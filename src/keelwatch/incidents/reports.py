"""What agents report of their own accord: checks that fired in them, and standing orders obeyed."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import or_
from sqlmodel import col, select

from keelwatch.incidents import directives, holds
from keelwatch.incidents.lifecycle import (
    Cause,
    Description,
    Lifecycle,
    open_or_renew,
    raise_severity,
)
from keelwatch.incidents.rows import add_runs, load_incidents
from keelwatch.rules.actions import ESCALATE, Action, directive_id
from keelwatch.rules.orders import ASK_APPROVAL, PAUSE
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

_Report = tuple[StoredRun, RuleFired]


def take_reports(
    tx: Transaction, lifecycle: Lifecycle, project_id: int, reports: Sequence[_Report]
) -> set[int]:
    """Returns the incidents among theirs that are held back from people.

    A firing that the server has seen too is the same firing, with the same directives.
    """
    rows = bulk.execute(tx, _FIRED, sorted({(stored.key,) for stored, _ in reports}))
    known = {(key, rule, n): incident for key, rule, n, incident, shadow in rows if not shadow}
    incidents = load_incidents(tx, set(known.values()) - {None})
    by_incident: dict[int | None, list[_Report]] = defaultdict(list)
    by_cause: dict[Cause, list[_Report]] = defaultdict(list)
    for stored, report in reports:
        earlier = incidents.get(known.get((stored.key, report.rule, report.occurrence)) or 0)
        if stored.origin != "live":
            by_incident[None].append((stored, report))
        elif earlier and not (earlier.status == "resolved" and _asks_for_help(report)):
            by_incident[earlier.id].append((stored, report))
        else:
            place = stored.run.service_name, stored.run.environment_name
            by_cause[Cause(report.rule, *place, report.tool or "")].append((stored, report))

    wanted = {cause: _description(cause, alike[0][1]) for cause, alike in by_cause.items()}
    opened = open_or_renew(tx, project_id, wanted)
    for cause, (incident, _) in opened.items():
        incidents[incident.id] = incident
        by_incident[incident.id] += by_cause[cause]
        for _, report in by_cause[cause]:
            raise_severity(tx, incident, report.severity)

    unseen: dict[tuple[int, str, int], dict[str, Any]] = {}
    for incident_id, alike in by_incident.items():
        for stored, report in alike:
            if (firing := (stored.key, report.rule, report.occurrence)) not in known:
                unseen.setdefault(firing, _firing_row(project_id, stored, report, incident_id))
    bulk.insert_new(tx, FiringRow, list(unseen.values()))

    reported = [(incidents[key], alike) for key, alike in by_incident.items() if key]
    _respond(tx, lifecycle, reported, [incident for incident, is_new in opened.values() if is_new])
    return {incident.id for incident, _ in reported if incident.held}


def _description(cause: Cause, report: RuleFired) -> Description:
    where = f"{cause.subject} in {cause.service}" if cause.subject else cause.service
    needs = " needs a person's approval" if ASK_APPROVAL in report.actions else ""
    return Description(
        kind="reported",
        severity=report.severity,
        title=f"{report.rule}: {where}{needs}",
        cause=report.cause or report.rule,
        actions=[_storable(action) for action in report.actions],
        held=report.page == "if_unhandled",
    )


def _respond(
    tx: Transaction,
    lifecycle: Lifecycle,
    reported: Sequence[tuple[Incident, list[_Report]]],
    new: Sequence[Incident],
) -> None:
    add_runs(tx, {incident.id: [run.key for run, _ in some] for incident, some in reported})
    drafted = [(incident, list(_drafts(incident, some, tx.now))) for incident, some in reported]
    directives.issue(tx, drafted)
    for incident in new:
        if not incident.held:
            lifecycle.announce(tx, incident)
    for incident, reports in reported:
        for _, report in reports:
            if _asks_for_help(report):
                lifecycle.escalate(tx, incident, report.cause or "an agent asked for a person")


def _drafts(incident: Incident, reports: list[_Report], now: float) -> Iterator[directives.Draft]:
    for stored, report in reports:
        yield from directives.draft(
            stored,
            incident,
            _agent_actions(report.actions),
            occurrence=report.occurrence,
            reason=report.cause or report.rule,
            tool=report.tool,
            fired_at=seconds(report),
            now=now,
        )


def _firing_row(
    project_id: int, stored: StoredRun, report: RuleFired, incident_id: int | None
) -> dict[str, Any]:
    return {
        "project_id": project_id,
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
    by_service = defaultdict(list)
    for stored, result in results:
        by_service[stored.run.service_name].append((stored, result))
    drafted = [
        (incident, list(_derived_from(incident, by_service[incident.service], tx.now)))
        for incident in incidents
    ]
    add_runs(tx, {incident.id: [row["run_key"] for row in rows] for incident, rows in drafted})
    directives.issue(tx, drafted)

    pauses = select(Hold).where(
        Hold.project_id == project_id,
        Hold.kind == PAUSE,
        or_(col(Hold.lifted_at).is_(None), col(Hold.lifted_at) >= since),
    )
    obeyed = [
        (stored, order)
        for standing in map(holds.as_standing, tx.exec(pauses).all())
        for stored, result in results
        if (order := standing.for_run(stored.run_id)).id == result.directive_id
    ]
    directives.issue_orders(tx, project_id, obeyed)


def _derived_from(
    incident: Incident, results: Sequence[tuple[StoredRun, ActionResult]], now: float
) -> Iterator[directives.Draft]:
    actions = _agent_actions(incident.actions)
    for stored, result in results:
        ids = (directive_id(stored.run_id, incident.rule, incident.uid, a.name) for a in actions)
        if result.directive_id in ids:
            yield from directives.draft_standing(stored, incident, actions, now)
