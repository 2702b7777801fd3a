"""Each second: discovers releases, and judges those that have new runs."""

import time
from collections import defaultdict
from dataclasses import dataclass, field
from math import inf

from sqlmodel import col

from keelwatch.metrics import buckets
from keelwatch.metrics.cells import Cell
from keelwatch.metrics.figures import completed
from keelwatch.metrics.reader import RollupReader
from keelwatch.metrics.stored_windows import REMEMBERED_FOR
from keelwatch.releases import model_swaps
from keelwatch.releases.analysis import Analysis
from keelwatch.releases.catalog import Lineage, note_first_run, rollbacks_of
from keelwatch.releases.discovery import Version, activity, discover, is_in_use
from keelwatch.releases.settings import PolicyOf, ReleasePolicy
from keelwatch.store.database import Database, Transaction
from keelwatch.store.tables.releases import Release

# Only the last days are read on every check. Older counts change by backfill alone.
_OLD_COUNTS_EVERY = 60.0
# Once more runs have nothing to add, a release is still judged for this long.
_WATCHED_AFTER_SETTLING = 3600.0
_CPU_SECONDS_PER_CHECK = 0.1
# Up to this many runs, each failure is judged at once. After that, only once they have grown so.
_FEW_RUNS, _GROWTH = 300, 1.05
# Seconds that other news waits: for a release that is being judged, and for one that is not.
_PAUSE, _IDLE_PAUSE = 10.0, 30.0
# After this many looks that found no swap of the model, each waits a second longer, up to a limit.
_PROMPT_SWAP_LOOKS, _LONGEST_SWAP_PAUSE = 30, 60.0

_Place = tuple[str, str]  # service, environment


@dataclass
class _Memory:
    """What was seen of a version when it was last looked at. Losing it only costs a look."""

    runs: Cell = field(default_factory=Cell)
    judged_at: float = -inf
    is_being_judged: bool = False
    awaits_time: bool = False
    model: str | None = None
    other_calls: float = 0.0
    examine_at: float = 0.0
    looks_without_swap: int = 0


@dataclass
class _Project:
    versions: dict[Version, _Memory] = field(default_factory=lambda: defaultdict(_Memory))
    old_counts: dict[Version, dict[str, Cell]] = field(default_factory=dict)
    old_counts_at: float = -inf


class ReleaseWatch:
    def __init__(self, database: Database, policy_of: PolicyOf) -> None:
        self._database = database
        self._policy_of = policy_of
        self._projects: dict[int, _Project] = defaultdict(_Project)

    def check(self, project_id: int) -> None:
        project, deadline = self._projects[project_id], time.thread_time() + _CPU_SECONDS_PER_CHECK
        with self._database.read() as tx:
            now, reader = tx.now, RollupReader(tx, project_id)
            recent = buckets.floor_to(now - model_swaps.LOOKBACK, 86400)
            if now - project.old_counts_at >= _OLD_COUNTS_EVERY:
                oldest = buckets.floor_to(now - REMEMBERED_FOR, 86400)
                project.old_counts = activity(reader, "runs", oldest, recent)
                project.old_counts_at = now
            runs = project.old_counts | activity(reader, "runs", recent)
            models = activity(reader, "model", recent)
        for version in project.versions.keys() - runs.keys():
            del project.versions[version]

        changed = {
            version: cells[""]
            for version, cells in runs.items()
            if is_in_use(version, cells[""]) and _is_due(project.versions[version], cells[""], now)
        }
        for undiscovered in discover(self._database, project_id, changed):
            del changed[undiscovered]
        for version in models.keys() & runs.keys():
            if time.thread_time() < deadline:
                self._follow_models(project_id, version, models[version], now)

        by_place: dict[_Place, list[Version]] = defaultdict(list)
        for version in sorted(changed, key=lambda one: project.versions[one].judged_at):
            by_place[version.service, version.environment].append(version)
        for place, versions in by_place.items():
            # A new version may replace any release, or be the baseline that one lacked.
            has_new = any(project.versions[one].judged_at == -inf for one in versions)
            only = None if has_new else {one.version for one in versions}
            outlook = self._judge(project_id, *place, only)
            for version in versions:
                memory = project.versions[version]
                memory.runs, memory.judged_at = changed[version], now
                memory.is_being_judged, memory.awaits_time = outlook
            if time.thread_time() >= deadline:
                return

    def _follow_models(
        self, project_id: int, version: Version, models: dict[str, Cell], now: float
    ) -> None:
        memory = self._projects[project_id].versions[version]
        other_calls = _calls_of_others(models, memory.model)
        if other_calls == memory.other_calls or now < memory.examine_at:
            return
        place = (project_id, version.service, version.environment)
        with self._database.read() as tx:
            release = Lineage(tx, *place).current_for(version.version)
            if release is None:
                return
            model, swap = model_swaps.examine(tx, release)
        if swap or model != release.model:
            with self._database.write() as tx:
                lineage = Lineage(tx, *place)
                current = lineage.find(release.name)
                current.model = model
                if swap and current.runs_until is None:
                    model_swaps.record_swap(lineage, current, swap)
        if swap:
            self._projects[project_id].versions[version] = _Memory(model=swap.model)
            return
        # An agent that always uses several models is looked at less and less often.
        memory.looks_without_swap += model is not None
        pause = max(0, memory.looks_without_swap - _PROMPT_SWAP_LOOKS)
        memory.examine_at = now + min(_LONGEST_SWAP_PAUSE, pause)
        memory.model, memory.other_calls = model, _calls_of_others(models, model)

    def _judge(
        self, project_id: int, service: str, environment: str, versions: set[str] | None
    ) -> tuple[bool, bool]:
        """Judge the releases that new runs of these versions bear on, or with None all of them.

        Returns whether any is still being judged, and whether time alone can change a verdict.
        """
        policy = self._policy_of(project_id, service)
        with self._database.read() as tx:
            # Verdicts are noted on the rows, for later ones to build on, and written afterwards.
            tx.autoflush = False
            lineage = Lineage(tx, project_id, service, environment)
            releases = lineage.latest()
            changed = {r.name for r in releases if versions is None or r.version in versions}
            due = [r for r in releases if _is_open(r, tx.now) and changed & {r.name, r.baseline}]
            before = {release.id: release.model_dump() for release in due}
            analyses = [found for release in due if (found := _analyse(lineage, release, policy))]
            updates = {r.id: changes for r in due if (changes := _differences(before[r.id], r))}
        if updates:
            with self._database.write() as tx:
                for release_id, changes in updates.items():
                    tx.get_one(Release, release_id).sqlmodel_update(changes)
        return bool(analyses), any(policy.score or one.awaits_feedback for one in analyses)


