"""Which incidents are about a release, and the latest release before any incident."""

from sqlmodel import col, select

from keelwatch.incidents.hooks import ReleaseChange
from keelwatch.releases.catalog import Lineage
from keelwatch.releases.comparison import changes_between
from keelwatch.rules.window_signals import RELEASE_REGRESSED
from keelwatch.store.database import Transaction
from keelwatch.store.tables.incidents import INCIDENT_IS_UNRESOLVED, Incident
from keelwatch.store.tables.releases import Release

# The incident that a failed or unclear rollback opens.
ROLLBACK_FAILED = "rollback_failed"


def release_of(tx: Transaction, incident: Incident) -> Release | None:
    if not _is_about_a_release(incident):
        return None
    lineage = Lineage(tx, incident.project_id, incident.service, incident.environment)
    return lineage.get(incident.subject)


def incidents_of(tx: Transaction, release: Release) -> list[Incident]:
    query = select(Incident).where(INCIDENT_IS_UNRESOLVED)
    query = query.filter_by(
        project_id=release.project_id,
        service=release.service,
        environment=release.environment,
        subject=release.name,
    )
    return [incident for incident in tx.exec(query) if _is_about_a_release(incident)]


def latest_change(tx: Transaction, incident: Incident) -> ReleaseChange | None:
    lineage = Lineage(tx, incident.project_id, incident.service, incident.environment)
    had_begun = col(Release.first_run_at) <= incident.opened_at
    release = release_of(tx, incident) or lineage.newest(had_begun)
    previous = lineage.predecessor(release) if release else None
    if release is None or previous is None:
        return None
    return ReleaseChange(
        release=release.name,
        previous=previous.name,
        at=release.began_at,  # type: ignore[arg-type]
        changes=[change.text for change in changes_between(previous, release)],
    )


def _is_about_a_release(incident: Incident) -> bool:
    return RELEASE_REGRESSED in incident.signals or incident.rule == ROLLBACK_FAILED
