"""Checks window rules over past data, as the ticker would have."""

from collections import defaultdict
from collections.abc import Sequence
from heapq import heappop, heappush
from itertools import count
from math import ceil
from typing import Any

from keelwatch.authoring.memory_windows import MemoryWindows
from keelwatch.metrics.buckets import FINEST
from keelwatch.metrics.cells import Place, Series
from keelwatch.metrics.contribution import Contribution
from keelwatch.metrics.tally import Tally
from keelwatch.metrics.windows import DEFAULT_BASELINE, Group, WindowRule
from keelwatch.rules.checker import measured
from keelwatch.rules.firing import Firing
from keelwatch.rules.rulebook import Rulebook
from keelwatch.rules.window_judge import CHECK_SECONDS, UNWATCHED, Watch
from keelwatch.rules.window_signals import WINDOW_SIGNALS
from keelwatch.runs.events import Event

# A long history is checked less often than live data is, up to once a minute.
_MOST_CHECKS = 2000
_LONGEST_STEP = 60.0


class WindowReplay:
    def __init__(self, rulebook: Rulebook, start: float, end: float) -> None:
        self.step = min(max(CHECK_SECONDS, ceil((end - start) / _MOST_CHECKS)), _LONGEST_STEP)
        self.firings: list[Firing] = []
        self._rules = [WindowRule(name, rule) for name, rule in rulebook.window_rules.items()]
        self._reach = _reach(rulebook)
        self._source = MemoryWindows()
        self._next_check = start + self.step
        self._watches: dict[str, dict[tuple[Group, str], Watch]] = defaultdict(dict)
        self._tally = Tally()
        # What is not known yet at the source's `now`, in the order in which it becomes known.
        self._coming: list[tuple[float, int, Any]] = []
        self._order = count()

    def add_events(self, place: Place, events: Sequence[Event]) -> None:
        if self._rules:
            self._tally.count_events(place, events)

    def add_ended_run(self, known_at: float, run: Contribution, sign: int) -> None:
        if self._rules:
            heappush(self._coming, (known_at, next(self._order), (run, sign)))

    def advance(self, until: float) -> None:
        """Run the checks up to `until`. Everything from before then must have been added."""
        if not self._rules or until < self._next_check:
            return
        for (place, number, series, name), cell in self._tally.take():
            if series == "events" or series in self._reach:
                at = number * FINEST
                heappush(self._coming, (at, next(self._order), (place, at, series, name, cell)))
        while self._next_check <= until:
            self._check(self._next_check)
            self._next_check += self.step
        self._source.forget(self._reach)

    def _check(self, now: float) -> None:
        source = self._source
        source.now = now
        while self._coming and self._coming[0][0] <= now:
            news = heappop(self._coming)[2]
            (source.add_ended_run if len(news) == 2 else source.add_cell)(*news)
        for rule in self._rules:
            watches = self._watches[rule.name]
            for key in dict.fromkeys([*rule.subjects(source), *watches]):
                watch, _, firing = rule.check(source, *key, watches.pop(key, UNWATCHED), now)
                if watch is not UNWATCHED:
                    watches[key] = watch
                if firing:
                    self.firings.append(firing)


def _reach(rulebook: Rulebook) -> dict[Series, float]:
    """How far back any rule looks in each series."""
    reach: dict[Series, float] = {"runs": 0.0}
    for rule in rulebook.window_rules.values():
        for signal in rule.condition.signals:
            series, length = WINDOW_SIGNALS[measured(signal).name].source, rule.window.seconds
            if signal is not measured(signal):
                length += float(signal.argument or max(length, DEFAULT_BASELINE))
            reach[series] = max(reach.get(series, 0.0), length)
    return reach
