"""A mergeable quantile sketch: plain counts in bins that are at most 1% wide.

The bins are centred on round decimal numbers, so calls that take exactly 10s have a p99 of
exactly 10s and do not trip `> 10s`. Bin numbers are stored: never change this table.
"""

from bisect import bisect_right
from collections.abc import Mapping
from functools import partial
from itertools import pairwise
from math import ceil

_DECADE = (*range(100, 200), *range(200, 500, 2), *range(500, 1000, 5))
_CENTRES = (0.0, *(float(f"{digits}e{power}") for power in range(-6, 10) for digits in _DECADE))

bin_of = partial(bisect_right, [(low + high) / 2 for low, high in pairwise(_CENTRES)])


def percentile(bins: Mapping[int, int], percent: int) -> float | None:
    """By nearest rank, within 0.5%: the smallest value with that share of all at or below it."""
    total = sum(bins.values())
    above = total - ceil(total * percent / 100)
    for number in sorted(bins, reverse=True):
        above -= bins[number]
        if above < 0:
            return _CENTRES[number]
    return None
