"""Runs past events through the engine that ingest uses, and stores nothing."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from keelwatch.authoring.window_replay import WindowReplay, WindowRules
from keelwatch.metrics.contribution import Contribution, Counter
from keelwatch.rules.actions import KILL
from keelwatch.rules.firing import Firing
from keelwatch.rules.rulebook import Rulebook
from keelwatch.rules.run_judge import RunJudge
from keelwatch.runs.events import Event, seconds
from keelwatch.runs.state import Run
from keelwatch.store.duties import TICK_SECONDS

# Window rules catch up after this many runs, so that little waits in memory.
_RUNS_PER_ADVANCE = 500


class PastRun(NamedTuple):
    run_id: str
    events: Sequence[Event]  # Admitted, in the order in which they were applied.
    arrivals: Sequence[float]


class Spent(NamedTuple):
    steps: int
    tokens: int
    cost_usd: float

    @classmethod
    def by(cls, run: Run) -> "Spent":
        return cls(run.steps, run.input_tokens + run.output_tokens, run.known_cost_usd or 0.0)


@dataclass
class Replayed:
    """A run on which at least one rule fired."""

    run_id: str
    run: Run
    firings: list[Firing] = field(default_factory=list)
    # For each rule that kills, what the run had spent when it would have been stopped.
    spent_at_kill: dict[str, Spent] = field(default_factory=dict)

    def note(self, firings: Iterable[Firing]) -> None:
        for firing in firings:
            self.firings.append(firing)
            if self.run.finish is None and any(
                action.name == KILL for action in firing.rule.action
            ):
                self.spent_at_kill.setdefault(firing.name, Spent.by(self.run))


class CompiledRules:
    """Built once for any number of replays."""

    def __init__(self, rulebook: Rulebook) -> None:
        self.rulebook = rulebook
        self.judge = RunJudge(rulebook)
        self.counter = Counter(rulebook)
        self.windows = WindowRules(rulebook)


class Replay:
    """`start` and `end` are the period replayed. Timers run on until its end."""

    def __init__(self, rules: CompiledRules, start: float, end: float) -> None:
        self.rulebook, self.start, self.end = rules.rulebook, start, end
        self.runs = self.events = 0
        self.windows = WindowReplay(rules.windows, start, end)
        self._judge, self._counter = rules.judge, rules.counter

    def play(self, runs: Iterable[PastRun]) -> Iterator[Replayed]:
        """The runs must come in the order of their starts."""
        for past in runs:
            if self.runs % _RUNS_PER_ADVANCE == 0:
                self.windows.advance(min(map(seconds, past.events)) - 1e-6)
            self.runs += 1
            self.events += len(past.events)
            replayed = self._play_run(past)
            if replayed.firings:
                yield replayed
        # One check past the end takes in the very last events.
        self.windows.advance(self.end + self.windows.step)

    def _play_run(self, past: PastRun) -> Replayed:
        run, judge = Run(), self._judge
        replayed, counted = Replayed(past.run_id, run), None
        for event, arrived_at in zip(past.events, past.arrivals, strict=True):
            # What fell due within a tick of this event's arrival had not been noticed yet.
            if run.events and arrived_at - run.heard_at > TICK_SECONDS:
                replayed.note(judge.wake(run, arrived_at - TICK_SECONDS))
                if run.given_up_at is not None:
                    counted = self._recount(run, counted)
            # Timers first, so that a kill is not credited with the event that came after it.
            if run.next_check <= seconds(event):
                replayed.note(judge.advance(run, seconds(event)))
            if firings := judge.observe(run, event):
                replayed.note(firings)
            run.heard_at = arrived_at
            if counted or run.finish:
                counted = self._recount(run, counted)
        replayed.note(judge.wake(run, self.end))
        self._recount(run, counted)
        self.windows.add_events(self._counter.place(run, "live"), past.events)
        return replayed

    def _recount(self, run: Run, counted: Contribution | None) -> Contribution | None:
        """Tell the windows if the way the run counts as ended has changed."""
        has_ended = run.outcome is not None and not run.parent_run_id
        current = self._counter.contribution(run, "live") if has_ended else None
        if current == counted:
            return counted
        known_at = max(run.seen_at, run.given_up_at or 0.0)
        if counted:
            self.windows.add_ended_run(max(known_at, counted.at), counted, -1)
        if current:
            self.windows.add_ended_run(known_at, current, 1)
        return current


def as_past_runs(events: Iterable[Event]) -> list[PastRun]:
    """Admitted events in any order, as if each had arrived when it happened."""
    runs = []
    in_order = sorted(events, key=lambda event: (event.run_id, seconds(event)))
    for run_id, group in groupby(in_order, key=lambda event: event.run_id):
        first_of_each: dict[object, Event] = {}
        for position, event in enumerate(group):
            first_of_each.setdefault(position if event.id in (None, "") else str(event.id), event)
        distinct = list(first_of_each.values())
        runs.append(PastRun(run_id, distinct, [seconds(event) for event in distinct]))
    return sorted(runs, key=lambda run: run.arrivals[0])
