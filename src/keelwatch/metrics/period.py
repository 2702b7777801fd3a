"""The rollups of one period, added up in the ways that figures need."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from keelwatch.api.errors import RequestError
from keelwatch.api.queries import Filters
from keelwatch.metrics import buckets
from keelwatch.metrics.cells import Cell, Series, total
from keelwatch.metrics.reader import (
    ALL_SERVICES,
    SUMMED_OVER_SERVICES,
    Reading,
    RollupReader,
    Scope,
)
from keelwatch.store.database import Transaction

_STEPS = (5, 15, 60, 300, 600, 900, 3600, 3 * 3600, 6 * 3600, 86400, 7 * 86400, 30 * 86400)
_MOST_POINTS = 64


@dataclass(frozen=True)
class Period:
    reader: RollupReader
    scope: Scope
    start: int
    end: int
    now: float
    # Merging sketches is most of the work, so it is left out where no percentile is needed.
    has_sketches: bool = True

    @classmethod
    def of(cls, tx: Transaction, project_id: int, filters: Filters) -> Self:
        scope = Scope(filters.service or None, filters.environment or None)
        start, end = buckets.align(*filters.period(tx.now), tx.now)
        return cls(RollupReader(tx, project_id), scope, start, end, tx.now)

    @property
    def last(self) -> float:
        return min(self.end - 1, self.now)

    def before(self) -> Self:
        """The period of the same length that ends where this one starts."""
        start, _ = buckets.align(max(0, 2 * self.start - self.last), None, self.now)
        return replace(self.counts_only(), start=min(start, self.start), end=self.start)

    def counts_only(self) -> Self:
        return replace(self, has_sketches=False)

    def narrowed(self, scope: Scope) -> Self:
        return replace(self, scope=scope)

    def total(self, series: Series) -> Cell:
        return total(map(self._cell, self._summed(series)))

    def by_service_and(self, series: Series, other: str) -> dict[tuple[str, str], Cell]:
        groups: dict[tuple[str, str], Cell] = defaultdict(Cell)
        for reading in self.reader.read(series, self.scope, self.start, self.end):
            groups[reading.service, getattr(reading, other)].add(self._cell(reading))
        return {key: groups[key] for key in sorted(groups) if not groups[key].is_empty}

    @cached_property
    def step(self) -> int:
        """The seconds between two points of a trend."""
        for step in _STEPS:
            is_kept = buckets.is_kept(self.start, _widest_in(step), self.now)
            if (self.last - self.start) / step <= _MOST_POINTS and is_kept:
                return step
        raise RequestError("a trend can cover five years at most. Give a later `since`")

    @property
    def times(self) -> range:
        return range(buckets.floor_to(self.start, self.step), int(self.last) + 1, self.step)

    def per_step(self, series: Series, name: str | None = None) -> list[Cell]:
        """A cell for each of `times`, of all or of one tool or score."""
        cells: dict[int, Cell] = defaultdict(Cell)
        last, step = self.last, self.step
        for reading in self._summed(series, _widest_in(step)):
            if name in (None, reading.name):
                # Clocks that are ahead count in the last step.
                cells[buckets.floor_to(min(reading.bucket, last), step)].add(self._cell(reading))
        return [cells[time] for time in self.times]

    def _summed(self, series: Series, widest: int = buckets.WIDEST) -> Iterator[Reading]:
        """Readings that need not tell services apart."""
        scope = self.scope
        if scope.service is None and not scope.slice and series in SUMMED_OVER_SERVICES:
            scope = replace(scope, slice=ALL_SERVICES)
        return self.reader.read(series, scope, self.start, self.end, widest)

    def _cell(self, reading: Reading) -> Cell:
        return reading.cell if self.has_sketches else Cell(reading.cell.counts)


def _widest_in(step: int) -> int:
    return max(width for width in buckets.KEPT_FOR if step % width == 0)
