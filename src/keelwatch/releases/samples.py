"""Reads the runs that a release is judged on. Their number is bounded, whatever is stored."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import starmap
from math import inf
from typing import Any, Protocol, TypeVar

from msgspec import Struct
from sqlalchemy import BindParameter, Select, SelectBase, bindparam, func, select
from sqlmodel import col

from keelwatch.metrics.buckets import END_OF_TIME
from keelwatch.metrics.cells import Cell
from keelwatch.metrics.contribution import decode_contribution
from keelwatch.runs.state import Run
from keelwatch.store import bulk
from keelwatch.store.database import Transaction
from keelwatch.store.run_rows import decode_state
from keelwatch.store.tables.releases import Release
from keelwatch.store.tables.runs import RunRow, RunStateRow

Item = TypeVar("Item")

# Baseline runs from after the candidate's last one say little, unless there are no others.
_AFTERWARDS = 100
# The database hands times back with 15 digits.
_ROUNDING = 1e-5
_HASHES = 2**32
_STARTED = col(RunRow.started_at)
# A multiplicative hash, which picks a share of runs that is spread evenly and always the same.
_SCATTERED_KEY = col(RunRow.key) * 2654435761 % _HASHES
_KEYS: BindParameter[Any] = bindparam("keys", expanding=True)
_STATES = select(col(RunStateRow.run_key), col(RunStateRow.state)).where(
    col(RunStateRow.run_key).in_(_KEYS)
)
_COUNTED = select(col(RunRow.counted)).where(col(RunRow.key).in_(_KEYS))
_OF_SERVICE = (
    col(RunRow.project_id) == bindparam("project"),
    col(RunRow.service) == bindparam("service"),
    col(RunRow.environment) == bindparam("environment"),
    col(RunRow.origin) == "live",
    col(RunRow.parent_run_id).is_(None),
    bindparam("since") <= _STARTED,
    bindparam("until") > _STARTED,
)


class Deployment(Protocol):
    project_id: int
    service: str
    environment: str


class SampledRun(Struct, gc=False):
    started_at: float
    key: int
    ended_at: float | None
    outcome: str | None  # None while it is unfinished.
    version: str | None


_RUNS = select(
    _STARTED, col(RunRow.key), col(RunRow.ended_at), col(RunRow.outcome), col(RunRow.release)
).where(col(RunRow.status) != "cancelled")
_NEWEST_FIRST = (_STARTED.desc(), col(RunRow.key).desc())
_LATEST_OF_SERVICE = _RUNS.where(*_OF_SERVICE).order_by(*_NEWEST_FIRST).limit(bindparam("most"))
_SHAPES: dict[str, Select[*tuple[Any, ...]]] = {
    "first": _RUNS.order_by(_STARTED, col(RunRow.key)).limit(bindparam("most")),
    "last": _RUNS.order_by(*_NEWEST_FIRST).limit(bindparam("most")),
    "some": _RUNS.where(bindparam("most") > _SCATTERED_KEY),
    "count": select(func.count().label("runs")).select_from(RunRow),
}


@dataclass(frozen=True)
class Sample:
    baseline: list[SampledRun]
    candidate: list[SampledRun]
    # Later runs of the candidate would not be read.
    is_full: bool = False

    @cached_property
    def in_start_order(self) -> list[tuple[bool, SampledRun]]:
        """Each run, and whether it is the candidate's. Runs of one instant are interleaved."""
        runs = [(False, run) for run in self.baseline] + [(True, run) for run in self.candidate]
        places = _spread_out(self.baseline) + _spread_out(self.candidate)
        return [runs[n] for n in sorted(range(len(runs)), key=places.__getitem__)]


def _spread_out(runs: list[SampledRun]) -> list[tuple[float, float]]:
    """Each run's start, and how far through the runs of that instant it is."""
    ties = Counter(run.started_at for run in runs)
    return [(at, (n + 0.5) / count) for at, count in ties.items() for n in range(count)]


