"""The evidence on one yes-or-no measure, from the runs of both releases in start order."""

from math import inf, log
from operator import add

from keelwatch.releases import odds
from keelwatch.releases.odds import Count

MIN_RUNS = 10
# A block closes once it has this many runs of each release.
_BLOCK = 5
# How far earlier baseline runs may raise the odds beyond what the same period supports.
_MOST_FROM_HISTORY = log(16)
# In a block, the baseline weighs at most this many times as much as the candidate.
_MOST_MATCHED = 1.5
# The odds at which the baseline itself is taken to have changed.
_CHANGED = log(20)
# To excuse a run of the candidate, the odds of an outage before it must grow by this much.
_EXCUSE = 4
# A release has stopped once this many of its runs would have been expected, and none came.
MISSED_RUNS = 7


class Evidence:
    """Runs that started close together form a block, and are compared within it.

    What hits both releases alike therefore cancels out, even while the traffic split changes.
    """

    def __init__(self) -> None:
        self._baseline, self._candidate = bytearray(), bytearray()
        # Baseline runs before the candidate's first run, and before its latest.
        self._earlier = self._before_latest = 0
        # Candidate runs before the unbroken stretch that its latest run belongs to.
        self._accompanied = 0
        self._block_from = (0, 0)
        self._blocks: list[tuple[Count, Count]] = []
        self._ratios = odds.NO_EVIDENCE
        # The baseline's runs and good runs in closed blocks, as `_matched_with` weighs them.
        self._matched = (0.0, 0.0)

    def add(self, is_candidate: bool, is_good: bool) -> None:
        if not is_candidate:
            self._baseline.append(is_good)
            return
        baseline_runs, candidate_runs = len(self._baseline), len(self._candidate)
        if not candidate_runs:
            self._earlier, self._block_from = baseline_runs, (baseline_runs, 0)
        elif baseline_runs > self._before_latest:
            self._accompanied = candidate_runs
            baseline_from, candidate_from = self._block_from
            if min(baseline_runs - baseline_from, candidate_runs - candidate_from) >= _BLOCK:
                self._blocks.append(block := self._open_block())
                self._ratios, self._matched = self._ratios_with(block), self._matched_with(block)
                self._block_from = (baseline_runs, candidate_runs)
        self._before_latest = baseline_runs
        self._candidate.append(is_good)

    @property
    def candidate(self) -> Count:
        return Count.of(self._candidate)

    @property
    def baseline(self) -> Count:
        """The baseline runs that stand for what the candidate should reach."""
        earlier, beside = self._earlier_and_beside()
        has_changed = max(odds.worse(earlier, beside), odds.worse(beside, earlier)) > 0
        return beside if self.is_side_by_side and has_changed else Count.of(self._baseline)

    @property
    def is_side_by_side(self) -> bool:
        """Whether the baseline had more than a few stragglers while the candidate ran."""
        beside = self._before_latest - self._earlier
        return beside > 0 and beside >= min(3 * MIN_RUNS, len(self._candidate) / 10)

    @property
    def has_enough(self) -> bool:
        return min(len(self._baseline), len(self._candidate)) >= MIN_RUNS

    def worse(self) -> float:
        """The log odds that the candidate is worse than the baseline, against their being alike."""
        if not self.has_enough:
            return 0.0
        if not self.is_side_by_side:
            return self._worse_since(0)
        block = self._open_block()
        same_period = odds.mixed(self._ratios_with(block))
        # Earlier runs count only as far as the baseline is seen to keep their level.
        earlier, matched = self._earlier_and_beside()[0], map(round, self._matched_with(block))
        supported = same_period - odds.worse(earlier, Count(*matched)) + _MOST_FROM_HISTORY
        pooled = odds.worse(Count.of(self._baseline), self.candidate)
        with_history = min(pooled, max(supported, self._worse_alone()))
        return odds.weighted_mean([(same_period, 0.5), (with_history, 0.5)])

    def within(self, margin: float) -> float:
        """The log odds that the candidate is within the margin, against its being beyond it."""
        if not self.has_enough:
            return 0.0
        evidence = odds.within_margin(self.baseline, self.candidate, margin)
        is_contradicted = self.is_side_by_side and self._same_period_change() <= -margin
        return min(evidence, 0.0) if is_contradicted else evidence

    def _open_block(self) -> tuple[Count, Count]:
        baseline_from, candidate_from = self._block_from
        return Count.of(self._baseline[baseline_from:]), Count.of(self._candidate[candidate_from:])

    def _ratios_with(self, block: tuple[Count, Count]) -> tuple[float, ...]:
        return tuple(map(add, self._ratios, odds.block_ratios(*block)))

    def _matched_with(self, block: tuple[Count, Count]) -> tuple[float, float]:
        """Baseline runs, each period counting for about as much as it does for the candidate."""
        (baseline, candidate), (runs, good) = block, self._matched
        weight = min(1.0, _MOST_MATCHED * candidate.runs / max(1, baseline.runs))
        return runs + weight * baseline.runs, good + weight * baseline.good

    def _earlier_and_beside(self) -> tuple[Count, Count]:
        return Count.of(self._baseline[: self._earlier]), Count.of(self._baseline[self._earlier :])

    def _worse_alone(self) -> float:
        """From the candidate's runs since it took all the traffic, if it has."""
        alone = len(self._candidate) - self._accompanied
        missed = alone * (self._before_latest - self._earlier) / self._accompanied
        if alone < MIN_RUNS or missed < MISSED_RUNS:
            return -inf
        return self._worse_since(self._accompanied)

    def _worse_since(self, start: int) -> float:
        """A candidate that took over during an outage is held to the baseline's level in it."""
        # A bad patch that may be chance must not excuse the candidate for ever.
        latest = self._latest_level(max(_CHANGED, log(_EXCUSE * (len(self._candidate) - start))))
        opening = self._candidate[start : start + 2 * MIN_RUNS]
        was_over = odds.worse(Count.of(opening), latest) > _CHANGED
        level = Count.of(self._baseline) if was_over else latest
        return odds.worse(level, Count.of(self._candidate[start:]))

    def _latest_level(self, certainty: float) -> Count:
        """All baseline runs, or only the latest if the baseline had itself begun to fail."""
        steady, strongest, latest = Count.of(self._baseline), certainty, _BLOCK
        while latest < len(self._baseline):
            recent = Count.of(self._baseline[-latest:])
            if (drop := odds.worse(Count.of(self._baseline[:-latest]), recent)) > strongest:
                steady, strongest = recent, drop
            latest += latest // 2
        return steady

    def _same_period_change(self) -> float:
        """The candidate's rate less the baseline's, block by block (Mantel-Haenszel)."""
        change = weight = 0.0
        for baseline, candidate in (*self._blocks, self._open_block()):
            runs = baseline.runs + candidate.runs
            change += (candidate.good * baseline.runs - baseline.good * candidate.runs) / runs
            weight += baseline.runs * candidate.runs / runs
        return change / weight
