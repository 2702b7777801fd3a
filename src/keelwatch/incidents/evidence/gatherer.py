"""Gathers an incident's evidence, always outside the write path, and keeps a copy."""

from collections import Counter
from typing import Any

from sqlalchemy import func
from sqlmodel import col, select

from keelwatch.api.links import Links
from keelwatch.incidents import timeline
from keelwatch.incidents.evidence import affected, contrast
from keelwatch.incidents.hooks import Hooks
from keelwatch.incidents.views import ActionTally, Evidence, ExampleRun
from keelwatch.metrics.figures import COMPLETED
from keelwatch.runs.state import NANOS_PER_DOLLAR, Run
from keelwatch.store.database import Database, Transaction
from keelwatch.store.tables.directives import Directive
from keelwatch.store.tables.incidents import EvidenceRow, Incident

SHORTEST_PAUSE = 15.0
_LONGEST_PAUSE = 300.0
_MOST_RUNS = 20_000
_COMPARED_RUNS = 100
_EXAMPLES = 3
# Up to this size an incident's evidence is gathered afresh for each reader.
_SMALL = 200
_INCIDENTS_PER_TICK, _RUNS_PER_TICK = 20, 5000


def pause_for(incident: Incident) -> float:
    """Between two gatherings. It grows with their cost."""
    return min(_LONGEST_PAUSE, max(SHORTEST_PAUSE, incident.run_count / 100))


class Gatherer:
    def __init__(self, database: Database, links: Links, hooks: Hooks) -> None:
        self._database = database
        self._links = links
        self._hooks = hooks

    def current(self, tx: Transaction, incident: Incident) -> Evidence:
        """A large incident's kept copy serves until the incident has doubled."""
        kept = _kept(tx, incident)
        is_costly = kept and kept.runs > max(_SMALL, min(incident.run_count, _MOST_RUNS) / 2)
        if kept and (is_costly or incident.gather_at is None):
            return kept.model_copy(update=_responses(tx, incident, kept))
        return self._gather(tx, incident, kept)

    def refresh(self, project_id: int) -> None:
        """Bring the kept copies up to date. A resolved incident's is then final."""
        found, runs_read = [], 0
        with self._database.read() as tx:
            due = select(Incident).where(
                Incident.project_id == project_id, col(Incident.gather_at) <= tx.now
            )
            for seen in tx.exec(
                due.order_by(col(Incident.gather_at)).limit(_INCIDENTS_PER_TICK)
            ).all():
                if runs_read < _RUNS_PER_TICK:
                    kept = _kept(tx, seen)
                    found.append((seen, kept, self._gather(tx, seen, kept)))
                    runs_read += seen.run_count
        if found:
            with self._database.write() as tx:
                for seen, kept, evidence in found:
                    _keep(tx, seen, evidence, is_news=evidence != kept)

    def _gather(self, tx: Transaction, incident: Incident, kept: Evidence | None) -> Evidence:
        change = self._hooks.release_change(tx, incident) or (kept and kept.release_change)
        latest = _responses(tx, incident, kept) | {"release_change": change}
        keys = affected.affected_keys(tx, incident, _MOST_RUNS)
        statuses: Counter[str] = Counter()
        tokens = nanos = unpriced = 0
        for _, _, run in affected.load(tx, keys):
            statuses[_status(run)] += 1
            if run.outcome not in COMPLETED and run.status != "waiting":
                tokens += run.input_tokens + run.output_tokens
                nanos += run.cost_nanos
                unpriced += run.unpriced_calls
        if kept and statuses.total() < kept.runs:  # Retention has removed some since.
            return kept.model_copy(update=latest)

        sample = list(affected.load(tx, keys[:_COMPARED_RUNS]))
        others = affected.spared_keys(tx, incident, _COMPARED_RUNS) if sample else []
        differences = others and contrast.differences(
            contrast.traits_of(tx, sample), contrast.traits_of(tx, affected.load(tx, others))
        )
        worst = sorted(sample, key=lambda r: (r.run.outcome in COMPLETED, -r.run.cost_nanos, r.key))
        gathered = {
            "runs": statuses.total(),
            "statuses": statuses,
            "tokens_lost": tokens,
            "cost_lost_usd": nanos / NANOS_PER_DOLLAR,
            "has_unpriced_calls": unpriced > 0,
            "examples": [self._example(run) for run in worst[:_EXAMPLES]],
            "differences": differences,
        }
        return Evidence.model_validate(gathered | latest)

    def _example(self, example: affected.KeyedRun) -> ExampleRun:
        run = example.run
        return ExampleRun(
            run_id=example.run_id,
            status=_status(run),
            release=run.release,
            steps=run.steps,
            tokens=run.input_tokens + run.output_tokens,
            cost_usd=run.cost_usd,
            url=self._links.run(example.run_id),
        )


def _status(run: Run) -> str:
    is_rejected = run.status == "completed" and run.outcome not in COMPLETED
    return "rejected" if is_rejected else run.status


def _kept(tx: Transaction, incident: Incident) -> Evidence | None:
    row = tx.get(EvidenceRow, incident.id)
    return Evidence.model_validate(row.data) if row else None


def _keep(tx: Transaction, seen: Incident, evidence: Evidence, *, is_news: bool) -> None:
    incident = tx.get_one(Incident, seen.id)
    if incident.gather_at != seen.gather_at:  # Meanwhile it was resolved, or a run was erased.
        return
    if is_news:
        tx.merge(EvidenceRow(incident_id=incident.id, data=evidence.model_dump(mode="json")))
        incident.changed_at = incident.review_at = tx.now
    if seen.status == "resolved":
        incident.gather_at = None
    elif incident.status != "resolved":
        still_for = tx.now - incident.changed_at
        incident.gather_at = tx.now + min(_LONGEST_PAUSE, max(pause_for(incident), still_for))


def _responses(tx: Transaction, incident: Incident, kept: Evidence | None) -> dict[str, Any]:
    """What was done about it. This is cheap enough to read every time."""
    rollback = timeline.latest(tx, incident, "rollback")
    return {"actions": _actions(tx, incident, kept), "rollback": rollback and rollback.text}


def _actions(tx: Transaction, incident: Incident, kept: Evidence | None) -> list[ActionTally]:
    first_at = func.min(func.coalesce(Directive.reported_at, Directive.created_at))
    group = (col(Directive.action), col(Directive.status))
    tallies = select(*group, func.count(), first_at).where(Directive.incident_id == incident.id)
    found = [
        ActionTally.model_validate(dict(zip(ActionTally.model_fields, row, strict=True)))
        for row in tx.exec(tallies.group_by(*group).order_by(*group))
    ]
    return max(found, kept.actions if kept else [], key=lambda some: sum(t.count for t in some))
