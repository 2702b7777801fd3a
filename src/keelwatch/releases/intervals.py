"""Estimates with 95% intervals. They describe a sample; the verdict does not rest on them."""

from collections.abc import Sequence
from math import ceil, floor, fsum, hypot, sqrt

from pydantic import BaseModel

from keelwatch.releases.odds import Count

_Z = 1.96


class Estimate(BaseModel):
    value: float
    low: float
    high: float
    runs: int


def of_share(count: Count) -> Estimate | None:
    """Wilson's interval."""
    if count.rate is None:
        return None
    widened = count.runs + _Z**2
    centre = (count.good + _Z**2 / 2) / widened
    reach = _Z * sqrt(count.good * count.bad / count.runs + _Z**2 / 4) / widened
    low, high = max(0.0, centre - reach), min(1.0, centre + reach)
    return Estimate(value=count.rate, low=low, high=high, runs=count.runs)


def of_mean(values: Sequence[float]) -> Estimate | None:
    if (runs := len(values)) < 2:
        return None
    mean = fsum(values) / runs
    reach = _Z * sqrt(fsum((value - mean) ** 2 for value in values) / (runs - 1) / runs)
    return Estimate(value=mean, low=max(0.0, mean - reach), high=mean + reach, runs=runs)


def of_median(values: Sequence[float]) -> Estimate | None:
    if (runs := len(values)) < 2:
        return None
    ordered, middle, reach = sorted(values), (runs - 1) / 2, _Z * sqrt(runs) / 2
    return Estimate(
        value=ordered[floor(middle)],
        low=ordered[max(0, floor(middle - reach))],
        high=ordered[min(runs - 1, ceil(middle + reach))],
        runs=runs,
    )


def of_change(before: Estimate | None, after: Estimate | None) -> Estimate | None:
    """Newcombe's way of combining two intervals."""
    if before is None or after is None:
        return None
    change = after.value - before.value
    return Estimate(
        value=change,
        low=change - hypot(after.value - after.low, before.high - before.value),
        high=change + hypot(after.high - after.value, before.value - before.low),
        runs=before.runs + after.runs,
    )
