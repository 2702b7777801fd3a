"""The releases of a service: finding and announcing them, and choosing each one's baseline."""

import re
from collections.abc import Mapping, Sequence
from math import inf
from typing import Any

from sqlalchemy import case, func
from sqlmodel import col, select

from keelwatch.api.errors import NotFoundError
from keelwatch.metrics.buckets import END_OF_TIME
from keelwatch.releases import samples
from keelwatch.releases.evidence import MIN_RUNS
from keelwatch.runs.state import DEFAULT_ENVIRONMENT
from keelwatch.store import bulk
from keelwatch.store.database import Transaction
from keelwatch.store.tables.releases import Release, Rollback

UNVERSIONED = "unversioned"
_LIKELY_PRODUCTION = {"production": 0, "prod": 1, DEFAULT_ENVIRONMENT: 2}
# A release is serving if it had most of this many latest runs, or all of the few after a cutover.
_LATEST_RUNS, _RUNS_AFTER_CUTOVER = 100, 20
# Older releases are still found by name, but are no longer judged in the background.
_MOST_LOADED = 100

BEGAN_AT = func.coalesce(Release.first_run_at, Release.announced_at, Release.runs_from)
NEWEST_FIRST = (BEGAN_AT.desc(), col(Release.id).desc())
_LATEST = select(Release).order_by(*NEWEST_FIRST).limit(_MOST_LOADED)


def main_environment(tx: Transaction, **of: object) -> str | None:
    """The one that is meant where none is named: production, or else the latest to have runs."""
    rank = case(_LIKELY_PRODUCTION, value=Release.environment, else_=len(_LIKELY_PRODUCTION))
    best_first = (col(Release.first_run_at).is_(None), rank, *NEWEST_FIRST)
    return tx.scalar(select(Release.environment).filter_by(**of).order_by(*best_first).limit(1))


