"""Responds to what a batch did to runs: act per run, page per cause."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from keelwatch.incidents import directives
from keelwatch.incidents.lifecycle import (
    Lifecycle,
    add_runs,
    open_or_renew,
)
from keelwatch.incidents.reports import Reports, adopt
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

_STANDING = (
    "SELECT id, service FROM incidents WHERE status <> 'resolved' "
    "AND kind = 'window' AND cleared_as IS NULL AND project_id IN ({list})"
)


class Responder:
    def __init__(self, tx: Transaction, project_id: int, lifecycle: Lifecycle) -> None:
        self._tx = tx
        self._project_id = project_id
        self._lifecycle = lifecycle

    def to_firings(self, fired: Sequence[tuple[StoredRun, Firing]]) -> None:
        by_cause: dict[tuple[str, ...], list[tuple[StoredRun, Firing]]] = defaultdict(list)
        rows = []
        for stored, firing in sorted(fired, key=lambda pair: pair[1].at):
            if stored.origin == "live" and not firing.rule.is_shadow:
                cause = (firing.name, firing.service, firing.environment, firing.subject)
                by_cause[cause].append((stored, firing))
            else:
                rows.append(firing_row(self._project_id, firing, None, stored.key))
        held = []
        for firings in by_cause.values():
            incident = self._to_cause(firings)
            held += [incident.id] if incident.held else []
            rows += [firing_row(self._project_id, f, incident, stored.key) for stored, f in firings]
        bulk.insert_new(self._tx, FiringRow, rows)
        if held:
            review_held(self._tx, self._lifecycle, self._project_id, held)

    def _to_cause(self, firings: Sequence[tuple[StoredRun, Firing]]) -> Incident:
        tx = self._tx
        incident, is_new = open_or_renew(tx, self._project_id, firings[0][1])
        add_runs(tx, incident, {stored.key for stored, _ in firings})
        drafts = [
            row
            for stored, firing in firings
            for row in directives.draft(
                stored,
                incident,
                firing.actions,
                occurrence=firing.occurrence,
                reason=firing.cause,
                tool=firing.tool,
                fired_at=firing.at,
                now=tx.now,
            )
        ]
        directives.issue(tx, incident, drafts)
        if is_new and not incident.held:
            self._lifecycle.announce(tx, incident)
        live = {stored.key for stored, _ in firings if stored.run.finish is None}
        if any(
            row["action"] == KILL and row["status"] == "undeliverable" and row["run_key"] in live
            for row in drafts
        ):
            self._lifecycle.escalate(
                tx, incident, f"a run cannot be killed: {directives.UNREACHABLE}"
            )
        return incident

    def to_results(self, news: Sequence[tuple[StoredRun, ActionResult | RuleFired]]) -> None:
        reports = [(stored, event) for stored, event in news if isinstance(event, RuleFired)]
        results = [(stored, event) for stored, event in news if isinstance(event, ActionResult)]
        in_doubt = (
            Reports(self._tx, self._project_id, self._lifecycle).take(reports) if reports else set()
        )
        in_doubt |= self._record(results) if results else set()
        if in_doubt:
            review_held(self._tx, self._lifecycle, self._project_id, sorted(in_doubt))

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

    def to_activity(self, runs: Collection[StoredRun], rulebook: Rulebook) -> None:
        """While a window incident lasts, each run that it touches joins it and gets its actions."""
        standing = bulk.execute(self._tx, _STANDING, [(self._project_id,)])
        if not standing:
            return
        by_service = defaultdict(list)
        for stored in runs:
            by_service[stored.run.service_name].append(stored)
        for incident_id, service in standing:
            if service in by_service:
                incident = self._tx.get_one(Incident, incident_id)
                if rule := rulebook.window_rules.get(incident.rule):
                    involve(self._tx, incident, rule, by_service[service])


def involve(tx: Transaction, incident: Incident, rule: Rule, runs: Iterable[StoredRun]) -> None:
    environment, tool, actions = incident.environment, incident.subject, rule.agent_actions
    if rule.condition.is_about_a_release:
        tool, runs = "", [stored for stored in runs if is_of_release(stored.run, incident.subject)]
    affected = {
        stored.key: stored
        for stored in runs
        if stored.origin == "live"
        and _is_affected(stored.run, tool, acts=bool(actions))
        and stored.run.environment_name == environment
        and rule.match.covers_slice(stored.run)
    }
    drafts = [
        row
        for key in add_runs(tx, incident, set(affected))
        if affected[key].run.ended_at is None
        for row in directives.draft_standing(affected[key], incident, actions, tx.now)
    ]
    directives.issue(tx, incident, drafts)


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
