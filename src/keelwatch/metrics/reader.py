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

# By slice and place: the time, name and cell of each entry.
_Unmerged = dict[tuple[str, Place], list[tuple[int, str, Cell]]]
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
        for (slice_name, place), cells in self._unmerged[series].items():
            if scope.covers(slice_name, place):
                where = (place.service, place.environment, place.release)
                yield from (
                    Reading(at, *where, name, c) for at, name, c in cells if start <= at < end
                )

    def last_events(self) -> Iterator[Sequence[Any]]:
        """Rows of a service, an environment, and a time on the last day that it had events."""
        yield from bulk.fetch(self._tx, _LAST_DAYS, project_id=self._project_id)
        for (slice_name, place), cells in self._unmerged["events"].items():
            if Scope().covers(slice_name, place) and sum(cell["events"] for *_, cell in cells) > 0:
                yield place.service, place.environment, max(at for at, *_ in cells)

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

    @cached_property
    def _unmerged(self) -> dict[Series, _Unmerged]:
        unmerged: dict[Series, _Unmerged] = defaultdict(lambda: defaultdict(list))
        for delta in bulk.fetch(self._tx, _DELTAS, project_id=self._project_id):
            for series, bucket, slice_name, place, name, cell in read_delta(*delta):
                unmerged[series][slice_name, place].append((bucket, name, cell))
        return unmerged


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
