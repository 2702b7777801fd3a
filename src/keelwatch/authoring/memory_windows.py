"""A source for window rules that is fed in memory, and slides its sums along as time moves."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter

from keelwatch.metrics import buckets
from keelwatch.metrics.cells import Cell, Place, Series, total
from keelwatch.metrics.contribution import Contribution
from keelwatch.metrics.windows import Group, Regression
from keelwatch.rules.rule import MAX_WINDOW_RUNS
from keelwatch.store.duties import Downtime

_Entry = tuple[Group, str, Cell, int]  # The last is its sign.
_ended_at = attrgetter("at")


class _Period:
    def __init__(self) -> None:
        self.start = self.end = 0
        self.sums: dict[Group, dict[str, Cell]] = defaultdict(lambda: defaultdict(Cell))


class _Timeline:
    """The entries of one series and slice, by bucket, and the periods that are read from them."""

    def __init__(self) -> None:
        # Each service and name for which something has come or gone.
        self.changed: set[tuple[Group, str]] = set()
        self.times: list[int] = []
        self._entries: dict[int, list[_Entry]] = {}
        self._periods: dict[tuple[float, float], _Period] = {}

    def add(self, bucket: int, entry: _Entry) -> None:
        if bucket not in self._entries:
            insort(self.times, bucket)
            self._entries[bucket] = []
        self._entries[bucket].append(entry)
        self.changed.add(entry[:2])
        for period in self._periods.values():
            if period.start <= bucket < period.end:
                self._count(period, (entry,), 1)

    def sums(self, now: float, older: float, newer: float) -> dict[Group, dict[str, Cell]]:
        if (older, newer) not in self._periods:
            self._periods[older, newer] = _Period()
            self.move_to(now)
        return self._periods[older, newer].sums

    def move_to(self, now: float) -> None:
        for (older, newer), period in self._periods.items():
            start, end = buckets.window(now, older, newer)
            if (start, end) != (period.start, period.end):
                self._shift(period, period.start, min(start, period.end), -1)
                self._shift(period, max(start, period.end), end, 1)
                period.start, period.end = start, end

    def forget(self, before: float) -> None:
        in_use = min((period.start for period in self._periods.values()), default=before)
        old = bisect_left(self.times, min(before, in_use))
        for bucket in self.times[:old]:
            del self._entries[bucket]
        del self.times[:old]

    def _shift(self, period: _Period, start: int, end: int, sign: int) -> None:
        for bucket in self.times[bisect_left(self.times, start) : bisect_left(self.times, end)]:
            self._count(period, self._entries[bucket], sign)

    def _count(self, period: _Period, entries: Iterable[_Entry], sign: int) -> None:
        for group, name, cell, own_sign in entries:
            cells = period.sums[group]
            cells[name].add(cell, sign * own_sign)
            self.changed.add((group, name))
            if sign < 0 and cells[name].is_empty:
                del cells[name]


class _EndedRuns:
    def __init__(self) -> None:
        self.runs: list[Contribution] = []  # Oldest first.
        self._totals: dict[int, Cell] = {}

    def add(self, run: Contribution) -> None:
        if self.runs and run.at < self.runs[-1].at:
            insort(self.runs, run, key=_ended_at)
            self._totals.clear()
            return
        self.runs.append(run)
        for limit, cell in self._totals.items():
            cell.add(run.cell)
            if len(self.runs) > limit:
                cell.add(self.runs[-limit - 1].cell, -1)
        if len(self.runs) > 4 * MAX_WINDOW_RUNS:
            del self.runs[:MAX_WINDOW_RUNS]

    def remove(self, run: Contribution) -> None:
        for position in range(bisect_left(self.runs, run.at, key=_ended_at), len(self.runs)):
            if self.runs[position] is run:
                del self.runs[position]
                self._totals.clear()
                return

    def total(self, limit: int) -> Cell:
        if limit not in self._totals:
            self._totals[limit] = total(run.cell for run in self.runs[-limit:])
        return self._totals[limit]


class MemoryWindows:
    downtime = Downtime()

    def __init__(self) -> None:
        self.now = 0.0
        self._heard: dict[str, dict[Group, float]] = defaultdict(dict)
        self._timelines: dict[tuple[Series, str], _Timeline] = defaultdict(_Timeline)
        self._ended: dict[tuple[str, Group], _EndedRuns] = defaultdict(_EndedRuns)

    def hear(self, place: Place, at: float) -> None:
        group = Group(place.service, place.environment)
        for slice_name in place.slices:
            if group not in self._heard[slice_name]:
                self._timelines["events", slice_name].changed.add((group, ""))
            self._heard[slice_name][group] = at

    def add_cell(
        self, place: Place, at: float, series: Series, name: str, cell: Cell, sign: int = 1
    ) -> None:
        group, bucket = (
            Group(place.service, place.environment),
            buckets.floor_to(at, buckets.FINEST),
        )
        for slice_name in place.slices:
            self._timelines[series, slice_name].add(bucket, (group, name, cell, sign))

    def add_ended_run(self, run: Contribution, sign: int) -> None:
        self.add_cell(run.place, run.at, "runs", "", run.cell, sign)
        for slice_name in run.place.slices:
            ended = self._ended[slice_name, Group(run.place.service, run.place.environment)]
            if sign > 0:
                ended.add(run)
            else:
                ended.remove(run)

    def move_to(self, now: float) -> None:
        """Call it after adding, and before reading."""
        self.now = now
        for timeline in self._timelines.values():
            if timeline.times:
                timeline.move_to(now)

    def take_changes(self) -> list[tuple[Series, str, Group, str]]:
        """Each series, slice, service and name whose sums may differ since the last call."""
        changes = []
        for key, timeline in self._timelines.items():
            while timeline.changed:
                changes.append(key + timeline.changed.pop())
        return changes

    def forget(self, reach: Mapping[Series, float]) -> None:
        """Drop what is further back than any rule looks, which keeps memory flat."""
        for (series, _), timeline in self._timelines.items():
            timeline.forget(self.now - reach.get(series, 0.0))

    def last_heard(self, slice_name: str) -> Mapping[Group, float]:
        return self._heard[slice_name]

    def cells(
        self, series: Series, slice_name: str, group: Group, older: float, newer: float
    ) -> Mapping[str, Cell]:
        return self._timelines[series, slice_name].sums(self.now, older, newer)[group]

    def regressions(self, group: Group) -> Mapping[str, Regression]:
        """Verdicts on releases are not replayed."""
        return {}

    def last_runs(self, slice_name: str, group: Group, limit: int) -> Sequence[Contribution]:
        return self._ended[slice_name, group].runs[: -limit - 1 : -1]

    def last_runs_total(self, slice_name: str, group: Group, limit: int) -> Cell:
        return self._ended[slice_name, group].total(limit)
