"""Checks run rules after each event, and as time passes. The server, SDK and backtests share it."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from math import inf

from keelwatch.rules import alert as alerts
from keelwatch.rules.condition import run_reader
from keelwatch.rules.firing import Firing
from keelwatch.rules.rulebook import Rulebook
from keelwatch.rules.run_signals import RUN_SIGNALS
from keelwatch.rules.shortlist import Shortlist, is_moved_by
from keelwatch.rules.timers import JUST_AFTER, Timers
from keelwatch.runs import fold
from keelwatch.runs.events import BaseEvent, Event, Step, seconds
from keelwatch.runs.silence import give_up_time, on_server_clock
from keelwatch.runs.state import DEFAULT_ENVIRONMENT, DEFAULT_SERVICE, Run

_LOOP_SIGNALS = {"loop_score", "num_steps_without_progress"}
_PLAIN_WORD = re.compile(r"\w{0,40}")
_NOTHING: Sequence[Firing] = ()


class RunJudge:
    """Holds no state of its own: all that it remembers is in the run that it is given."""

    def __init__(self, rulebook: Rulebook) -> None:
        self.rulebook = rulebook
        self._rules = rules = rulebook.run_rules
        self._order = {name: position for position, name in enumerate(rules)}
        self._policy = rulebook.tool_policy
        self._tests = {name: rule.condition.compile(run_reader) for name, rule in rules.items()}
        self._timers = Timers(rule.condition for rule in rules.values())
        self._counted_tools = {
            signal.argument
            for rule in rules.values()
            for signal in rule.condition.signals
            if signal.name == "calls"
        }
        self._shortlist = lru_cache(maxsize=16384)(self._build_shortlist)

    def observe(self, run: Run, event: Event) -> Sequence[Firing]:
        """Fold an admitted event into the run. Returns the rules that fired up to and with it."""
        at = seconds(event)
        earlier = self.advance(run, at) if run.next_check <= at else _NOTHING
        renamed = fold.apply(run, event, self._policy)

        event_type = None if renamed or run.events == 1 else type(event)
        counted = (
            self._counted_tools and isinstance(event, Step) and event.tool in self._counted_tools
        )
        fired = self._check(run, run.seen_at, event_type, run.last_tool if counted else None)
        return [*earlier, *fired] if earlier else fired

    def advance(self, run: Run, now: float) -> list[Firing]:
        """Let the run's clock reach `now`. Each rule fires at the moment that it became true."""
        fired: list[Firing] = []
        while run.next_check <= now:
            fired += self._check(run, run.next_check)
        return fired

    def due_at(self, run: Run, resumed_at: float = 0.0) -> float | None:
        """When, by the server's clock, `wake` will next have something to do for this run."""
        give_up = give_up_time(run, self.rulebook.silence_limits(run.service_name))
        moment = run.next_check if give_up is None else min(give_up, run.next_check)
        return None if moment == inf else on_server_clock(run, moment, resumed_at)

    def wake(self, run: Run, now: float, resumed_at: float = 0.0) -> list[Firing]:
        """Apply what is due by the server's `now`: timed rules, and giving up on a silent run."""
        fired: list[Firing] = []
        while (due := self.due_at(run, resumed_at)) is not None and due <= now:
            give_up = give_up_time(run, self.rulebook.silence_limits(run.service_name))
            if give_up is None or run.next_check <= give_up:
                fired += self._check(run, run.next_check)
            else:
                run.given_up_at = give_up
                fired += self._check(run, give_up)
        return fired

    def _build_shortlist(
        self,
        service: str | None,
        environment: str | None,
        event_type: type[BaseEvent] | None,
        tool: str | None,
    ) -> Shortlist:
        return Shortlist(
            (name, rule.condition)
            for name, rule in self._rules.items()
            if rule.match.covers_service(
                service or DEFAULT_SERVICE, environment or DEFAULT_ENVIRONMENT
            )
            and (
                event_type is None
                or rule.match.tool
                or is_moved_by(rule.condition, event_type, tool)
            )
        )

    def _check(
        self,
        run: Run,
        now: float,
        event_type: type[BaseEvent] | None = None,
        tool: str | None = None,
    ) -> Sequence[Firing]:
        shortlist = self._shortlist(run.service or run.agent, run.environment, event_type, tool)
        names = shortlist.candidates(run, now)
        run.next_check = self._timers.next_after(run, now)
        if not names and not run.alerts:
            return _NOTHING
        stirring = [name for name, alert in run.alerts.items() if alert.phase != "ok"]
        return self._step_alerts(run, now, {*names, *stirring} & self._rules.keys())

    def _step_alerts(self, run: Run, now: float, names: Iterable[str]) -> list[Firing]:
        fired = []
        for name in sorted(names, key=self._order.__getitem__):
            rule, before = self._rules[name], run.alerts.get(name, alerts.QUIET)
            breached = self._tests[name](run, now)
            if before.phase == "ok" and not (
                breached
                and rule.match.covers_slice(run)
                and rule.match.covers_tool(run.current_tool)
            ):
                continue
            keep = rule.keep_firing_for or 0.0
            run.alerts[name] = after = alerts.step(
                before, breached, hold=rule.hold, keep=keep, now=now
            )
            if after.phase == "pending":
                run.next_check = min(run.next_check, after.since + rule.hold + JUST_AFTER)
            if after.occurrences > before.occurrences:
                run.rule_fired |= not rule.is_shadow
                fired.append(self._firing(name, run, now, after.occurrences))
        return fired

    def _firing(self, name: str, run: Run, now: float, occurrence: int) -> Firing:
        rule = self._rules[name]
        signals = rule.condition.signals
        values = {str(signal): run_reader(signal)(run, now) for signal in signals}
        if isinstance(reason := values.get("reason"), str) and not _PLAIN_WORD.fullmatch(reason):
            values["reason"] = (
                "some other text"  # It may quote an error, and causes leave the house.
            )
        cause = rule.condition.describe(values)
        if _LOOP_SIGNALS & {signal.name for signal in signals} and (loop := _explain_loop(run)):
            cause = f"{loop} ({cause})"
        tool = _tool_at_fault(run, {signal.name for signal in signals})
        about_tool = rule.match.tool or any(RUN_SIGNALS[s.name].about_tool for s in signals)
        acts = not rule.is_shadow and run.finish is None and occurrence <= rule.max_actions_per_run
        return Firing(
            name=name,
            rule=rule,
            at=now,
            service=run.service_name,
            environment=run.environment_name,
            subject=(tool or "") if about_tool else "",
            values=values,
            cause=cause,
            occurrence=occurrence,
            step=run.steps,
            tool=tool,
            actions=rule.agent_actions if acts and run.given_up_at is None else (),
        )


def _tool_at_fault(run: Run, signals: set[str]) -> str | None:
    if "time_overdue" in signals and run.open_calls:
        return min(run.open_calls.values(), key=lambda call: call.hung_at).tool
    return run.current_tool


def _explain_loop(run: Run) -> str:
    worst = max(run.progress.values(), key=lambda p: (p.streak, p.loop.score), default=None)
    return worst.loop.finding if worst else ""
