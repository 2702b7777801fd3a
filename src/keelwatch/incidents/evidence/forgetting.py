"""When runs are erased, wipes what their incidents copied from them."""

from collections import defaultdict
from collections.abc import Sequence

from sqlmodel import col, select

from keelwatch.incidents.views import Evidence
from keelwatch.store.database import Transaction
from keelwatch.store.run_rows import StoredRun
from keelwatch.store.tables.incidents import EvidenceRow, Incident, IncidentRun


def forget_runs(tx: Transaction, project_id: int, runs: Sequence[StoredRun]) -> None:
    """Counts and totals stay. Run ids, label values and error text go."""
    by_key = {stored.key: stored for stored in runs}
    by_incident = defaultdict(list)
    for link in tx.exec(select(IncidentRun).where(col(IncidentRun.run_key).in_(by_key))):
        by_incident[link.incident_id].append(by_key[link.run_key])
    for incident_id, theirs in by_incident.items():
        _forget(tx, tx.get_one(Incident, incident_id), theirs)


def _forget(tx: Transaction, incident: Incident, runs: list[StoredRun]) -> None:
    labels = {pair for stored in runs for pair in stored.run.labels.items()}
    incident.label_sets = [some for some in incident.label_sets if labels.isdisjoint(some.items())]
    if incident.study_at is not None:
        # Moving this also discards any gathering that is under way.
        incident.study_at = tx.now + 1
    if row := tx.get(EvidenceRow, incident.id):
        evidence, run_ids = Evidence.model_validate(row.data), {stored.run_id for stored in runs}
        named = {f"{name}={value}" for name, value in labels}
        evidence.examples = [run for run in evidence.examples if run.run_id not in run_ids]
        evidence.differences = [
            found
            for found in evidence.differences
            if found.kind != "error" and found.value not in named
        ]
        row.data = evidence.model_dump(mode="json")
