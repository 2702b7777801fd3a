"""Which projects a round of background work visits, so that quiet ones cost next to nothing."""

from collections import defaultdict
from collections.abc import Callable
from math import ceil, inf

from sqlalchemy import select, union
from sqlmodel import col

from keelwatch.store import bulk
from keelwatch.store.database import Database
from keelwatch.store.tables.access import Project
from keelwatch.store.tables.base import PENDING
from keelwatch.store.tables.incidents import INCIDENT_IS_UNRESOLVED, Incident
from keelwatch.store.tables.outbox import Message
from keelwatch.store.tables.releases import Rollback
from keelwatch.store.tables.rollups import RollupDelta
from keelwatch.store.tables.timers import WatchRow

_STAYS_BUSY = 15.0
# Every quiet project gets its turn in this time, and at least a few of them in each round.
_QUIET_CYCLE, _FEWEST_QUIET = 30.0, 3

_ALL = select(col(Project.id))
_WITH_INCIDENTS = select(col(Incident.project_id)).where(INCIDENT_IS_UNRESOLVED).distinct()
_WITH_OTHER_WORK = union(
    select(col(RollupDelta.project_id)),
    select(col(WatchRow.project_id)),
    select(col(Incident.project_id)).where(col(Incident.gather_at).is_not(None)),
    select(col(Message.project_id)).where(PENDING),
    select(col(Rollback.project_id)).where(PENDING),
)


class ProjectTurns:
    """A project with new data, or anything unresolved or unsent, is in every round."""

    def __init__(self, database: Database, configured_at: Callable[[int], float]) -> None:
        self._database = database
        self._configured_at = configured_at
        self.with_incidents: list[int] = []
        self._busy_until: dict[int, float] = {}
        self._visited_at: dict[str, dict[int, float]] = defaultdict(dict)

    def refresh(self) -> None:
        with self._database.read() as tx:
            everyone, with_incidents, with_other_work = (
                [project_id for (project_id,) in bulk.fetch(tx, query)]
                for query in (_ALL, _WITH_INCIDENTS, _WITH_OTHER_WORK)
            )
        busy = dict.fromkeys(with_incidents + with_other_work, tx.now + _STAYS_BUSY)
        self._busy_until = dict.fromkeys(everyone, 0.0) | self._busy_until | busy
        self.with_incidents = with_incidents

    def busy(self) -> list[int]:
        now = self._database.clock()
        return [project_id for project_id, until in self._busy_until.items() if now < until]

    def next_round(self, job: str) -> list[int]:
        """The busy projects, and then the quiet ones that have waited longest for this job."""
        now, visited_at = self._database.clock(), self._visited_at[job]
        since_last_round = now - max(visited_at.values(), default=now)
        due, quiet = [], []
        for project_id, busy_until in self._busy_until.items():
            last = visited_at.get(project_id, -inf)
            if now < busy_until or last < self._configured_at(project_id):
                due.append(project_id)
            else:
                quiet.append((last, project_id))
        share = max(_FEWEST_QUIET, ceil(len(quiet) * since_last_round / _QUIET_CYCLE))
        due += [project_id for _, project_id in sorted(quiet)[:share]]
        visited_at.update(dict.fromkeys(due, now))
        return due
