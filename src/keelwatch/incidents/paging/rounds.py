"""The tick that keeps escalation on time, and notices incidents that grow."""

from sqlalchemy import ColumnElement, and_
from sqlmodel import col, select

from keelwatch.incidents.evidence.investigator import pause_for
from keelwatch.incidents.lifecycle import page_anew
from keelwatch.incidents.outbox import SettingsOf
from keelwatch.incidents.paging import growth
from keelwatch.incidents.paging.muting import ask_for_review
from keelwatch.incidents.paging.pager import Pager
from keelwatch.incidents.paging.settings import PagingSections
from keelwatch.store.database import Database, Transaction
from keelwatch.store.tables.incidents import INCIDENT_IS_UNRESOLVED, Incident

# Ingest waits for each write, so a backlog is worked off in many short ones.
_PER_TRANSACTION = 5
_PER_TICK = 500
_HAS_GROWN = and_(INCIDENT_IS_UNRESOLVED, col(Incident.run_count) > Incident.weighed_runs)


class Rounds:
    def __init__(self, database: Database, settings_of: SettingsOf, pager: Pager) -> None:
        self._database = database
        self._settings_of = settings_of
        self._pager = pager
        self._last_settings: dict[int, PagingSections] = {}

    def make(self, project_id: int) -> None:
        settings = self._settings_of(project_id)
        if self._last_settings.get(project_id) is not settings:
            with self._database.write() as tx:
                ask_for_review(tx, project_id)
            self._last_settings[project_id] = settings

        with self._database.read() as tx:
            is_due = col(Incident.review_at) <= tx.now
            ids = [*_find(tx, project_id, is_due), *_find(tx, project_id, _HAS_GROWN)]
        ids = list(dict.fromkeys(ids))
        for start in range(0, len(ids), _PER_TRANSACTION):
            with self._database.write() as tx:
                for incident_id in ids[start : start + _PER_TRANSACTION]:
                    incident = tx.get_one(Incident, incident_id)
                    if incident.status != "resolved" and incident.run_count > incident.weighed_runs:
                        _weigh(tx, settings, incident)
                    self._pager.review(tx, incident)


def _find(tx: Transaction, project_id: int, which: ColumnElement[bool]) -> list[int]:
    found = select(Incident.id).where(Incident.project_id == project_id, which)
    return list(tx.exec(found.limit(_PER_TICK)))


def _weigh(tx: Transaction, settings: PagingSections, incident: Incident) -> None:
    growth.note_labels(tx, settings, incident)
    if why := growth.outbreak(tx, settings, incident):
        page_anew(tx, incident, why)
    incident.weighed_runs, incident.weighed_at = incident.run_count, tx.now
    incident.changed_at = tx.now
    incident.study_at = min(incident.study_at or tx.now, tx.now + pause_for(incident))
