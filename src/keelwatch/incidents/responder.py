"""Responds to what a batch did to runs: act per run, page per cause."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from keelwatch.incidents import directives
from keelwatch.incidents.lifecycle import (
    Cause,
    Description,
    Lifecycle,
    cause_of,
    open_or_renew,
)
from keelwatch.incidents.reports import adopt, take_reports
from keelwatch.incidents.rows import IncidentNames, add_runs
from keelwatch.incidents.unhandled import review_held
from keelwatch.metrics.figures import COMPLETED
from keelwatch.rules.actions import KILL
from keelwatch.rules.firing import Firing
from keelwatch.rules.orders import ASK_APPROVAL, is_of_release
from keelwatch.rules.rule import Rule
from keelwatch.rules.rulebook import Rulebook
from keelwatch.runs.events import ActionResult, RuleFired
from keelwatch.runs.state import Run
from keelwatch.store import bulk
from keelwatch.store.database import Transaction
from keelwatch.store.run_rows import StoredRun
from keelwatch.store.tables.directives import Directive
from keelwatch.store.tables.incidents import Incident
from keelwatch.store.tables.runs import FiringRow

_FIRING_WINDOWS = (
    "FROM incidents WHERE status <> 'resolved' AND kind = 'window' AND cleared_as IS NULL"
)
_ANY_WINDOW = f"SELECT 1 {_FIRING_WINDOWS} AND project_id IN ({{list}}) LIMIT 1"
_WINDOWS_OF_SERVICES = (
    f"SELECT {', '.join(IncidentNames._fields)} {_FIRING_WINDOWS} "
    "AND project_id = ? AND service IN ({list})"
)


class Responder:
    def __init__(self, tx: Transaction, project_id: int, lifecycle: Lifecycle) -> None:
        self._tx = tx
        self._project_id = project_id
        self._lifecycle = lifecycle

    def to_firings(self, fired: Sequence[tuple[StoredRun, Firing]]) -> None:
        tx, project_id = self._tx, self._project_id
        by_cause: dict[Cause, list[tuple[StoredRun, Firing]]] = defaultdict(list)
        rows = []
        for stored, firing in sorted(fired, key=lambda pair: pair[1].at):
            if stored.origin == "live" and not firing.rule.is_shadow:
                by_cause[cause_of(firing)].append((stored, firing))
            else:
                rows.append(firing_row(project_id, firing, None, stored.key))
        wanted = {cause: Description.of(firings[0][1]) for cause, firings in by_cause.items()}
        opened = open_or_renew(tx, project_id, wanted)

        drafted, run_keys = [], {}
        for cause, firings in by_cause.items():
            incident = opened[cause].incident
            run_keys[incident.id] = [stored.key for stored, _ in firings]
            rows += [firing_row(project_id, f, incident, stored.key) for stored, f in firings]
            drafted.append((incident, list(_drafts(incident, firings, tx.now))))
        add_runs(tx, run_keys)
        directives.issue(tx, drafted)
        bulk.insert_new(tx, FiringRow, rows)

        for incident, is_new in opened.values():
            if is_new and not incident.held:
                self._lifecycle.announce(tx, incident)
        live = {stored.key for stored, _ in fired if stored.run.finish is None}
        for incident, drafts in drafted:
            if any(row["run_key"] in live and _is_a_lost_kill(row) for row in drafts):
                why = f"a run cannot be killed: {directives.UNREACHABLE}"
                self._lifecycle.escalate(tx, incident, why)
        if held := [incident.id for incident, _ in opened.values() if incident.held]:
            review_held(tx, self._lifecycle, project_id, held)

    def to_results(self, news: Sequence[tuple[StoredRun, ActionResult | RuleFired]]) -> None:
        in_doubt = set()
        if reports := [(stored, e) for stored, e in news if isinstance(e, RuleFired)]:
            in_doubt |= take_reports(self._tx, self._lifecycle, self._project_id, reports)
        if results := [(stored, e) for stored, e in news if isinstance(e, ActionResult)]:
            in_doubt |= self._record(results)
        if in_doubt:
            review_held(self._tx, self._lifecycle, self._project_id, in_doubt)

    def _record(self, results: list[tuple[StoredRun, ActionResult]]) -> set[int]:
        """Returns the incidents with an action that was not applied."""
        tx = self._tx
        issued = directives.load(tx, {stored.key for stored, _ in results})
        if strays := [(s, r) for s, r in results if (s.key, r.directive_id) not in issued]:
            adopt(tx, self._project_id, strays)
            issued |= directives.load(tx, {stored.key for stored, _ in strays})
        went_wrong = set()
        for stored, result in results:
            directive = issued.get((stored.key, result.directive_id))
            if directive and directives.record_result(tx, directive, result):
                if directive.incident_id and result.status != "applied":
                    went_wrong.add(directive.incident_id)
                if directive.incident_id and stored.run.finish is None:
                    self._call_for_a_person(directive, directive.incident_id)
        return went_wrong

    def _call_for_a_person(self, directive: Directive, incident_id: int) -> None:
        tx, lifecycle = self._tx, self._lifecycle
        if directive.action == KILL and directive.status != "applied":
            why = f"an agent answered a kill with '{directive.status}'"
            lifecycle.escalate(tx, tx.get_one(Incident, incident_id), why)
        elif directive.action == ASK_APPROVAL and directive.status == "applied":
            incident = tx.get_one(Incident, incident_id)
            if incident.escalated or incident.status != "open":
                lifecycle.remark(tx, incident, "approval", "A run waits for approval")
            else:
                lifecycle.escalate(tx, incident, "a run waits for approval")

    def to_activity(self, by_service: Mapping[str, list[StoredRun]], rulebook: Rulebook) -> None:
        """While a window incident lasts, each run that it touches joins it and gets its actions."""
        tx, project = self._tx, (self._project_id,)
        if not bulk.execute(tx, _ANY_WINDOW, [project]):
            return
        rows = bulk.execute(tx, _WINDOWS_OF_SERVICES, [(name,) for name in by_service], project)
        joining = [
            (incident, rule, by_service[incident.service])
            for incident in map(IncidentNames._make, rows)
            if (rule := rulebook.window_rules.get(incident.rule))
        ]
        join_windows(tx, joining)


def _drafts(
    incident: Incident, firings: Iterable[tuple[StoredRun, Firing]], now: float
) -> Iterator[directives.Draft]:
    for stored, firing in firings:
        yield from directives.draft(
            stored,
            incident,
            firing.actions,
            occurrence=firing.occurrence,
            reason=firing.cause,
            tool=firing.tool,
            fired_at=firing.at,
            now=now,
        )


def _is_a_lost_kill(row: directives.Draft) -> bool:
    return (row["action"], row["status"]) == (KILL, "undeliverable")


def join_windows(
    tx: Transaction, joining: Sequence[tuple[directives.AnyIncident, Rule, list[StoredRun]]]
) -> None:
    """Each window incident takes in those of the runs that it affects, and acts on live ones."""
    affected = {incident.id: _affected(incident, rule, runs) for incident, rule, runs in joining}
    joined = add_runs(tx, affected)
    drafted = []
    for incident, rule, _ in joining:
        new = (affected[incident.id][key] for key in joined.get(incident.id, ()))
        drafts = [
            row
            for stored in new
            if stored.run.ended_at is None
            for row in directives.draft_standing(stored, incident, rule.agent_actions, tx.now)
        ]
        drafted.append((incident, drafts))
    directives.issue(tx, drafted)


def _affected(
    incident: directives.AnyIncident, rule: Rule, runs: list[StoredRun]
) -> dict[int, StoredRun]:
    tool, acts = incident.subject, bool(rule.agent_actions)
    if rule.condition.is_about_a_release:
        tool, runs = "", [stored for stored in runs if is_of_release(stored.run, incident.subject)]
    environment = incident.environment
    return {
        stored.key: stored
        for stored in runs
        if stored.origin == "live"
        and _is_affected(stored.run, tool, acts=acts)
        and stored.run.environment_name == environment
        and rule.match.covers_slice(stored.run)
    }


def _is_affected(run: Run, tool: str, *, acts: bool) -> bool:
    if tool:
        return tool in run.calls or run.current_tool == tool
    if run.ended_at is None:
        return acts
    return run.outcome is not None and run.outcome not in COMPLETED


def firing_row(
    project_id: int, firing: Firing, incident: Incident | None, run_key: int | None = None
) -> dict[str, Any]:
    return {
        "project_id": project_id,
        "run_key": run_key,
        "incident_id": incident.id if incident else None,
        "rule": firing.name,
        "service": firing.service,
        "environment": firing.environment,
        "at": firing.at,
        "step": firing.step,
        "occurrence": firing.occurrence,
        "shadow": firing.rule.is_shadow,
        "cause": firing.cause,
    }
