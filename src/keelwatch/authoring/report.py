"""What rules would have done over a replayed period."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from pydantic import BaseModel, Field

from keelwatch.api.times import Moment
from keelwatch.authoring.replay import PastRun, Replay, Replayed, Spent
from keelwatch.incidents.unhandled import OUTBREAK_RUNS, why_unhandled
from keelwatch.metrics.figures import COMPLETED
from keelwatch.rules.firing import Firing
from keelwatch.rules.rule import Rule
from keelwatch.rules.sections import SeverityName, is_at_least

_EXAMPLES = 5


class Example(BaseModel):
    at: Moment
    service: str
    run_id: str | None
    step: int | None
    cause: str


class Kills(BaseModel):
    runs_killed: int = 0
    completed_runs_killed: int = Field(default=0, description="They went on to complete.")
    wrongly_killed: list[str] = Field(
        default_factory=list, description="The ids of a few of those."
    )
    steps_saved: int = Field(
        default=0, description="After the kill, in runs that did not complete."
    )
    tokens_saved: int = 0
    cost_saved_usd: float = 0.0

    def add(self, replayed: Replayed, at_kill: Spent) -> None:
        self.runs_killed += 1
        if replayed.run.outcome in COMPLETED:
            self.completed_runs_killed += 1
            self.wrongly_killed = [*self.wrongly_killed, replayed.run_id][:_EXAMPLES]
            return
        in_all = Spent.by(replayed.run)
        self.steps_saved += in_all.steps - at_kill.steps
        self.tokens_saved += in_all.tokens - at_kill.tokens
        self.cost_saved_usd = round(self.cost_saved_usd + in_all.cost_usd - at_kill.cost_usd, 9)


class RuleResult(Kills):
    """A shadow rule is reported as if it were active."""

    rule: str
    firings: int = 0
    runs: int = Field(default=0, description="Runs on which a run rule fired.")
    runs_completed: int = Field(default=0, description="Those of them that count as completed.")
    incidents: int = 0
    pages: int = Field(default=0, description="If actions work and people acknowledge at once.")
    examples: list[Example] = Field(default_factory=list)


class Backtest(Kills):
    """The kills here count each run once, however many rules would have killed it."""

    since: Moment
    until: Moment
    runs: int
    events: int
    window_check_seconds: float = Field(
        description="A shorter breach of a window rule may be missed."
    )
    rules: list[RuleResult]


@dataclass
class _Episode:
    """The firings that would have shared an incident."""

    last_at: float
    runs: set[str] = field(default_factory=set)
    is_unhandled: bool = False


def backtest(replay: Replay, runs: Iterable[PastRun], page_at: SeverityName) -> Backtest:
    """`page_at` is the lowest severity that a channel hears of."""
    rules = replay.rulebook.incidents
    results = {
        name: RuleResult(rule=name)
        for name, rule in rules.items()
        if not rule.condition.is_about_a_release
    }
    kills = Kills()
    by_cause: dict[tuple[str, ...], list[tuple[float, str, bool]]] = defaultdict(list)
    for replayed in replay.play(runs):
        _count_run(results, kills, replayed)
        for firing in replayed.firings:
            cause = (firing.name, firing.service, firing.environment, firing.subject)
            by_cause[cause].append((firing.at, replayed.run_id, _is_unhandled(replayed, firing)))

    for (name, *_), firings in by_cause.items():
        for episode in _episodes(rules[name], firings):
            is_needed = episode.is_unhandled or len(episode.runs) >= OUTBREAK_RUNS
            _count_incident(results[name], rules[name], page_at, is_needed=is_needed)
    for firing in replay.windows.firings:
        _count_firing(results[firing.name], firing, None)
        _count_incident(results[firing.name], firing.rule, page_at, is_needed=True)

    period = {
        "since": replay.start,
        "until": replay.end,
        "window_check_seconds": replay.windows.step,
    }
    totals = {"runs": replay.runs, "events": replay.events, "rules": list(results.values())}
    return Backtest.model_validate(dict(kills) | period | totals)


def combine(parts: Sequence[Backtest]) -> Backtest:
    """One result from those of different services over the same period."""
    rules = [
        RuleResult(rule=alike[0].rule, **_added_up(alike))
        for alike in zip(*(part.rules for part in parts), strict=True)
    ]
    return parts[0].model_copy(update=_added_up(parts) | {"rules": rules})


def _added_up(parts: Sequence[Kills]) -> dict[str, Any]:
    sums: dict[str, Any] = {}
    for name, first in parts[0]:
        values = [getattr(part, name) for part in parts]
        if isinstance(first, int) or name == "cost_saved_usd":
            sums[name] = round(sum(values), 9)
        elif name in ("examples", "wrongly_killed"):
            sums[name] = list(chain(*values))[:_EXAMPLES]
    return sums


def _count_run(results: dict[str, RuleResult], kills: Kills, replayed: Replayed) -> None:
    for firing in replayed.firings:
        _count_firing(results[firing.name], firing, replayed.run_id)
    for name in {firing.name for firing in replayed.firings}:
        results[name].runs += 1
        results[name].runs_completed += replayed.run.outcome in COMPLETED
    for name, at_kill in replayed.spent_at_kill.items():
        results[name].add(replayed, at_kill)
    if replayed.spent_at_kill:
        kills.add(replayed, min(replayed.spent_at_kill.values()))


def _count_firing(result: RuleResult, firing: Firing, run_id: str | None) -> None:
    result.firings += 1
    if len(result.examples) < _EXAMPLES:
        facts = {name: getattr(firing, name) for name in ("at", "service", "step", "cause")}
        result.examples.append(Example(run_id=run_id, **facts))


def _count_incident(
    result: RuleResult, rule: Rule, page_at: SeverityName, *, is_needed: bool
) -> None:
    result.incidents += 1
    is_heard = rule.escalates or is_at_least(rule.severity, page_at)
    result.pages += is_heard and (rule.page == "always" or is_needed)


def _is_unhandled(replayed: Replayed, firing: Firing) -> bool:
    if replayed.spent_at_kill or firing.rule.agent_actions:
        return False
    run = replayed.run
    return why_unhandled(firing.name, run, [], run.seen_at - firing.at) is not None


def _episodes(rule: Rule, firings: list[tuple[float, str, bool]]) -> list[_Episode]:
    episodes: list[_Episode] = []
    for at, run_id, is_unhandled in sorted(firings):
        if not episodes or at - episodes[-1].last_at >= rule.closes_after:
            episodes.append(_Episode(at))
        episode = episodes[-1]
        episode.last_at = at
        episode.runs.add(run_id)
        episode.is_unhandled |= is_unhandled
    return episodes
