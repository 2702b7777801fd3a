"""Likelihood ratios for two arms of good and bad runs. All of them are natural logarithms."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from math import exp, lgamma, log, sqrt
from typing import NamedTuple

# What "worse" may mean: the odds of a bad run are this many times the baseline's, with this weight.
_WORSE = ((1.25, 0.1), (1.7, 0.15), (2.8, 0.25), (5.0, 0.35), (12.0, 0.1), (60.0, 0.05))
# What "no worse than the margin" may mean: lower by this part of the margin, with this weight.
_WITHIN_MARGIN = ((0.0, 0.85), (0.5, 0.1), (0.8, 0.05))
NO_EVIDENCE = (0.0,) * len(_WORSE)


class Count(NamedTuple):
    runs: int = 0
    good: int = 0

    @classmethod
    def of(cls, results: bytes | bytearray) -> "Count":
        return cls(len(results), results.count(1))

    @property
    def bad(self) -> int:
        return self.runs - self.good

    @property
    def rate(self) -> float | None:
        return self.good / self.runs if self.runs else None


def weighted_mean(logs_and_weights: Iterable[tuple[float, float]]) -> float:
    terms = [value + log(weight) for value, weight in logs_and_weights]
    top = max(terms)
    return top + log(sum(exp(term - top) for term in terms))


def mixed(ratios: Sequence[float]) -> float:
    """One ratio from those for each size of regression."""
    return weighted_mean(zip(ratios, (weight for _, weight in _WORSE), strict=True))


@lru_cache(maxsize=16384)
def block_ratios(baseline: Count, candidate: Count) -> tuple[float, ...]:
    """How much better each size of regression explains which arm a block's bad runs fell in.

    Given how many were bad, that does not depend on the block's own failure rate.
    """
    bad = baseline.bad + candidate.bad
    possible = range(max(0, bad - baseline.runs), min(bad, candidate.runs) + 1)
    ways = [_choose(candidate.runs, k) + _choose(baseline.runs, bad - k) for k in possible]
    total = _choose(baseline.runs + candidate.runs, bad)
    return tuple(
        total
        - weighted_mean(
            (way + (k - candidate.bad) * log(ratio), 1.0)
            for k, way in zip(possible, ways, strict=True)
        )
        for ratio, _ in _WORSE
    )


def worse(baseline: Count, candidate: Count) -> float:
    """For "the candidate is worse" against "both are alike", each at its likeliest rates."""
    runs, bad = baseline.runs + candidate.runs, baseline.bad + candidate.bad
    if not baseline.runs or not candidate.runs or bad in (0, runs):
        return 0.0
    alike = _fit(Count(runs, runs - bad), 1 - bad / runs)
    ratios = []
    for ratio, _ in _WORSE:
        # The baseline's odds of a bad run at which the expected number of them is the one seen.
        a, b = ratio * (runs - bad), baseline.runs + ratio * candidate.runs - bad * (1 + ratio)
        odds = (sqrt(b * b + 4 * a * bad) - b) / (2 * a)
        ratios.append(
            _fit(baseline, 1 / (1 + odds)) + _fit(candidate, 1 / (1 + ratio * odds)) - alike
        )
    return mixed(ratios)


def within_margin(baseline: Count, candidate: Count, margin: float) -> float:
    """For "the candidate is within the margin" against "it is lower by the whole margin"."""
    at_margin = _best_fit(baseline, candidate, margin)
    return weighted_mean(
        (_best_fit(baseline, candidate, part * margin) - at_margin, weight)
        for part, weight in _WITHIN_MARGIN
    )


def _best_fit(baseline: Count, candidate: Count, drop: float) -> float:
    low, high = drop, 1.0
    for _ in range(30):
        rate = (low + high) / 2
        if _slope(baseline, rate) + _slope(candidate, rate - drop) > 0:
            low = rate
        else:
            high = rate
    return _fit(baseline, rate) + _fit(candidate, rate - drop)


def _fit(count: Count, rate: float) -> float:
    return count.good * log(rate) + count.bad * log(1 - rate)


def _slope(count: Count, rate: float) -> float:
    return count.good / rate - count.bad / (1 - rate)


def _choose(n: int, k: int) -> float:
    return lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1)