def _calls_of_others(models: dict[str, Cell], main: str | None) -> float:
    return sum(cell["calls"] for name, cell in models.items() if name and name != main)


def _is_due(memory: _Memory, runs: Cell, now: float) -> bool:
    """At once for a failure that could tip a verdict. Other news can wait a little."""
    before, waited = memory.runs, now - memory.judged_at
    if runs == before:
        return memory.awaits_time and waited >= _IDLE_PAUSE
    is_young = before["runs"] <= _FEW_RUNS
    if not memory.is_being_judged:
        return waited >= (_PAUSE if is_young else _IDLE_PAUSE)
    has_failed = runs["ended"] - completed(runs) > before["ended"] - completed(before)
    has_grown = runs["runs"] >= before["runs"] * _GROWTH
    return waited >= _PAUSE or (has_failed and (is_young or has_grown))


def _is_open(release: Release, now: float) -> bool:
    return release.settled_at is None or now - release.settled_at < _WATCHED_AFTER_SETTLING


def _analyse(lineage: Lineage, release: Release, policy: ReleasePolicy) -> Analysis | None:
    tx = lineage.tx
    is_dealt_with = release.traffic_moved_at or (release.regressed_at and rollbacks_of(tx, release))
    if release.first_run_at is None or is_dealt_with:
        return None
    note_first_run(tx, release)
    if (baseline := lineage.baseline_of(release, policy.baseline)) is None:
        release.baseline = release.verdict = release.finding = release.regressed_at = None
        return None
    superseded_at = _superseded_at(lineage, release)
    analysis = Analysis.run(tx, baseline, release, policy, superseded_at)
    _note(tx, release, analysis, is_superseded=superseded_at < inf)
    return analysis


def _superseded_at(lineage: Lineage, release: Release) -> float:
    """Once a release is the baseline of a newer one, what hits them both is not its fault."""
    later = lineage.latest(col(Release.first_run_at) > release.began_at)
    return next((r.began_at for r in later if lineage.predecessor(r) is release), inf)


def _note(tx: Transaction, release: Release, analysis: Analysis, *, is_superseded: bool) -> None:
    verdict = analysis.judgement.verdict
    release.baseline, release.verdict = analysis.baseline.name, verdict
    release.finding = analysis.finding
    release.baseline_completion = analysis.judgement.findings[0].baseline.rate
    release.regressed_at = (release.regressed_at or tx.now) if verdict == "regressed" else None
    is_settled = verdict == "safe" or analysis.sample.is_full or is_superseded
    release.settled_at = (release.settled_at or tx.now) if is_settled else None


def _differences(before: dict[str, object], release: Release) -> dict[str, object]:
    return {name: value for name, value in release.model_dump().items() if before[name] != value}