def read_sample(
    tx: Transaction, baseline: Release, candidate: Release, most: int, until: float = inf
) -> Sample:
    """The candidate's first runs, and the baseline's that are nearest to them in time."""
    own = first_runs(tx, candidate, most, until=until)
    if not own:
        return Sample(last_runs(tx, baseline, most // 2), [])
    first, last = own[0].started_at - _ROUNDING, own[-1].started_at + _ROUNDING
    others = last_runs(tx, baseline, most // 2, until=first)
    others += _spread_over(tx, baseline, most, first, last)
    others += first_runs(
        tx, baseline, _AFTERWARDS if len(others) >= _AFTERWARDS else most // 2, since=last
    )
    return Sample(others, own, is_full=len(own) == most)


def first_runs(
    tx: Transaction, release: Release, most: int, since: float = 0.0, until: float = inf
) -> list[SampledRun]:
    return _runs(_fetch(tx, "first", release, most, since, until))


def last_runs(tx: Transaction, release: Release, most: int, until: float = inf) -> list[SampledRun]:
    return _runs(_fetch(tx, "last", release, most, 0.0, until))


def traffic(tx: Transaction, of: Deployment, most: int, until: float = inf) -> list[SampledRun]:
    """The latest runs of a service in an environment, whichever release they are of."""
    where = _place(of) | {"since": 0.0, "until": min(until - _ROUNDING, END_OF_TIME)}
    return _runs(bulk.fetch(tx, _LATEST_OF_SERVICE, most=most, **where))


def belongs(run: SampledRun, release: Release) -> bool:
    is_in_time = release.runs_from <= run.started_at < (release.runs_until or inf)
    return is_in_time and (run.version or "") == release.version


def states(tx: Transaction, runs: Iterable[SampledRun]) -> Iterator[Run]:
    return (decode_state(state) for _, state in _by_key(tx, _STATES, runs))


def scores(tx: Transaction, runs: Iterable[SampledRun], name: str) -> dict[int, float]:
    """The latest score of that name, by the key of each run that has one."""
    found = ((key, decode_state(state).scores) for key, state in _by_key(tx, _STATES, runs))
    return {key: scored[name][1] for key, scored in found if name in scored}


def cells(tx: Transaction, runs: Iterable[SampledRun]) -> list[Cell]:
    """What each run adds to the rollups."""
    return [decode_contribution(counted).cell for (counted,) in _by_key(tx, _COUNTED, runs)]


def evenly(items: Sequence[Item], most: int) -> Sequence[Item]:
    return items if len(items) <= most else [items[n * len(items) // most] for n in range(most)]


def _spread_over(
    tx: Transaction, release: Release, most: int, since: float, until: float
) -> list[SampledRun]:
    """About `most` runs at most. The share is halved in steps, so that the choice stays put."""
    count, share = _fetch(tx, "count", release, 0, since, until)[0][0], _HASHES
    while count * share > most * _HASHES:
        share //= 2
    return _runs(_fetch(tx, "some", release, share, since, until))


def _by_key(tx: Transaction, query: SelectBase, runs: Iterable[SampledRun]) -> Iterator[list[Any]]:
    for keys in bulk.chunks([run.key for run in runs]):
        yield from bulk.fetch(tx, query, keys=keys)


def _fetch(
    tx: Transaction, shape: str, release: Release, most: int, since: float, until: float
) -> list[list[Any]]:
    return bulk.fetch(
        tx,
        _query(shape, bool(release.version)),
        version=release.version,
        since=max(since, release.runs_from),
        until=min(until, release.runs_until or END_OF_TIME),
        most=most,
        **_place(release),
    )


@cache
def _query(shape: str, has_version: bool) -> SelectBase:
    version = col(RunRow.release)
    is_its_own = version == bindparam("version") if has_version else version.is_(None)
    return _SHAPES[shape].where(*_OF_SERVICE, is_its_own)


def _place(of: Deployment) -> dict[str, Any]:
    return {"project": of.project_id, "service": of.service, "environment": of.environment}


def _runs(rows: list[list[Any]]) -> list[SampledRun]:
    return list(starmap(SampledRun, sorted(rows)))
