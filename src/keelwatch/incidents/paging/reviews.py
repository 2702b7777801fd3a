"""The tick that keeps escalation on time, and notices incidents that grow."""

from sqlalchemy import bindparam, select
from sqlmodel import col

from keelwatch.incidents.evidence.gatherer import pause_for
from keelwatch.incidents.lifecycle import page_anew
from keelwatch.incidents.outbox import SettingsOf
from keelwatch.incidents.paging import growth, silencing
from keelwatch.incidents.paging.pager import Pager
from keelwatch.incidents.paging.settings import PagingSections
from keelwatch.incidents.rows import ask_for_review, change_each
from keelwatch.store import bulk
from keelwatch.store.database import Database, Transaction
from keelwatch.store.tables.incidents import INCIDENT_IS_UNRESOLVED, Incident

# Growth never ends while a storm lasts, so its incidents take turns.
_GROWN_PER_TICK = 200

_OF_PROJECT = select(col(Incident.id)).where(col(Incident.project_id) == bindparam("project_id"))
_DUE = _OF_PROJECT.where(col(Incident.review_at) <= bindparam("now")).order_by(
    col(Incident.review_at)
)
_GROWN = (
    _OF_PROJECT.where(INCIDENT_IS_UNRESOLVED, col(Incident.run_count) > Incident.checked_runs)
    .order_by(col(Incident.checked_at))
    .limit(_GROWN_PER_TICK)
)


class Reviews:
    def __init__(self, database: Database, settings_of: SettingsOf, pager: Pager) -> None:
        self._database = database
        self._settings_of = settings_of
        self._pager = pager
        self._last_settings: dict[int, PagingSections] = {}

    def review_due(self, project_id: int) -> None:
        self._review_those_due(project_id)
        settings = self._settings_of(project_id)
        # After a start or a reload, any incident may be owed more. That comes second, so that
        # an escalation step does not wait behind thousands of reviews that find nothing.
        if self._last_settings.get(project_id) is not settings:
            with self._database.write() as tx:
                ask_for_review(tx, col(Incident.project_id) == project_id)
            self._last_settings[project_id] = settings
            self._review_those_due(project_id)

    def _review_those_due(self, project_id: int) -> None:
        with self._database.read() as tx:
            due = bulk.fetch(tx, _DUE, project_id=project_id, now=tx.now)
            grown = bulk.fetch(tx, _GROWN, project_id=project_id)
        change_each(self._database, list(dict.fromkeys(n for (n,) in due + grown)), self._review)

    def _review(self, tx: Transaction, incident: Incident) -> None:
        if incident.status != "resolved" and incident.run_count > incident.checked_runs:
            _note_growth(tx, self._settings_of(incident.project_id), incident)
        self._pager.review(tx, incident)


def _note_growth(tx: Transaction, settings: PagingSections, incident: Incident) -> None:
    growth.note_labels(tx, settings, incident, silencing.scopes_for(tx, incident))
    if why := growth.outbreak(tx, settings, incident):
        page_anew(tx, incident, why)
    incident.checked_runs, incident.checked_at = incident.run_count, tx.now
    incident.changed_at = tx.now
    incident.gather_at = min(incident.gather_at or tx.now, tx.now + pause_for(incident))
