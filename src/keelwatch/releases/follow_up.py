"""After a regression: proposes the rollback, and tells the incident if things got better."""

from sqlmodel import col, select

from keelwatch.incidents.lifecycle import Lifecycle
from keelwatch.metrics.stored_windows import REMEMBERED_FOR
from keelwatch.releases import aftermath, samples
from keelwatch.releases.evidence import MIN_RUNS
from keelwatch.releases.incident_links import incidents_of
from keelwatch.releases.rollbacks import Rollbacks
from keelwatch.releases.settings import PolicyOf
from keelwatch.releases.views import Aftermath
from keelwatch.rules.actions import ROLLBACK_RELEASE
from keelwatch.store.database import Database, Transaction
from keelwatch.store.tables.incidents import Incident
from keelwatch.store.tables.releases import Release

# How often it is checked whether a release that was dealt with has been deployed again.
_RELAPSE_CHECK_EVERY = 15.0


class FollowUp:
    def __init__(
        self, database: Database, policy_of: PolicyOf, lifecycle: Lifecycle, rollbacks: Rollbacks
    ) -> None:
        self._database = database
        self._policy_of = policy_of
        self._lifecycle = lifecycle
        self._rollbacks = rollbacks
        self._relapses_checked_at: dict[int, float] = {}

    def check(self, project_id: int) -> None:
        with self._database.read() as tx:
            regressed = select(Release).where(
                Release.project_id == project_id,
                col(Release.regressed_at) > tx.now - REMEMBERED_FOR,
            )
            if tx.now - self._relapses_checked_at.get(project_id, 0.0) < _RELAPSE_CHECK_EVERY:
                regressed = regressed.where(col(Release.recovered_at).is_(None))
            else:
                self._relapses_checked_at[project_id] = tx.now
            news = [(r.id, seen) for r in tx.exec(regressed).all() if (seen := self._news(tx, r))]
        for release_id, seen in news:
            with self._database.write() as tx:
                release = tx.get_one(Release, release_id, with_for_update=True)
                self._report(tx, release, seen)
                if not seen.traffic_moved and (incident := _incident_without_action(tx, release)):
                    release.incident_id = incident.id
                    if ROLLBACK_RELEASE in incident.actions:
                        self._rollbacks.propose(tx, release, incident)

    def _news(self, tx: Transaction, release: Release) -> Aftermath | None:
        """None where nothing has happened that needs to be written down."""
        moved_at = release.traffic_moved_at
        is_back = moved_at and len(samples.first_runs(tx, release, MIN_RUNS, moved_at)) == MIN_RUNS
        if release.recovered_at and not is_back:
            return None
        margin = self._policy_of(release.project_id, release.service).margin
        seen = aftermath.observe(tx, release, margin)
        if seen.traffic_moved:
            return seen if not moved_at or (seen.recovered and not release.recovered_at) else None
        # A straggler or two does not mean that the release is back.
        return seen if is_back or (not moved_at and _incident_without_action(tx, release)) else None

    def _report(self, tx: Transaction, release: Release, seen: Aftermath) -> None:
        if seen.traffic_moved:
            kind, text = "completion_recovered" if seen.recovered else "traffic_moved", seen.summary
            release.traffic_moved_at = release.traffic_moved_at or tx.now
            release.recovered_at = tx.now if seen.recovered else None
        elif release.traffic_moved_at:
            kind, text = "traffic_returned", f"{release.name} is getting runs again"
            release.traffic_moved_at = release.recovered_at = None
            release.regressed_at = tx.now
        else:
            return
        for incident in incidents_of(tx, release):
            self._lifecycle.remark(tx, incident, kind, text)


def _incident_without_action(tx: Transaction, release: Release) -> Incident | None:
    """The oldest one."""
    new = (one for one in incidents_of(tx, release) if one.id > (release.incident_id or 0))
    return min(new, key=lambda incident: incident.id, default=None)
