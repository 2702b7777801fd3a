"""What is wrong with a run. Each problem starts with the name that `allow` takes."""

import json
import re
from collections.abc import Iterator, Sequence
from statistics import median
from typing import Any

from keelwatch.evaluation.scenario_run import ScenarioRun
from keelwatch.rules.rule import matches
from keelwatch.rules.units import Kind, format_value

# A run that costs this many times the median of the others is a spike.
_SPIKE = 10
_FEWEST_TO_COMPARE = 2
_SHOWN = 200

Problem = tuple[str, str]  # the check's name, and what it found


def problems_in(run: ScenarioRun) -> list[Problem]:
    found = [*_rules(run), *_ending(run), *_tools(run)]
    if run.ending == "output":
        found += (("output", problem) for problem in _output(run))
    return found


def cost_spikes(runs: Sequence[ScenarioRun]) -> Iterator[tuple[ScenarioRun, Problem]]:
    """By price where every run that called a model has one, and otherwise by tokens."""
    is_priced = all(one.cost_usd is not None for one in runs if one.tokens)
    spent = [(one, amount) for one in runs if (amount := _spent(one, is_priced))]
    if len(spent) <= _FEWEST_TO_COMPARE:
        return
    usual = median(amount for _, amount in spent)
    for run, amount in spent:
        if amount > _SPIKE * usual and run.scenario.expect.max_cost is None:
            shown = _money(amount) if is_priced else f"{amount:,.0f} tokens"
            yield run, ("cost_spike", f"{shown} is {amount / usual:.0f} times the median")


def _spent(run: ScenarioRun, is_priced: bool) -> float | None:
    return run.cost_usd if is_priced else run.tokens


def _rules(run: ScenarioRun) -> Iterator[Problem]:
    reported = [
        (event["rule"], event.get("severity", "major"), event.get("cause") or "it fired")
        for event in run.of_type("rule_fired")
    ]
    fired = {
        rule: cause
        for rule, severity, cause in reversed([*run.firings, *reported])
        if severity != "info"
    }
    # This holds whether or not the agent's own rules look for it.
    if invented := [step["tool"] for step in run.steps if step.get("by") == "unknown_tool"]:
        fired["invented_tool"] = f"called {invented[0]}, which does not exist"
    yield from reversed(fired.items())


def _ending(run: ScenarioRun) -> Iterator[Problem]:
    wanted = run.scenario.expect.status
    if run.ending in ("died", "raised"):
        verb = "raised " if run.ending == "raised" else ""
        yield "crash", f"{verb}{run.problem}"
        return
    failure = run.problem or _own_failure(run)
    if failure and wanted == "completed":
        yield "status", f"the run did not complete ({failure})"
    elif not failure and wanted == "failed":
        yield "status", "the run completed, and was expected to fail"


def _own_failure(run: ScenarioRun) -> str | None:
    """How the scenario's run ended, or the last run that the agent opened for the task itself."""
    finishes = run.of_type("run_finished")
    only_wraps_another = all(step["run_id"] != run.run_id for step in run.steps)
    for finish in reversed(finishes[-2:] if only_wraps_another else finishes[-1:]):
        if finish["status"] != "completed":
            return str(finish.get("reason") or finish["status"])
    return None


def _tools(run: ScenarioRun) -> Iterator[Problem]:
    expect, steps = run.scenario.expect, run.steps
    made = {call["tool"] for call in run.of_type("tool_call")}
    for pattern in expect.tools:
        if not any(matches(tool, [pattern]) for tool in made):
            yield "tools", f"{pattern} was never called"
    for tool in dict.fromkeys(step["tool"] for step in steps):
        is_unlisted = expect.only_tools is not None and not matches(tool, expect.only_tools)
        if is_unlisted or matches(tool, expect.not_tools):
            yield "tools", f"{tool} must not be called"
    if expect.max_steps is not None and len(steps) > expect.max_steps:
        yield "max_steps", f"took {len(steps)} steps, and may take {expect.max_steps}"
    if expect.max_cost is None:
        return
    calls = run.of_type("model_call")
    if (cost := run.cost_usd or 0.0) > expect.max_cost:
        yield "cost_spike", f"cost {_money(cost)}, and may cost {_money(expect.max_cost)}"
    elif unpriced := [c for c in calls if c.get("cost_usd") is None and not c.get("error")]:
        model = unpriced[0].get("model") or "a model"
        yield "cost_spike", f"max_cost cannot be checked, because {model} has no known price"


def _output(run: ScenarioRun) -> Iterator[str]:
    expect, output, text = run.scenario.expect, run.output, run.text
    shown = _shown(output)
    if "equals" in expect.model_fields_set and not _is_equal(output, expect.equals):
        yield f"expected {_shown(expect.equals)}, got {shown}"
    for wanted in expect.contains:
        if wanted.casefold() not in text.casefold():
            yield f"{_shown(wanted)} is not in {shown}"
    for unwanted in expect.not_contains:
        if unwanted.casefold() in text.casefold():
            yield f"{_shown(unwanted)} is in {shown}"
    if expect.matches is not None and not re.search(expect.matches, text):
        yield f"{shown} does not match /{expect.matches}/"
    for name, value in expect.fields.items():
        if not isinstance(output, dict) or name not in output:
            yield f"{shown} has no field {name}"
        elif not _is_equal(output[name], value):
            yield f"expected {name} to be {_shown(value)}, got {_shown(output[name])}"


def _is_equal(got: Any, expected: Any) -> bool:
    if isinstance(got, str) and isinstance(expected, str):
        return got.strip() == expected.strip()
    return bool(got == expected) and isinstance(got, bool) == isinstance(expected, bool)


def _shown(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _SHOWN else f"{text[:_SHOWN]}…"


def _money(amount: float) -> str:
    return format_value(amount, Kind.MONEY)
