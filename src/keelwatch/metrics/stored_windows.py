"""The store as a source for window rules."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from sqlalchemy import select
from sqlmodel import col

from keelwatch.metrics import buckets
from keelwatch.metrics.cells import Cell, Series
from keelwatch.metrics.contribution import Contribution, decode_contribution
from keelwatch.metrics.reader import RollupReader, Scope
from keelwatch.metrics.windows import Group
from keelwatch.store import bulk
from keelwatch.store.database import Transaction
from keelwatch.store.duties import Downtime
from keelwatch.store.tables.runs import RunRow

# A service that has sent nothing for this long is taken to be retired.
REMEMBERED_FOR = 30 * 86400.0
CLOCK_SKEW = 60.0
# How many runs are looked through for the latest ones of a slice.
_SLICE_SEARCH = 5000
# Past this many, one query for all services is cheaper than one for each.
_SEPARATE_QUERIES = 1


@dataclass
class RunCache:
    """The latest runs of each service, good for as long as nothing new is heard from it."""

    entries: dict[tuple[str, Group], tuple[float, int, Sequence[Contribution]]] = field(
        default_factory=dict
    )


class StoredWindows:
    def __init__(
        self, tx: Transaction, project_id: int, downtime: Downtime, cache: RunCache
    ) -> None:
        self.downtime = downtime
        self._tx = tx
        self._project_id = project_id
        self._cache = cache
        self._reader = RollupReader(tx, project_id)
        self._changed: dict[tuple[Series, str], dict[Group, float]] = {}
        self._periods: dict[tuple[Series, str, int, int], dict[Group, dict[str, Cell]]] = {}
        self._asked: dict[tuple[Series, str, int, int], int] = defaultdict(int)

    def last_heard(self, slice_name: str) -> Mapping[Group, float]:
        return self._last_change("events", slice_name)

    def cells(
        self, series: Series, slice_name: str, group: Group, older: float, newer: float
    ) -> Mapping[str, Cell]:
        key = (series, slice_name, *window_edges(self._tx.now, older, newer))
        if key not in self._periods:
            self._asked[key] += 1
            if self._asked[key] <= _SEPARATE_QUERIES:
                return self._read(series, Scope(*group, slice_name, ("live",)), *key[2:])[group]
            self._periods[key] = self._read(
                series, Scope(None, None, slice_name, ("live",)), *key[2:]
            )
        return self._periods[key][group]

    def last_runs(self, slice_name: str, group: Group, limit: int) -> Sequence[Contribution]:
        changed_at = self._last_change("runs", slice_name).get(group, 0.0)
        read_at, held, runs = self._cache.entries.get((slice_name, group), (-1.0, 0, ()))
        # Two commits can share a reading of the clock, so only settled data is cached.
        if read_at < changed_at + 1 or held < limit:
            runs = self._query_last_runs(slice_name, group, max(limit, held))
            self._cache.entries[slice_name, group] = self._tx.now, max(limit, held), runs
        return runs[:limit]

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
        query = (
            select(col(RunRow.counted))
            .where(
                col(RunRow.project_id) == self._project_id,
                col(RunRow.service) == group.service,
                col(RunRow.environment) == group.environment,
                col(RunRow.ended_at) <= self._tx.now + CLOCK_SKEW,
                col(RunRow.outcome).is_not(None),
                col(RunRow.origin) == "live",
                col(RunRow.parent_run_id).is_(None),
            )
            .order_by(col(RunRow.ended_at).desc())
            .limit(_SLICE_SEARCH if slice_name else limit)
        )
        runs = (decode_contribution(counted) for (counted,) in bulk.fetch(self._tx, query))
        return [run for run in runs if slice_name in run.place.slices][:limit]


def window_edges(now: float, older: float, newer: float) -> tuple[int, int]:
    """Bucket edges for a period, such that periods which meet neither overlap nor leave a gap."""
    start, _ = buckets.align(now - older, None, now)
    end = (
        buckets.align(now - newer, None, now)[0]
        if newer
        else buckets.floor_to(now + 2 * CLOCK_SKEW, 60)
    )
    return start, end
