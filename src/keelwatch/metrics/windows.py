"""Computes window signals, from stored rollups or from a replay."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple, Protocol

from keelwatch.metrics import buckets, figures
from keelwatch.metrics.cells import Cell, Series, total
from keelwatch.metrics.contribution import Contribution
from keelwatch.rules.checker import measured
from keelwatch.rules.condition import Reader
from keelwatch.rules.firing import Firing
from keelwatch.rules.rule import Rule
from keelwatch.rules.syntax import Signal
from keelwatch.rules.window_judge import Change, Watch, advance
from keelwatch.rules.window_signals import PERCENTILES, RELEASE_REGRESSED, WINDOW_SIGNALS
from keelwatch.store.duties import Downtime

LONGEST_STREAK = 200
DEFAULT_BASELINE = 86400.0


class Group(NamedTuple):
    """What a window rule is checked for."""

    service: str
    environment: str


class Regression(NamedTuple):
    since: float
    finding: str


class Source(Protocol):
    """Live data as of one moment. A period runs from `older` to `newer` seconds before it."""

    downtime: Downtime

    def last_heard(self, slice_name: str) -> Mapping[Group, float]:
        """The services that have lately sent something, and when."""

    def cells(
        self, series: Series, slice_name: str, group: Group, older: float, newer: float
    ) -> Mapping[str, Cell]:
        """By tool, model or score. A period that ends now also takes in clocks slightly ahead."""

    def regressions(self, group: Group) -> Mapping[str, Regression]:
        """By name, the releases that regressed and that the service has not recovered from."""

    def last_runs(self, slice_name: str, group: Group, limit: int) -> Sequence[Contribution]:
        """The latest ended top-level runs, newest first."""

    def last_runs_total(self, slice_name: str, group: Group, limit: int) -> Cell:
        """The sum of `last_runs`, which a source can keep from one check to the next."""


def _latency(percent: int, cell: Cell, _: None) -> tuple[float | None, float]:
    milliseconds = figures.latency_ms(cell, percent)
    return None if milliseconds is None else milliseconds / 1000, sum(cell.bins.values())


# Each gives the value, and the number of samples behind it.
MEASURES: dict[str, Callable[[Cell, Any], tuple[float | None, float]]] = {
    "task_completion_rate": lambda runs, _: (figures.task_completion_rate(runs), runs["ended"]),
    # With no verdict at all this is not 0%: nobody was asked.
    "verified_completion_rate": lambda runs, _: (
        figures.verified_completion_rate(runs) if runs["with_verdict"] else None,
        runs["ended"],
    ),
    "recovery_rate": lambda runs, _: (figures.recovery_rate(runs), runs["troubled"]),
    "run_error_rate": lambda runs, _: (figures.run_error_rate(runs), runs["ended"]),
    "rate": lambda runs, name: (figures.own_rate(runs, name), runs[f"of:{name}"]),
    "burn_rate": lambda runs, objective: (figures.burn_rate(runs, objective), runs["ended"]),
    "run_count": lambda runs, _: (runs["ended"], runs["ended"]),
    "tool_call_count": lambda calls, _: (calls["calls"], calls["calls"]),
    "tool_error_rate": lambda calls, _: (figures.error_rate(calls), calls["calls"]),
    "model_error_rate": lambda calls, _: (figures.error_rate(calls), calls["calls"]),
    "spend": lambda calls, _: (figures.spend(calls), calls["calls"]),
    "cache_hit_rate": lambda calls, _: (figures.cache_hit_rate(calls), calls["calls"]),
    "mean_score": lambda scores, _: (figures.mean_score(scores), scores["scores"]),
    **{
        f"{what}_latency_p{percent}": partial(_latency, percent)
        for what in ("tool", "model", "run")
        for percent in PERCENTILES
    },
}


@dataclass(frozen=True)
class _Subject:
    source: Source
    group: Group
    name: str  # The tool or the release, for a rule that is about one.
    # Only what came after this counts.
    fresh_from: float


class WindowRule:
    """One window rule, ready to be read for any service."""

    def __init__(self, name: str, rule: Rule) -> None:
        self.name, self.rule = name, rule
        self._slice = rule.match.slice
        self.sources = rule.condition.sources
        signals = rule.condition.signals
        self.measures_silence = any(signal.name == "silent_for" for signal in signals)
        # With fewer calls of a tool in the window, the condition is unknown for it.
        self.fewest_calls = min(
            rule.samples_needed(is_total=WINDOW_SIGNALS[s.name].is_total)
            if s.name.startswith("tool_")
            else 0
            for s in signals
        )
        self._test = rule.condition.compile(self._reader)

    def subjects(self, source: Source) -> Iterator[tuple[Group, str]]:
        """Each service that the rule is about, with each of its tools or releases if need be."""
        for group in source.last_heard(self._slice):
            yield from self.subjects_in(source, group)

    def subjects_in(self, source: Source, group: Group) -> list[tuple[Group, str]]:
        if not self.rule.match.covers_service(*group):
            return []
        if "tool" in self.sources:
            tools = source.cells("tool", self._slice, group, self.rule.window.seconds, 0)
            return [(group, tool) for tool, calls in tools.items() if self._judges(tool, calls)]
        if self.rule.condition.is_about_a_release:
            return [(group, release) for release in source.regressions(group)]
        return [(group, "")]

    def judges_tool(self, source: Source, group: Group, tool: str) -> bool:
        calls = source.cells("tool", self._slice, group, self.rule.window.seconds, 0).get(tool)
        return calls is not None and self._judges(tool, calls)

    def _judges(self, tool: str, calls: Cell) -> bool:
        return calls["calls"] >= self.fewest_calls and self.rule.match.covers_tool(tool)

    def check(
        self, source: Source, group: Group, name: str, watch: Watch, now: float
    ) -> tuple[Watch, Change | None, Firing | None]:
        subject = _Subject(source, group, name, watch.fresh_from)
        watch, change = advance(
            watch, self.rule, self._read(subject, now), now, source.downtime.end
        )
        firing = self._firing(subject, now, watch.alert.occurrences) if change == "fired" else None
        return watch, change, firing

    def _read(self, subject: _Subject, now: float) -> bool | None:
        heard = subject.source.last_heard(self._slice).get(subject.group, 0.0)
        if subject.fresh_from and heard <= subject.fresh_from:
            return None
        breached: bool | None = self._test(subject, now)
        # A service not heard from since Keelwatch's own downtime has not been seen to recover.
        return None if breached is False and heard < subject.source.downtime.end else breached

    def _firing(self, subject: _Subject, now: float, occurrence: int) -> Firing:
        condition = self.rule.condition
        values = {str(signal): self._reader(signal)(subject, now) for signal in condition.signals}
        cause = condition.describe(values)
        if condition.sources != {"events"}:
            cause += f" over the last {self.rule.window}"
        if condition.is_about_a_release and values[RELEASE_REGRESSED]:
            cause = subject.source.regressions(subject.group)[subject.name].finding
        return Firing(
            name=self.name,
            rule=self.rule,
            at=now,
            service=subject.group.service,
            environment=subject.group.environment,
            subject=subject.name,
            values=values,
            cause=cause,
            occurrence=occurrence,
        )

    def _reader(self, signal: Signal) -> Reader:
        inner = measured(signal)
        special = {
            RELEASE_REGRESSED: self._release_regressed,
            "silent_for": self._silent_for,
            "failed_in_a_row": self._failed_in_a_row,
            "streak_chance": self._streak_chance,
        }
        if inner.name in special:
            return special[inner.name]
        measure, argument = MEASURES[inner.name], inner.argument
        needed = self.rule.samples_needed(is_total=WINDOW_SIGNALS[inner.name].is_total)
        is_count = inner.name.endswith("_count")

        def read(subject: _Subject, now: float) -> float | None:
            if is_count and self._was_down(subject, now):
                return None
            value, samples = measure(self._cell(signal, subject, now), argument)
            return value if samples >= needed else None

        return read

    def _was_down(self, subject: _Subject, now: float) -> bool:
        """Whether a count would come out low because Keelwatch itself was down."""
        downtime, length = subject.source.downtime, self.rule.window.seconds
        return downtime.end - max(downtime.start, now - length) > length / 10

    def _cell(self, signal: Signal, subject: _Subject, now: float) -> Cell:
        inner, window = measured(signal), self.rule.window
        if signal is inner and window.runs:
            return self._total_of_last(subject, window.runs, subject.fresh_from)
        if signal is inner:
            return self._period(inner, subject, min(window.seconds, now - subject.fresh_from), 0.0)

        lookback = float(signal.argument or 0.0)
        if window.runs:
            return self._before_last_runs(
                signal, replace(subject, fresh_from=0.0), window.runs, now
            )
        if signal.name == "earlier":
            shift = lookback or window.seconds
            return self._period(inner, subject, window.seconds + shift, shift)
        return self._period(
            inner, subject, window.seconds + (lookback or DEFAULT_BASELINE), window.seconds
        )

    def _before_last_runs(self, lookback: Signal, subject: _Subject, runs: int, now: float) -> Cell:
        if lookback.name == "earlier":
            return total(run.cell for run in self._last_runs(subject, 2 * runs)[runs:])
        length = float(lookback.argument or DEFAULT_BASELINE)
        rest = total([self._period(measured(lookback), subject, length, 0.0)])
        start, _ = buckets.window(now, length, 0.0)
        rest.add(self._total_of_last(subject, runs, start), -1)
        return rest

    def _total_of_last(self, subject: _Subject, limit: int, since: float) -> Cell:
        runs = subject.source.last_runs(self._slice, subject.group, limit)
        if runs and runs[-1].at < since:
            return total(run.cell for run in runs if run.at >= since)
        return subject.source.last_runs_total(self._slice, subject.group, limit)

    def _period(self, signal: Signal, subject: _Subject, older: float, newer: float) -> Cell:
        series = WINDOW_SIGNALS[signal.name].source
        cells = subject.source.cells(series, self._slice, subject.group, older, newer)
        if series in ("tool", "score"):
            return cells.get(subject.name if series == "tool" else str(signal.argument)) or Cell()
        return cells[""] if cells.keys() == {""} else total(cells.values())

    def _last_runs(self, subject: _Subject, limit: int) -> Sequence[Contribution]:
        runs = subject.source.last_runs(self._slice, subject.group, limit)
        return [run for run in runs if run.at > subject.fresh_from] if subject.fresh_from else runs

    def _release_regressed(self, subject: _Subject, now: float) -> bool | None:
        regression = subject.source.regressions(subject.group).get(subject.name)
        if regression is None:
            return False
        heard = subject.source.last_heard(self._slice).get(subject.group, 0.0)
        # A person who resolved the incident has accepted this regression.
        is_news = regression.since > subject.fresh_from
        return True if is_news and now - heard <= self.rule.window.seconds else None

    def _silent_for(self, subject: _Subject, now: float) -> float | None:
        heard = subject.source.last_heard(self._slice).get(subject.group)
        return None if heard is None else max(0.0, now - max(heard, subject.source.downtime.end))

    def _failed_in_a_row(self, subject: _Subject, now: float) -> int | None:
        window = self.rule.window
        runs = self._last_runs(subject, window.runs or LONGEST_STREAK)
        oldest = 0.0 if window.runs else now - window.seconds
        if len(runs) < (self.rule.min_samples or 1) or runs[0].at < oldest:
            return None
        failed = takewhile(lambda run: run.at >= oldest and not figures.completed(run.cell), runs)
        return sum(1 for _ in failed)

    def _streak_chance(self, subject: _Subject, now: float) -> float | None:
        streak = self._failed_in_a_row(subject, now)
        if streak is None:
            return None
        return figures.streak_chance(self._cell(Signal("run_count"), subject, now), streak)
