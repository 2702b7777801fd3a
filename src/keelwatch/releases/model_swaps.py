"""A swap of the main model under an unchanged version is a release of its own."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from keelwatch.metrics import buckets
from keelwatch.metrics.cells import Cell
from keelwatch.metrics.reader import RollupReader, Scope
from keelwatch.releases.catalog import Lineage
from keelwatch.store.database import Transaction
from keelwatch.store.tables.releases import Release

LOOKBACK = 2 * 86400
_RECENT = 300
_MIN_CALLS = 20
# With less than this share the old model has gone.
_GONE = 0.1
# A model with this share of the calls was in use already, so its rise is a change of workload.
_ALREADY_USED = 0.2
# A new model has taken over once it does this share of the work.
_LEADING = 0.3


class Swap(NamedTuple):
    model: str
    # Runs between these two may be of either model, so they count for neither.
    old_ended_at: float
    began_at: float


@dataclass
class Usage:
    calls: Counter[str] = field(default_factory=Counter)
    # Tokens, or calls where no tokens are reported. The main model has the most.
    work: Counter[str] = field(default_factory=Counter)

    def count(self, model: str, cell: Cell) -> None:
        if model and cell["calls"] > 0:
            self.calls[model] += int(cell["calls"])
            self.work[model] += int(cell["calls"] + cell["input_tokens"] + cell["output_tokens"])

    def add(self, other: "Usage") -> None:
        self.calls += other.calls
        self.work += other.work

    @property
    def main(self) -> str | None:
        return max(self.work, key=self.work.__getitem__, default=None)

    def uses(self, model: str) -> bool:
        return any(c[model] > _GONE * c.total() for c in (self.calls, self.work))


def find_swap(timeline: Sequence[tuple[int, Usage]], model: str) -> tuple[int, str] | None:
    """When another model took over from this one, and which."""
    before, since, began_at = Usage(), Usage(), None
    for at, usage in timeline:
        since.add(usage)
        if usage.uses(model):
            before.add(since)
            since, began_at = Usage(), None
            continue
        began_at = began_at or at
        for other, work in since.work.most_common():
            is_new = before.calls[other] <= _ALREADY_USED * before.calls.total()
            is_leading = since.calls[other] >= _MIN_CALLS and work >= _LEADING * since.work.total()
            if is_new and is_leading:
                return began_at, other
    return None


def examine(tx: Transaction, release: Release) -> tuple[str | None, Swap | None]:
    """The release's main model, and the swap that ended it, if any."""
    reader = RollupReader(tx, release.project_id)
    since = max(release.runs_from, tx.now - LOOKBACK)
    timeline = _timeline(reader, release, since, None, tx.now)
    # A whole swap can lie inside one wide bucket, where it is the first or the last.
    for at, usage in (*(() if release.model else timeline[:1]), *timeline[-1:]):
        if len(usage.calls) > 1 and at < tx.now - _RECENT:
            closer = _timeline(reader, release, at, at + 3600, tx.now)
            timeline = sorted((dict(timeline) | dict(closer)).items())
    model = release.model or _opening(timeline).main
    if model is None or (swap := find_swap(timeline, model)) is None:
        is_sure = _opening(timeline).calls.total() >= _MIN_CALLS
        return model if is_sure else release.model, None
    last_used = max((at for at, use in timeline if at < swap[0] and use.uses(model)), default=since)
    # The swap lies in the wide bucket that last had the old model.
    closer = _timeline(reader, release, last_used, swap[0], tx.now)
    ended_at = began_at = swap[0]
    for at, usage in reversed(closer):
        if not usage.uses(swap[1]) and usage.uses(model):
            break
        if began_at == ended_at and not usage.uses(model):
            began_at = at
        ended_at = at
    return model, Swap(swap[1], ended_at, began_at)


def record_swap(lineage: Lineage, release: Release, swap: Swap) -> None:
    model, at = swap.model, swap.began_at
    stem = f"{release.version}+{model}" if release.version else model
    names = (stem if number == 1 else f"{stem}.{number}" for number in count(1))
    later = lineage.split(release, next(name for name in names if not lineage.get(name)), at)
    release.runs_until, later.model = swap.old_ended_at, model
    later.components = {name: v for name, v in release.components.items() if name != "model"}


def _opening(timeline: Sequence[tuple[int, Usage]]) -> Usage:
    opening = Usage()
    for _, usage in timeline:
        if opening.calls.total() < _MIN_CALLS:
            opening.add(usage)
    return opening


def _timeline(
    reader: RollupReader, release: Release, since: float, until: float | None, now: float
) -> list[tuple[int, Usage]]:
    """An open period in buckets that narrow towards now, and a closed one in the finest kept."""
    start, end = buckets.align(since, until, now)
    if until is None:
        hour, minute = buckets.floor_to(now - 3600, 3600), buckets.floor_to(now - _RECENT, 60)
        parts = [(start, hour, 3600), (max(start, hour), minute, 60)]
        parts.append((max(start, minute), end, buckets.FINEST))
    else:
        parts = [(start, end, buckets.FINEST if now - start < 2 * 3600 else 60)]
    scope = Scope(release.service, release.environment, origins=("live",))
    timeline: dict[int, Usage] = defaultdict(Usage)
    for part in parts:
        for reading in reader.read("model", scope, *part):
            if reading.release == release.version:
                timeline[reading.bucket].count(reading.name, reading.cell)
    return sorted((at, usage) for at, usage in timeline.items() if usage.calls)
