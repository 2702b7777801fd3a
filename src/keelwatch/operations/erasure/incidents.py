"""Wipes what incidents copied from runs: ids, label values and error text. Totals stay."""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

from sqlalchemy import ColumnElement, Text, cast
from sqlmodel import col, select

from keelwatch.incidents.views import Evidence
from keelwatch.store import bulk, run_rows
from keelwatch.store.database import Database, Transaction
from keelwatch.store.run_rows import StoredRun
from keelwatch.store.tables.erasure import RemovedExample
from keelwatch.store.tables.incidents import EvidenceRow, Incident, IncidentRun
from keelwatch.store.tables.runs import RunRow

_Labels = Mapping[str, str]


def remember_examples(tx: Transaction, run_keys: list[int]) -> None:
    """Before retention removes runs: notes whose are those that evidence goes on naming."""
    rows = tx.connection().execute(
        select(IncidentRun.incident_id, RunRow.project_id, RunRow.run_id).where(
            col(IncidentRun.run_key).in_(run_keys), IncidentRun.run_key == RunRow.key
        )
    )
    leaving = defaultdict(set)
    for incident_id, project_id, run_id in rows:
        leaving[incident_id, project_id].add(run_id)
    for (incident_id, project_id), run_ids in leaving.items():
        data = tx.connection().scalar(select(EvidenceRow.data).filter_by(incident_id=incident_id))
        named = {run.run_id for run in Evidence.model_validate(data).examples} if data else set()
        notes = [
            {
                "incident_id": incident_id,
                "project_id": project_id,
                "run_id": run_id,
                "parent_run_id": stored.run.parent_run_id,
                "labels": stored.run.labels,
            }
            for run_id, stored in run_rows.load(tx, project_id, run_ids & named).items()
        ]
        bulk.insert_new(tx, RemovedExample, notes)


def removed_examples_labelled(tx: Transaction, project_id: int, name: str, value: str) -> list[str]:
    likely = select(RemovedExample).where(
        RemovedExample.project_id == project_id, _mentions(RemovedExample.labels, value)
    )
    return [example.run_id for example in tx.exec(likely) if example.labels.get(name) == value]


def wipe_runs(
    tx: Transaction, project_id: int, run_ids: list[str], stored: Mapping[str, StoredRun]
) -> set[int]:
    """`stored` holds those of the runs that are still there. Returns the incidents' ids."""
    by_incident: dict[int, dict[str, _Labels]] = defaultdict(dict)
    by_key = {found.key: found for found in stored.values()}
    for link in tx.exec(select(IncidentRun).where(col(IncidentRun.run_key).in_(by_key))):
        found = by_key[link.run_key]
        by_incident[link.incident_id][found.run_id] = found.run.labels
    removed = select(RemovedExample).where(
        RemovedExample.project_id == project_id, col(RemovedExample.run_id).in_(run_ids)
    )
    for example in tx.exec(removed).all():
        by_incident[example.incident_id][example.run_id] = example.labels
        tx.delete(example)
    for incident_id, runs in by_incident.items():
        labels = {pair for of_run in runs.values() for pair in of_run.items()}
        _wipe(tx, tx.get_one(Incident, incident_id), runs, labels)
    return set(by_incident)


def wipe_label(database: Database, project_id: int, name: str, value: str) -> set[int]:
    """From every incident that names it, whether or not its runs are still there."""
    label = f"{name}={value}"
    likely = (
        select(Incident.id, Incident.label_sets, EvidenceRow.data)
        .outerjoin(EvidenceRow)
        .where(Incident.project_id == project_id)
        .where(_mentions(Incident.label_sets, value) | _mentions(EvidenceRow.data, label))
    )
    with database.read() as tx:
        incident_ids = {
            incident_id
            for incident_id, label_sets, data in tx.exec(likely)
            if any(labels.get(name) == value for labels in label_sets)
            or (data and any(d.value == label for d in Evidence.model_validate(data).differences))
        }
    for incident_id in incident_ids:
        with database.write() as tx:
            if incident := tx.get(Incident, incident_id):
                _wipe(tx, incident, (), {(name, value)})
    return incident_ids


def _mentions(json_column: Any, text: str) -> ColumnElement[bool]:
    return cast(json_column, Text).contains(json.dumps(text), autoescape=True)


def _wipe(
    tx: Transaction, incident: Incident, run_ids: Collection[str], labels: set[tuple[str, str]]
) -> None:
    kept = [label_set for label_set in incident.label_sets if labels.isdisjoint(label_set.items())]
    if kept != incident.label_sets:
        # Its routes are then worked out afresh from the runs that remain.
        incident.label_sets, incident.checked_runs, incident.checked_at = kept, 0, 0.0
    if incident.gather_at is not None:
        # Moving this also discards any gathering that is under way.
        incident.gather_at = tx.now + 1
    if row := tx.get(EvidenceRow, incident.id):
        evidence, named = Evidence.model_validate(row.data), {"=".join(pair) for pair in labels}
        evidence.examples = [run for run in evidence.examples if run.run_id not in run_ids]
        evidence.differences = [
            found
            for found in evidence.differences
            if found.kind != "error" and found.value not in named
        ]
        row.data = evidence.model_dump(mode="json")
