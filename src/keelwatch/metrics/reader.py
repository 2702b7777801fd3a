"""Reads rollups, together with the deltas that have not been merged into them yet."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

from sqlalchemy import SelectBase, bindparam, func, or_, select, union_all
from sqlmodel import col

from keelwatch.metrics import buckets
from keelwatch.metrics.cells import Cell, Place, Series, decode_cell
from keelwatch.metrics.rollups import read_delta
from keelwatch.store import bulk
from keelwatch.store.database import Transaction
from keelwatch.store.tables.rollups import Rollup, RollupDelta

# These series are also stored summed over services, releases and names, under a slice of that
# name, so that the figures of a whole project cost no more with hundreds of services.
SUMMED_OVER_SERVICES = ("events", "runs", "tools", "model")
ALL_SERVICES = "*"

_Entries = list[tuple[int, str, Cell]]  # time, name, cell
_Delta = dict[Series, dict[tuple[str, Place], _Entries]]  # by series, then by slice and place
# By project, the deltas that its last reader saw, so that each is decoded once. A delta's key is
# its whole content, which cannot go stale.
_decoded: dict[int, dict[tuple[Any, ...], _Delta]] = {}

_DELTAS = select(col(RollupDelta.created_at), col(RollupDelta.entries)).where(
    col(RollupDelta.project_id) == bindparam("project_id")
)


@dataclass(frozen=True)
class Scope:
    service: str | None = None
    environment: str | None = None
    slice: str = ""
    origins: tuple[str, ...] = ("live", "imported")

    def covers(self, slice_name: str, place: Place) -> bool:
        return (
            slice_name == ("" if self.slice == ALL_SERVICES else self.slice)
            and place.origin in self.origins
            and self.service in (None, place.service)
            and self.environment in (None, place.environment)
        )


_LAST_DAYS = (
    select(col(Rollup.service), col(Rollup.environment), func.max(Rollup.bucket))
    .where(
        col(Rollup.project_id) == bindparam("project_id"),
        col(Rollup.series) == "events",
        col(Rollup.width) == buckets.WIDEST,
        col(Rollup.slice) == "",
        or_(*(col(Rollup.origin) == origin for origin in Scope.origins)),
    )
    .group_by(col(Rollup.service), col(Rollup.environment))
)


class Reading(NamedTuple):
    bucket: int
    service: str
    environment: str
    release: str
    name: str
    cell: Cell


class RollupReader:
    def __init__(self, tx: Transaction, project_id: int) -> None:
        self._tx = tx
        self._project_id = project_id

    def read(
        self, series: Series, scope: Scope, start: int, end: int, widest: int = buckets.WIDEST
    ) -> Iterator[Reading]:
        """The cells of a period from `buckets.align`. They may be shared: do not change them."""
        for bucket, service, environment, release, name, cell in self._stored(
            series, scope, buckets.cover(start, end, widest)
        ):
            yield Reading(bucket, service, environment, release, name, decode_cell(cell))
        for place, entries in self._unmerged(series, scope):
            for bucket, name, cell in entries:
                if start <= bucket < end:
                    yield Reading(
                        bucket, place.service, place.environment, place.release, name, cell
                    )

    def last_events(self) -> Iterator[Sequence[Any]]:
        """Rows of a service, an environment, and a time on the last day that it had events."""
        yield from bulk.fetch(self._tx, _LAST_DAYS, project_id=self._project_id)
        by_place: dict[Place, _Entries] = defaultdict(list)
        for place, entries in self._unmerged("events", Scope()):
            by_place[place] += entries
        for place, entries in by_place.items():
            if sum(cell["events"] for *_, cell in entries) > 0:
                yield place.service, place.environment, max(at for at, *_ in entries)

    def _stored(self, series: Series, scope: Scope, spans: list[buckets.Span]) -> list[list[Any]]:
        if not spans:
            return []
        where = {"service": scope.service, "environment": scope.environment, "slice": scope.slice}
        where = {name: value for name, value in where.items() if value is not None}
        edges = {
            f"{part}_{number}": value
            for number, span in enumerate(spans)
            for part, value in zip(("width", "first", "end"), span, strict=True)
        }
        query = _query(len(spans), scope.origins, tuple(where))
        return bulk.fetch(
            self._tx, query, project_id=self._project_id, series=series, **where, **edges
        )

    def _unmerged(self, series: Series, scope: Scope) -> Iterator[tuple[Place, _Entries]]:
        for delta in self._deltas:
            for (slice_name, place), entries in delta.get(series, {}).items():
                if scope.covers(slice_name, place):
                    yield place, entries

    @cached_property
    def _deltas(self) -> list[_Delta]:
        known = _decoded.get(self._project_id, {})
        rows = map(tuple, bulk.fetch(self._tx, _DELTAS, project_id=self._project_id))
        deltas = [(row, known.get(row) or _decode(*row)) for row in rows]
        _decoded[self._project_id] = dict(deltas)
        return [delta for _, delta in deltas]


def _decode(created_at: float, entries: bytes) -> _Delta:
    delta: _Delta = defaultdict(lambda: defaultdict(list))
    for series, bucket, slice_name, place, name, cell in read_delta(created_at, entries):
        delta[series][slice_name, place].append((bucket, name, cell))
    return delta


@cache
def _query(spans: int, origins: tuple[str, ...], where: tuple[str, ...]) -> SelectBase:
    """Each shape is built once, and given its values as parameters."""
    query = select(*(getattr(Rollup, name) for name in Reading._fields)).where(
        *(getattr(Rollup, name) == bindparam(name) for name in ("project_id", "series", *where)),
        or_(*(col(Rollup.origin) == origin for origin in origins)),
    )
    return union_all(
        *(
            query.where(
                col(Rollup.width) == bindparam(f"width_{number}"),
                col(Rollup.bucket) >= bindparam(f"first_{number}"),
                col(Rollup.bucket) < bindparam(f"end_{number}"),
            )
            for number in range(spans)
        )
    )
