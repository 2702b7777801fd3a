"""Checks window rules over past data, as the ticker would have."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from math import ceil, inf
from operator import itemgetter

from keelwatch.authoring.memory_windows import MemoryWindows
from keelwatch.authoring.sparse_calls import SparseCalls
from keelwatch.metrics.buckets import FINEST
from keelwatch.metrics.cells import Place, Series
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

# A long history is checked less often than live data is, but at least once a minute.
_MOST_CHECKS = 2000
_LONGEST_STEP = 60.0

# The number of a rule, a service, and a tool if the rule is about one.
_Subject = tuple[int, Group, str]


class WindowRules:
    """The window rules of a rulebook that can be replayed: all but those about releases."""

    def __init__(self, rulebook: Rulebook) -> None:
        self.rules = [
            WindowRule(name, rule)
            for name, rule in rulebook.window_rules.items()
            if not rule.condition.is_about_a_release
        ]
        self.reach = _reach(rule.rule for rule in self.rules)
        self.on_silence = [(n, rule) for n, rule in enumerate(self.rules) if rule.measures_silence]
        self.fewest_calls = min(
            (rule.fewest_calls for rule in self.rules if "tool" in rule.sources), default=0
        )
        self.reading = cache(self._reading)

    def _reading(
        self, series: Series, slice_name: str, group: Group
    ) -> list[tuple[int, WindowRule]]:
        """The rules, with their numbers, that news of this series could make true."""
        return [
            (number, rule)
            for number, rule in enumerate(self.rules)
            if (series in rule.sources or series == "events")
            and rule.rule.match.slice == slice_name
            and rule.rule.match.covers_service(*group)
        ]


class WindowReplay:
    def __init__(self, rules: WindowRules, start: float, end: float) -> None:
        self.step = min(max(CHECK_SECONDS, ceil((end - start) / _MOST_CHECKS)), _LONGEST_STEP)
        self.firings: list[Firing] = []
        self._rules = rules
        self._start = start
        self._checks_done = 0
        self._source = MemoryWindows()
        self._watches: dict[_Subject, Watch] = {}
        self._tally = Tally()
        self._tool_calls = SparseCalls(rules.fewest_calls, rules.reach.get("tool", inf))
        self._other_kinds = {
            kind
            for series, kind in (("model", ModelCall), ("score", Score))
            if series in rules.reach
        }
        # Additions to the source and their times, under the number of the check that sees them.
        self._coming: dict[int, list[tuple[float, Callable[[], None]]]] = defaultdict(list)

    @property
    def _next_check(self) -> float:
        return self._start + (self._checks_done + 1) * self.step

    def add_events(self, place: Place, events: Sequence[Event]) -> None:
        if not self._rules.rules:
            return
        if "tool" in self._rules.reach:
            self._tool_calls.hold(place, [event for event in events if type(event) is ToolCall])
        if self._other_kinds:
            self._tally.count_events(place, [e for e in events if type(e) in self._other_kinds])
        # Unless a rule measures silence, it is enough to know that the service exists.
        for at in map(seconds, events if self._rules.on_silence else events[:1]):
            self._expect(at, partial(self._source.hear, place, at))

    def add_ended_run(self, known_at: float, run: Contribution, sign: int) -> None:
        if self._rules.rules:
            self._expect(known_at, partial(self._source.add_ended_run, run, sign))

    def advance(self, until: float) -> None:
        """Run the checks up to `until`. Everything from before then must have been added."""
        if not self._rules.rules or until < self._next_check:
            return
        for place, calls in self._tool_calls.release(until - self.step).items():
            self._tally.count_events(place, calls)
        for (place, number, series, name), cell in self._tally.take():
            if series != "events":
                at = number * FINEST
                self._expect(at, partial(self._source.add_cell, place, at, series, name, cell))
        while (now := self._next_check) <= until:
            self._check(now)
            self._checks_done += 1
        self._source.forget(self._rules.reach)

    def _expect(self, at: float, addition: Callable[[], None]) -> None:
        check = max(self._checks_done, ceil((at - self._start) / self.step) - 1)
        self._coming[check].append((at, addition))

    def _check(self, now: float) -> None:
        for _, add in sorted(self._coming.pop(self._checks_done, ()), key=itemgetter(0)):
            add()
        self._source.move_to(now)
        for subject in sorted({*self._affected(), *self._watches}):
            number, group, tool = subject
            before = self._watches.pop(subject, UNWATCHED)
            watch, _, firing = self._rules.rules[number].check(
                self._source, group, tool, before, now
            )
            if watch is not UNWATCHED:
                self._watches[subject] = watch
            if firing:
                self.firings.append(firing)

    def _affected(self) -> Iterator[_Subject]:
        """The subjects for which a quiet rule could have become true since the last check."""
        source = self._source
        for number, rule in self._rules.on_silence:
            yield from ((number, *subject) for subject in rule.subjects(source))
        for series, slice_name, group, name in source.take_changes():
            for number, rule in self._rules.reading(series, slice_name, group):
                if series != "tool":
                    yield from ((number, *subject) for subject in rule.subjects_in(source, group))
                elif rule.judges_tool(source, group, name):
                    yield number, group, name


def _reach(rules: Iterable[Rule]) -> dict[Series, float]:
    """How far back any rule looks in each series, with room for the rounding of its edges."""
    reach: dict[Series, float] = {}
    for rule in rules:
        for signal in rule.condition.signals:
            series, length = WINDOW_SIGNALS[measured(signal).name].source, rule.window.seconds
            if signal is not measured(signal):
                length += float(signal.argument or max(length, DEFAULT_BASELINE))
            reach[series] = max(reach.get(series, 0.0), 1.1 * length + 60)
    return reach
