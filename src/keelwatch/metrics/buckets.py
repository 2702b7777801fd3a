"""Time buckets. Everything is counted at each width, and a period is read from as few as fit."""

from functools import lru_cache
from math import ceil, inf

FINEST, WIDEST = 5, 86400
# Width, and how long buckets of that width are kept.
KEPT_FOR = {FINEST: 3 * 3600, 60: 3 * 86400, 3600: 400 * 86400, WIDEST: inf}
CLOCK_SKEW = 60.0
END_OF_TIME = 86400 * 400_000

Span = tuple[int, int, int]  # width, first bucket, end


def floor_to(moment: float, width: int) -> int:
    return int(moment // width) * width


def is_kept(bucket: float, width: int, now: float) -> bool:
    return bucket > now - KEPT_FOR[width]


def align(since: float | None, until: float | None, now: float) -> tuple[int, int]:
    """Widen a period to the edges of the finest buckets that still exist there."""
    start = 0 if since is None else floor_to(since, _finest_at(since, now))
    if until is None:
        return start, END_OF_TIME
    width = _finest_at(until, now)
    return start, ceil(until / width) * width


def window(now: float, older: float, newer: float) -> tuple[int, int]:
    """Edges for a rule's period, from `older` to `newer` seconds ago, within 5% of its length.

    One that ends now reaches a little further, for agents whose clocks are ahead.
    """
    length = older - newer
    start = floor_to(now - older, _edge_width(older, length))
    if newer:
        return start, floor_to(now - newer, _edge_width(newer, min(length, newer)))
    width = max(60, _widest_within(length / 4))
    return start, floor_to(now + CLOCK_SKEW, width) + width


@lru_cache(maxsize=1024)
def _edge_width(ago: float, length: float) -> int:
    return max(_widest_within(length / 20), _finest_at(-ago, 0))


@lru_cache(maxsize=1024)
def _widest_within(length: float) -> int:
    return max((width for width in KEPT_FOR if width <= length), default=FINEST)


def _finest_at(moment: float, now: float) -> int:
    # Two widths of margin cover the coarser bucket's edge and a reader that is a moment behind.
    return next(width for width in KEPT_FOR if is_kept(moment - 120 - 2 * width, width, now))


def cover(start: int, end: int, widest: int = WIDEST) -> list[Span]:
    """The buckets that make up an aligned period, with none wider than `widest`."""
    for width in reversed(KEPT_FOR):
        first, last = ceil(start / width) * width, floor_to(end, width)
        if width <= widest and first < last:
            return [
                *cover(start, first, width - 1),
                (width, first, last),
                *cover(last, end, width - 1),
            ]
    return []
