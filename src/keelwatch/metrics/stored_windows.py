"""The store as a source for window rules."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from sqlalchemy import bindparam, select
from sqlmodel import col

from keelwatch.metrics import buckets
from keelwatch.metrics.cells import Cell, Series, total
from keelwatch.metrics.contribution import Contribution, decode_contribution
from keelwatch.metrics.reader import RollupReader, Scope
from keelwatch.metrics.windows import Group, Regression
from keelwatch.store import bulk
from keelwatch.store.database import Transaction
from keelwatch.store.duties import Downtime
from keelwatch.store.tables.releases import Release
from keelwatch.store.tables.runs import RunRow

# A service that has sent nothing for this long is taken to be retired.
REMEMBERED_FOR = 30 * 86400.0
# How many runs are looked through for the latest ones of a slice.
_SLICE_SEARCH = 5000
# A change is stamped when its transaction begins, and may be seen only this much later.
_SETTLING = 30.0
_REGRESSIONS = select(
    col(Release.service),
    col(Release.environment),
    col(Release.name),
    col(Release.regressed_at),
    col(Release.finding),
).where(
    col(Release.project_id) == bindparam("project"),
    col(Release.regressed_at) > bindparam("since"),
    col(Release.recovered_at).is_(None),
)
_LAST_RUNS = (
    select(col(RunRow.counted))
    .where(
        col(RunRow.project_id) == bindparam("project"),
        col(RunRow.service) == bindparam("service"),
        col(RunRow.environment) == bindparam("environment"),
        col(RunRow.ended_at) <= bindparam("until"),
        col(RunRow.outcome).is_not(None),
        col(RunRow.origin) == "live",
        col(RunRow.parent_run_id).is_(None),
    )
    .order_by(col(RunRow.ended_at).desc())
    .limit(bindparam("most"))
)


@dataclass
class _LastRuns:
    reader: object
    read_at: float
    limit: int
    runs: Sequence[Contribution]
    totals: dict[int, Cell] = field(default_factory=dict)


class LastRunsCache(dict[tuple[str, Group], _LastRuns]):
    """The latest runs of each service, good for as long as none of its runs changes."""


class StoredWindows:
    def __init__(
        self, tx: Transaction, project_id: int, downtime: Downtime, cache: LastRunsCache
    ) -> None:
        self.downtime = downtime
        self._tx = tx
        self._project_id = project_id
        self._cache = cache
        self._identity = object()
        self._reader = RollupReader(tx, project_id)
        self._changed: dict[tuple[Series, str], dict[Group, float]] = {}
        self._periods: dict[tuple[Series, str, int, int], dict[Group, dict[str, Cell]]] = {}

    def last_heard(self, slice_name: str) -> Mapping[Group, float]:
        return self._last_change("events", slice_name)

    def cells(
        self, series: Series, slice_name: str, group: Group, older: float, newer: float
    ) -> Mapping[str, Cell]:
        key = (series, slice_name, *buckets.window(self._tx.now, older, newer))
        if key not in self._periods:
            self._periods[key] = self._read(
                series, Scope(slice=slice_name, origins=("live",)), *key[2:]
            )
        return self._periods[key][group]

    def regressions(self, group: Group) -> Mapping[str, Regression]:
        return self._regressions[group]

    @cached_property
    def _regressions(self) -> dict[Group, dict[str, Regression]]:
        found: dict[Group, dict[str, Regression]] = defaultdict(dict)
        since = self._tx.now - REMEMBERED_FOR
        rows = bulk.fetch(self._tx, _REGRESSIONS, project=self._project_id, since=since)
        for service, environment, name, regressed_at, finding in rows:
            found[Group(service, environment)][name] = Regression(regressed_at, finding)
        return found

    def last_runs(self, slice_name: str, group: Group, limit: int) -> Sequence[Contribution]:
        return self._last_runs(slice_name, group, limit).runs[:limit]

    def last_runs_total(self, slice_name: str, group: Group, limit: int) -> Cell:
        last = self._last_runs(slice_name, group, limit)
        if limit not in last.totals:
            last.totals[limit] = total(run.cell for run in last.runs[:limit])
        return last.totals[limit]

    def _last_runs(self, slice_name: str, group: Group, limit: int) -> _LastRuns:
        now, last = self._tx.now, self._cache.get((slice_name, group))
        changed_at = self._last_change("runs", slice_name).get(group, 0.0)
        if (
            last
            and last.limit >= limit
            and (last.reader is self._identity or last.read_at > changed_at + _SETTLING)
        ):
            return last
        limit = max(limit, last.limit if last else 0)
        last = _LastRuns(
            self._identity, now, limit, self._query_last_runs(slice_name, group, limit)
        )
        self._cache[slice_name, group] = last
        return last

    def _last_change(self, series: Series, slice_name: str) -> dict[Group, float]:
        if (series, slice_name) not in self._changed:
            start = buckets.floor_to(self._tx.now - REMEMBERED_FOR, 86400)
            groups = self._read(
                series, Scope(slice=slice_name, origins=("live",)), start, buckets.END_OF_TIME
            )
            self._changed[series, slice_name] = {
                group: cells[""].latest for group, cells in groups.items() if not cells[""].is_empty
            }
        return self._changed[series, slice_name]

    def _read(
        self, series: Series, scope: Scope, start: int, end: int
    ) -> dict[Group, dict[str, Cell]]:
        groups: dict[Group, dict[str, Cell]] = defaultdict(lambda: defaultdict(Cell))
        for _, service, environment, _, name, cell in self._reader.read(series, scope, start, end):
            groups[Group(service, environment)][name].add(cell)
        return groups

    def _query_last_runs(self, slice_name: str, group: Group, limit: int) -> list[Contribution]:
        rows = bulk.fetch(
            self._tx,
            _LAST_RUNS,
            project=self._project_id,
            until=self._tx.now + buckets.CLOCK_SKEW,
            most=_SLICE_SEARCH if slice_name else limit,
            **group._asdict(),
        )
        runs = (decode_contribution(counted) for (counted,) in rows)
        return [run for run in runs if slice_name in run.place.slices][:limit]