class Lineage:
    """The releases of one service in one environment."""

    def __init__(self, tx: Transaction, project_id: int, service: str, environment: str) -> None:
        self.tx, self.project_id = tx, project_id
        self.service, self.environment = service, environment
        self._query = _LATEST.filter_by(
            project_id=project_id, service=service, environment=environment
        )
        self._predecessors: dict[int, Release | None] = {}

    def latest(self, *conditions: Any) -> list[Release]:
        """Oldest first."""
        return list(self.tx.exec(self._query.where(*conditions)))[::-1]

    def newest(self, *conditions: Any) -> Release | None:
        return self.tx.exec(self._query.where(*conditions).limit(1)).first()

    @classmethod
    def around(cls, tx: Transaction, release: Release) -> "Lineage":
        return cls(tx, release.project_id, release.service, release.environment)

    @classmethod
    def holding(
        cls,
        tx: Transaction,
        project_id: int,
        service: str,
        environment: str | None,
        name: str | None = None,
    ) -> "Lineage":
        """With no environment given, the main one of those that have a release of that name."""
        of = {"project_id": project_id, "service": service}
        environment = (
            environment
            or main_environment(tx, **of, name=name)
            or main_environment(tx, **of)
            or DEFAULT_ENVIRONMENT
        )
        return cls(tx, project_id, service, environment)

    def get(self, name: str | None) -> Release | None:
        return self.newest(Release.name == name)

    def find(self, name: str | None) -> Release:
        """With no name, the newest."""
        if found := self.get(name) if name else self.newest():
            return found
        where = f"{self.service!r} in {self.environment!r}"
        if latest := ", ".join(release.name for release in self.latest()[:-6:-1]):
            raise NotFoundError(f"{where} has no release {name!r}. Its latest are: {latest}")
        raise NotFoundError(f"no release of {where} is known. Check the service's name")

    def add(self, name: str, version: str, runs_from: float = 0.0) -> Release:
        """Another request may be adding the same one, and then both get that."""
        release = Release(
            project_id=self.project_id,
            service=self.service,
            environment=self.environment,
            name=name,
            version=version,
            runs_from=runs_from,
        )
        bulk.insert_new(self.tx, Release, [release.model_dump(exclude={"id"})])
        return self.find(name)

    def split(self, release: Release, name: str, at: float) -> Release:
        """Give the runs of a release from that moment on to a new one."""
        release.runs_until = at
        later = self.add(name, release.version, at)
        note_first_run(self.tx, later)
        return later

    def current_for(self, version: str) -> Release | None:
        """The release that new runs with that version belong to."""
        return self.newest(Release.version == version, col(Release.runs_until).is_(None))

    def serving(self, until: float = inf, but: Release | None = None) -> Release | None:
        """The release that had the traffic just before that moment."""
        runs = samples.traffic(self.tx, self, _LATEST_RUNS, until)
        others = self.latest(col(Release.version).in_({run.version or "" for run in runs}))

        def share(release: Release) -> tuple[bool, int]:
            its_own = [samples.belongs(run, release) for run in runs]
            return all(its_own[-_RUNS_AFTER_CUTOVER:]), sum(its_own)

        others = [r for r in reversed(others) if r is not but and share(r)[1]]
        return max(others, key=share, default=None)

    def predecessor(self, release: Release) -> Release | None:
        """The release that this one took over from."""
        if release.id not in self._predecessors:
            self._predecessors[release.id] = self._find_predecessor(release)
        return self._predecessors[release.id]

    def _find_predecessor(self, release: Release) -> Release | None:
        began_at = release.first_run_at or inf
        if len(samples.traffic(self.tx, self, MIN_RUNS, began_at)) == MIN_RUNS:
            return self.serving(began_at, but=release)
        # The first releases of a service may start together, in any order. Then names decide.
        first = samples.first_runs(self.tx, release, MIN_RUNS)
        began_by = first[-1].started_at + 1 if first else END_OF_TIME
        earlier = (r for r in self.latest(began_by > BEGAN_AT) if self._precedes(r, release))
        return max(earlier, key=lambda other: _natural(other.name), default=None)

    def _precedes(self, other: Release, release: Release) -> bool:
        if other is release or other.first_run_at is None:
            return False
        if release.first_run_at is None:
            return True
        first, second = sorted((other, release), key=lambda one: one.began_at)
        opening = samples.first_runs(self.tx, first, MIN_RUNS)
        if opening and opening[-1].started_at >= second.began_at:
            return _natural(other.name) < _natural(release.name)
        return other is first

    def baseline_of(self, release: Release, pinned_for_service: str | None) -> Release | None:
        """A pin that names no known release gives no baseline, and not another one."""
        pinned = release.pinned_baseline or pinned_for_service
        if pinned and pinned != release.name:
            return self.get(pinned)
        return self.last_good_before(release)

    def last_good_before(self, release: Release) -> Release | None:
        passed, earlier = {release.id}, self.predecessor(release)
        while earlier and earlier.id not in passed and self.is_bad(earlier):
            passed.add(earlier.id)
            earlier = self.predecessor(earlier)
        return None if earlier is None or earlier.id in passed else earlier

    def is_bad(self, release: Release) -> bool:
        """Whether it regressed or was rolled back."""
        return release.verdict == "regressed" or any(
            rollback.status != "failed" for rollback in rollbacks_of(self.tx, release)
        )


def rollbacks_of(tx: Transaction, release: Release) -> Sequence[Rollback]:
    query = select(Rollback).where(Rollback.release_id == release.id)
    return tx.exec(query.order_by(col(Rollback.number))).all()


def note_first_run(tx: Transaction, release: Release) -> None:
    """`first_run_at` only moves earlier, so that deleting old runs does not change it."""
    for first in samples.first_runs(tx, release, 1):
        release.first_run_at = min(first.started_at, release.first_run_at or inf)


def announce(lineage: Lineage, name: str, components: Mapping[str, str], at: float) -> Release:
    """Where runs carry no version, those that start from `at` on are taken to be this release's."""
    release = lineage.get(name)
    if release is None:
        unversioned = lineage.current_for("")
        if unversioned and lineage.serving() is unversioned and at > unversioned.runs_from:
            release = lineage.split(unversioned, name, at)
        else:
            release = lineage.add(name, name)
    release.announced_at = release.announced_at or at
    release.components = {k: v for k, v in (release.components | dict(components)).items() if v}
    return release


def components_of(release: Release) -> dict[str, str]:
    return ({"model": release.model} if release.model else {}) | release.components


def changes(before: Release, after: Release) -> list[tuple[str, str | None, str | None]]:
    old, new = components_of(before), components_of(after)
    # A model that has not been seen yet is not a model that has changed.
    names = [name for name in old | new if name != "model" or (name in old and name in new)]
    return [(n, old.get(n), new.get(n)) for n in names if old.get(n) != new.get(n)]


def _natural(name: str) -> list[tuple[int, str]]:
    """Sorts v9 before v10."""
    parts = re.findall(r"[0-9]+|[^0-9]+", "" if name == UNVERSIONED else name)
    return [(int(part), "") if part.isdecimal() else (-1, part) for part in parts]
