"""Works out when a condition on a run could next change with no further event."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from math import inf

from keelwatch.rules.checker import signals_in
from keelwatch.rules.condition import Condition, as_threshold
from keelwatch.rules.run_signals import RUN_SIGNALS
from keelwatch.rules.syntax import Binary, Node, Unary
from keelwatch.runs.state import Run

JUST_AFTER = 0.001
# A clock inside arithmetic has no fixed threshold, so it is looked at ever less often.
_SHORTEST_POLL = 1.0
_POLL_GROWTH = 0.02


class Timers:
    def __init__(self, conditions: Iterable[Condition]) -> None:
        thresholds: dict[str, set[float]] = defaultdict(set)
        self._must_poll = False
        for part in (part for condition in conditions for part in _comparisons(condition.root)):
            if not any(RUN_SIGNALS[signal.name].zero_at for signal in signals_in(part)):
                continue
            if threshold := as_threshold(part):
                thresholds[threshold[0].name].add(threshold[2])
            else:
                self._must_poll = True
        self._clocks = [
            (zero_at, sorted(limits))
            for name, limits in thresholds.items()
            if (zero_at := RUN_SIGNALS[name].zero_at)
        ]

    def next_after(self, run: Run, now: float) -> float:
        soonest = inf
        for zero_at, limits in self._clocks:
            zero = zero_at(run)
            if zero is not None:
                ahead = bisect_right(limits, now - zero - JUST_AFTER / 2)
                if ahead < len(limits):
                    soonest = min(soonest, zero + limits[ahead] + JUST_AFTER)
        if self._must_poll and run.is_working:
            soonest = min(soonest, now + max(_SHORTEST_POLL, (now - run.seen_at) * _POLL_GROWTH))
        return soonest


def _comparisons(node: Node) -> Iterator[Node]:
    if isinstance(node, Binary) and node.operator in ("and", "or"):
        yield from _comparisons(node.left)
        yield from _comparisons(node.right)
    elif isinstance(node, Unary) and node.operator == "not":
        yield from _comparisons(node.operand)
    else:
        yield node
