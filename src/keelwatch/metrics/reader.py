"""Reads rollups, together with the deltas that have not been merged into them yet."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

from sqlalchemy import SelectBase, bindparam, or_, select, union_all
from sqlmodel import col

from keelwatch.metrics import buckets
from keelwatch.metrics.cells import Cell, Place, Series, decode_cell
from keelwatch.metrics.rollups import read_delta
from keelwatch.store import bulk
from keelwatch.store.database import Transaction
from keelwatch.store.tables.rollups import Rollup, RollupDelta


@dataclass(frozen=True)
class Scope:
    service: str | None = None
    environment: str | None = None
    slice: str = ""
    origins: tuple[str, ...] = ("live", "imported")

    def covers(self, slice_name: str, place: Place) -> bool:
        return (
            slice_name == self.slice
            and place.origin in self.origins
            and self.service in (None, place.service)
            and self.environment in (None, place.environment)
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
        self, series: Series, scope: Scope, start: int, end: int, widest: int = 86400
    ) -> Iterator[Reading]:
        """The cells of a period from `buckets.align`. They may be shared: do not change them."""
        spans = buckets.cover(start, end, widest)
        if spans:
            query = _query(
                len(spans), scope.origins, scope.service is not None, scope.environment is not None
            )
            edges = {
                f"span_{n}_{part}": value
                for n, span in enumerate(spans)
                for part, value in enumerate(span)
            }
            names = {
                "service": scope.service,
                "environment": scope.environment,
                "slice": scope.slice,
            }
            rows = bulk.fetch(
                self._tx, query, project=self._project_id, series=series, **names, **edges
            )
            for bucket, service, environment, release, name, cell in rows:
                yield Reading(bucket, service, environment, release, name, decode_cell(cell))
        for bucket, slice_name, place, name, cell in self._unmerged[series]:
            if start <= bucket < end and scope.covers(slice_name, place):
                yield Reading(bucket, place.service, place.environment, place.release, name, cell)

    @cached_property
    def _unmerged(self) -> dict[Series, list[tuple[int, str, Place, str, Cell]]]:
        query = select(col(RollupDelta.created_at), col(RollupDelta.entries))
        unmerged = defaultdict(list)
        for delta in bulk.fetch(
            self._tx, query.where(col(RollupDelta.project_id) == self._project_id)
        ):
            for series, bucket, slice_name, place, name, cell in read_delta(*delta):
                unmerged[series].append((bucket, slice_name, place, name, cell))
        return unmerged


@cache
def _query(
    spans: int, origins: tuple[str, ...], by_service: bool, by_environment: bool
) -> SelectBase:
    columns = (
        Rollup.bucket,
        Rollup.service,
        Rollup.environment,
        Rollup.release,
        Rollup.name,
        Rollup.cell,
    )
    query = select(*map(col, columns)).where(
        col(Rollup.project_id) == bindparam("project"),
        col(Rollup.series) == bindparam("series"),
        col(Rollup.slice) == bindparam("slice"),
        or_(*(col(Rollup.origin) == origin for origin in origins)),
    )
    if by_service:
        query = query.where(col(Rollup.service) == bindparam("service"))
    if by_environment:
        query = query.where(col(Rollup.environment) == bindparam("environment"))
    return union_all(
        *(
            query.where(
                col(Rollup.width) == bindparam(f"span_{n}_0"),
                col(Rollup.bucket) >= bindparam(f"span_{n}_1"),
                col(Rollup.bucket) < bindparam(f"span_{n}_2"),
            )
            for n in range(spans)
        )
    )
