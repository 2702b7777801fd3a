"""Discovers releases in the rollups, which costs the write path nothing."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from sqlalchemy import bindparam
from sqlmodel import col, select

from keelwatch.metrics.buckets import END_OF_TIME
from keelwatch.metrics.cells import Cell, Series
from keelwatch.metrics.reader import RollupReader, Scope
from keelwatch.releases import samples
from keelwatch.releases.catalog import UNVERSIONED, Lineage, note_first_run
from keelwatch.store import bulk
from keelwatch.store.database import Database
from keelwatch.store.tables.releases import Release

# Bounds the work for a service that gives every run a version of its own.
_MOST_AT_ONCE = 30
_KNOWN = select(col(Release.service), col(Release.environment), col(Release.version)).where(
    col(Release.project_id) == bindparam("project"),
    col(Release.service).in_(bindparam("of", expanding=True)),
    col(Release.runs_until).is_(None),
    col(Release.first_run_at).is_not(None),
)


class Version(NamedTuple):
    """What runs say of themselves. A swap of the model can cut it into several releases."""

    service: str
    environment: str
    version: str


def activity(
    reader: RollupReader,
    series: Series,
    start: int,
    end: int = END_OF_TIME,
    service: str | None = None,
) -> dict[Version, dict[str, Cell]]:
    """The live counts of each version, by model where the series has names."""
    counts: dict[Version, dict[str, Cell]] = defaultdict(lambda: defaultdict(Cell))
    for reading in reader.read(series, Scope(service, origins=("live",)), start, end):
        version = Version(reading.service, reading.environment, reading.release)
        counts[version][reading.name].add(reading.cell)
    return counts


def is_in_use(version: Version, runs: Cell) -> bool:
    """A run with no version may yet be told one, for as long as it has not ended."""
    return runs["runs" if version.version else "ended"] > 0


def discover_in_service(
    database: Database, project_id: int, service: str, *names: str | None
) -> None:
    """For requests, which must not wait for the next tick. The versions in `names` come first."""
    with database.read() as tx:
        runs = activity(RollupReader(tx, project_id), "runs", 0, service=service)
    in_use = {
        version: cells[""] for version, cells in runs.items() if is_in_use(version, cells[""])
    }
    discover(database, project_id, in_use, names)


def discover(
    database: Database,
    project_id: int,
    versions: Mapping[Version, Cell],
    first: Collection[str | None] = (),
) -> set[Version]:
    """Give each of these versions a release. Returns those that were left for a later call."""
    if not versions:
        return set()
    services = list({version.service for version in versions})
    with database.read() as tx:
        known = set(map(Version._make, bulk.fetch(tx, _KNOWN, project=project_id, of=services)))
    by_place: dict[tuple[str, str], list[Version]] = defaultdict(list)
    for version in sorted(
        versions.keys() - known, key=lambda one: (one.version not in first, -versions[one]["runs"])
    ):
        by_place[version.service, version.environment].append(version)
    for place, unknown in by_place.items():
        with database.read() as tx:
            lineage = Lineage(tx, project_id, *place)
            new = [one.version for one in unknown[:_MOST_AT_ONCE] if _has_runs(lineage, one)]
        if new:
            with database.write() as tx:
                lineage = Lineage(tx, project_id, *place)
                for name in sorted(new):
                    _register(lineage, name)
    return {version for unknown in by_place.values() for version in unknown[_MOST_AT_ONCE:]}


def _has_runs(lineage: Lineage, version: Version) -> bool:
    """The rollups outlive the runs that they count."""
    blank = Release(project_id=lineage.project_id, **version._asdict())
    return bool(samples.first_runs(lineage.tx, lineage.current_for(version.version) or blank, 1))


def _register(lineage: Lineage, version: str) -> None:
    name = version or UNVERSIONED
    release = lineage.current_for(version) or lineage.add(name, version)
    if release.version != version:
        # It was announced while runs carried no version, and now they do carry it.
        for other in lineage.latest(
            Release.version == release.version, Release.runs_until == release.runs_from
        ):
            other.runs_until = release.runs_until
        release.version, release.runs_from, release.runs_until = version, 0.0, None
        release.first_run_at = None
    note_first_run(lineage.tx, release)
    # What a release consists of is the same wherever it runs.
    twins = select(Release).filter_by(project_id=lineage.project_id, service=lineage.service)
    for twin in lineage.tx.exec(
        twins.filter_by(name=name).order_by(col(Release.announced_at))
    ).all():
        if twin.announced_at and not release.announced_at:
            release.components, release.pinned_baseline = twin.components, twin.pinned_baseline
