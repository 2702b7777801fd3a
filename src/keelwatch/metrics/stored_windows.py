"""The store as a source for window rules."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from typing import TypeAlias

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
# Runs end up to about this much out of order.
_OVERLAP = 10.0
# Unfinished runs are counted under these too. The cost is a float, whose sums are not exact.
_NOT_COMPARED = {"runs", "running", "waiting", "cancelled", "cost_usd"}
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
        col(RunRow.ended_at).between(bindparam("since"), bindparam("until")),
        col(RunRow.outcome).is_not(None),
        col(RunRow.origin) == "live",
        col(RunRow.parent_run_id).is_(None),
    )
    .order_by(col(RunRow.ended_at).desc())
    .limit(bindparam("most"))
)


# By service and environment, and then by tool, model or score.
_Sums: TypeAlias = dict[tuple[str, str], dict[str, Cell]]


@dataclass
class _LastRuns:
    limit: int
    runs: list[Contribution]  # Newest first.
    # What the rollups said of all the service's runs when these were read.
    rollup: Cell
    totals: dict[int, Cell] = field(default_factory=dict)


class LastRunsCache(dict[tuple[str, Group], _LastRuns]):
    """The latest runs of each slice and service, kept from one check to the next."""


class StoredWindows:
    def __init__(
        self, tx: Transaction, project_id: int, downtime: Downtime, cache: LastRunsCache
    ) -> None:
        self.downtime = downtime
        self._tx = tx
        self._project_id = project_id
        self._cache = cache
        self._reader = RollupReader(tx, project_id)
        self._heard: dict[str, dict[Group, float]] = {}
        self._periods: dict[tuple[Series, str, int, int], _Sums] = {}

    def last_heard(self, slice_name: str) -> Mapping[Group, float]:
        if slice_name not in self._heard:
            self._heard[slice_name] = {
                Group(*group): cells[""].latest
                for group, cells in self._remembered("events", slice_name).items()
                if not cells[""].is_empty
            }
        return self._heard[slice_name]

    def cells(
        self, series: Series, slice_name: str, group: Group, older: float, newer: float
    ) -> Mapping[str, Cell]:
        return self._sums(series, slice_name, *buckets.window(self._tx.now, older, newer))[group]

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
        last = self._cache.get((slice_name, group))
        rollup = self._remembered("runs", slice_name)[group][""]
        if last and last.limit >= limit:
            if last.rollup == rollup or self._catch_up(slice_name, group, last, rollup):
                return last
            limit = last.limit
        runs = self._query_last_runs(slice_name, group, limit, since=0.0)
        last = self._cache[slice_name, group] = _LastRuns(limit, runs, rollup)
        return last

    def _catch_up(self, slice_name: str, group: Group, last: _LastRuns, rollup: Cell) -> bool:
        """Read only the newest runs again. False if they do not explain how the rollups changed.

        Then an older run has changed too, through late feedback for example.
        """
        since = last.runs[0].at - _OVERLAP if last.runs else 0.0
        stale = list(takewhile(lambda run: run.at >= since, last.runs))
        fresh = self._query_last_runs(slice_name, group, last.limit, since)
        change = total(run.cell for run in fresh)
        change.add(total(run.cell for run in stale), -1)
        names = (rollup.counts.keys() | change.counts.keys()) - _NOT_COMPARED
        if len(fresh) < len(stale) or any(last.rollup[n] + change[n] != rollup[n] for n in names):
            return False
        runs = fresh + last.runs[len(stale) :]
        for limit, cell in last.totals.items():
            # `change` is that of all the runs, so those beyond the limit have to be taken out.
            cell.add(change)
            cell.add(total(run.cell for run in last.runs[limit:]))
            cell.add(total(run.cell for run in runs[limit:]), -1)
        last.runs, last.rollup = runs[: last.limit], rollup
        return True

    def _query_last_runs(
        self, slice_name: str, group: Group, limit: int, since: float
    ) -> list[Contribution]:
        rows = bulk.fetch(
            self._tx,
            _LAST_RUNS,
            project=self._project_id,
            since=since,
            until=self._tx.now + buckets.CLOCK_SKEW,
            most=_SLICE_SEARCH if slice_name else limit,
            **group._asdict(),
        )
        runs = (decode_contribution(counted) for (counted,) in rows)
        return [run for run in runs if slice_name in run.place.slices][:limit]

    def _remembered(self, series: Series, slice_name: str) -> _Sums:
        start = buckets.floor_to(self._tx.now - REMEMBERED_FOR, buckets.WIDEST)
        return self._sums(series, slice_name, start, buckets.END_OF_TIME)

    def _sums(self, series: Series, slice_name: str, start: int, end: int) -> _Sums:
        key = (series, slice_name, start, end)
        if key not in self._periods:
            sums: _Sums = defaultdict(lambda: defaultdict(Cell))
            scope = Scope(slice=slice_name, origins=("live",))
            for _, service, environment, _, name, cell in self._reader.read(
                series, scope, start, end
            ):
                sums[service, environment][name].add(cell)
            self._periods[key] = sums
        return self._periods[key]
