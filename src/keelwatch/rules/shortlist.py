"""Picks out the few run rules that an event could have made true, so that many rules stay cheap."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable
from math import inf, nextafter
from typing import Any, NamedTuple

from keelwatch.rules.condition import Condition, as_threshold
from keelwatch.rules.run_signals import RUN_SIGNALS
from keelwatch.rules.syntax import Binary, Node, Signal
from keelwatch.runs.events import BaseEvent
from keelwatch.runs.state import Run


class _Gate(NamedTuple):
    """Passed when `direction * signal >= level`."""

    signal: Signal
    direction: int
    level: float


class _Ladder(NamedTuple):
    """The rules that wait for one signal, by rising level."""

    read: Callable[[Run, float, Any], Any]
    argument: object
    direction: int
    levels: list[float]
    rules: list[str]


class Shortlist:
    def __init__(self, conditions: Iterable[tuple[str, Condition]]) -> None:
        self._ungated: list[str] = []
        rungs: dict[tuple[Signal, int], list[tuple[float, str]]] = defaultdict(list)
        for name, condition in conditions:
            gates = _gates(condition.root)
            if gates is None:
                self._ungated.append(name)
            for signal, direction, level in gates or ():
                rungs[signal, direction].append((level, name))
        self._ladders = [
            _Ladder(
                RUN_SIGNALS[signal.name].read,
                signal.argument,
                direction,
                [level for level, _ in sorted(steps)],
                [name for _, name in sorted(steps)],
            )
            for (signal, direction), steps in rungs.items()
        ]

    def candidates(self, run: Run, now: float) -> list[str]:
        """Every rule whose condition is true is among these."""
        names = self._ungated
        for read, argument, direction, levels, rules in self._ladders:
            value = read(run, now, argument)
            if value is not None and direction * value >= levels[0]:
                names = names + rules[: bisect_right(levels, direction * value)]
        return names


def is_moved_by(condition: Condition, event_type: type[BaseEvent], tool: str | None) -> bool:
    return any(
        issubclass(event_type, RUN_SIGNALS[signal.name].moved_by)
        and (signal.name != "calls" or signal.argument == tool)
        for signal in condition.signals
    )


def _gates(node: Node) -> list[_Gate] | None:
    """Gates of which one must be passed for the node to be true, or None if none can be named."""
    if threshold := as_threshold(node):
        signal, comparison, limit = threshold
        if comparison == "!=":
            return None
        direction = -1 if comparison.startswith("<") else 1
        level = direction * limit
        return [_Gate(signal, direction, level if "=" in comparison else nextafter(level, inf))]
    if isinstance(node, Binary) and node.operator in ("and", "or"):
        left, right = _gates(node.left), _gates(node.right)
        if node.operator == "and":
            return left or right
        return left + right if left and right else None
    return None
