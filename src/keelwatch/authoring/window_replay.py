"""Checks window rules over past data, as the ticker would have."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import ceil
from operator import itemgetter
from typing import Any

from keelwatch.authoring.memory_windows import MemoryWindows
from keelwatch.metrics.buckets import FINEST
from keelwatch.metrics.cells import Cell, Place, Series
from keelwatch.metrics.contribution import Contribution
from keelwatch.metrics.tally import Tally
from keelwatch.metrics.windows import DEFAULT_BASELINE, Group, WindowRule
from keelwatch.rules.checker import measured
from keelwatch.rules.firing import Firing
from keelwatch.rules.rule import Rule
from keelwatch.rules.rulebook import Rulebook
from keelwatch.rules.window_judge import CHECK_SECONDS, UNWATCHED, Watch
from keelwatch.rules.window_signals import WINDOW_SIGNALS
from keelwatch.runs.events import Event, ModelCall, Score, ToolCall, seconds

# A long history is checked less often than live data is, up to once a minute.
_MOST_CHECKS = 2000
_LONGEST_STEP = 60.0

_EVENT_KINDS = {"tool": ToolCall, "model": ModelCall, "score": Score}
_NOTHING = Cell()
_Changes = Mapping[tuple[Any, str], set[tuple[Group, str]]]


class WindowReplay:
    def __init__(self, rulebook: Rulebook, start: float, end: float) -> None:
        self.step = min(max(CHECK_SECONDS, ceil((end - start) / _MOST_CHECKS)), _LONGEST_STEP)
        self.firings: list[Firing] = []
        rules = {
            n: r for n, r in rulebook.window_rules.items() if not r.condition.is_about_a_release
        }
        self._rules = [WindowRule(name, rule) for name, rule in rules.items()]
        self._reach = _reach(rules.values())
        self._source = MemoryWindows()
        self._start = start
        self._checks_done = 0
        self._kinds = {kind for series, kind in _EVENT_KINDS.items() if series in self._reach}
        self._watches: dict[str, dict[tuple[Group, str], Watch]] = defaultdict(dict)
        self._tally = Tally()
        # What is not known yet, under the number of the check that will first see it.
        self._coming: dict[int, list[tuple[float, Any]]] = defaultdict(list)

    @property
    def _next_check(self) -> float:
        return self._start + (self._checks_done + 1) * self.step

    def add_events(self, place: Place, events: Sequence[Event]) -> None:
        if not self._rules:
            return
        self._tally.count_events(place, [event for event in events if type(event) in self._kinds])
        # Unless a rule measures silence, it is enough to know that the service exists.
        for event in events if "events" in self._reach else events[:1]:
            self._expect(seconds(event), (place, seconds(event), "events", "", _NOTHING))

    def add_ended_run(self, known_at: float, run: Contribution, sign: int) -> None:
        if self._rules:
            self._expect(known_at, (run, sign))

    def advance(self, until: float) -> None:
        """Run the checks up to `until`. Everything from before then must have been added."""
        if not self._rules or until < self._next_check:
            return
        for (place, number, series, name), cell in self._tally.take():
            if series != "events":
                self._expect(number * FINEST, (place, number * FINEST, series, name, cell))
        while self._next_check <= until:
            self._check(self._next_check)
            self._checks_done += 1
        self._source.forget(self._reach)

    def _expect(self, at: float, news: tuple[Any, ...]) -> None:
        self._coming[max(self._checks_done, ceil((at - self._start) / self.step) - 1)].append(
            (at, news)
        )

    def _check(self, now: float) -> None:
        source = self._source
        source.move_to(now)
        for _, news in sorted(self._coming.pop(self._checks_done, ()), key=itemgetter(0)):
            (source.add_ended_run if len(news) == 2 else source.add_cell)(*news)
        changes = source.take_changes()
        for rule in self._rules:
            watches = self._watches[rule.name]
            for key in sorted({*self._stirred(rule, changes), *watches}):
                watch, _, firing = rule.check(source, *key, watches.pop(key, UNWATCHED), now)
                if watch is not UNWATCHED:
                    watches[key] = watch
                if firing:
                    self.firings.append(firing)

    def _stirred(self, rule: WindowRule, changes: _Changes) -> Iterator[tuple[Group, str]]:
        """The subjects for which a quiet rule could have become true."""
        match, sources = rule.rule.match, rule.sources
        if rule.measures_silence:
            yield from rule.subjects(self._source)
            return
        for series in (*sources, "events"):
            for group, name in changes.get((series, match.slice), ()):
                if series != "tool":
                    yield from rule.subjects_in(self._source, group)
                elif rule.could_read(self._source, group, name):
                    yield group, name


def _reach(rules: Iterable[Rule]) -> dict[Series, float]:
    """How far back any rule looks in each series."""
    reach: dict[Series, float] = {"runs": 0.0}
    for rule in rules:
        for signal in rule.condition.signals:
            series, length = WINDOW_SIGNALS[measured(signal).name].source, rule.window.seconds
            if signal is not measured(signal):
                length += float(signal.argument or max(length, DEFAULT_BASELINE))
            reach[series] = max(reach.get(series, 0.0), length)
    return reach
