import random

import msgspec
import pytest

from keelwatch.rules import alert as alerts
from keelwatch.rules import yaml_file
from keelwatch.rules.condition import run_reader
from keelwatch.rules.rulebook import Rulebook
from keelwatch.rules.run_judge import RunJudge
from keelwatch.runs.content import extract_content
from keelwatch.runs.events import Event
from keelwatch.runs.state import Run
from tests.support.events import THREE_RULES, call, event, finished, loop, one_rule, score
from tests.support.streams import mixed_stream


def judge_of(config):
    return RunJudge(yaml_file.load(config, Rulebook, name="test"))


def admitted(item, time):
    typed = msgspec.convert({"time": time, **item}, Event)
    extract_content(typed)
    return typed


def play(config, events, until=0):
    """Events are a second apart unless they say otherwise."""
    judge, run = judge_of(config), Run()
    fired = [f for n, item in enumerate(events, 1) for f in judge.observe(run, admitted(item, n))]
    return fired + judge.advance(run, until)


def calls(letters, **fields):
    return [call(args=letter, **fields) for letter in letters]


def progress(value):
    return score(value, name="progress")


LOOPS = {
    "seven identical calls": (loop(times=12), [7]),
    "a cycle of three": (calls("abc" * 3), [9]),
    "the same error": (loop(result=None, error="down"), [7]),
    "denied calls": ([event("tool_denied", tool="pay", args=[1])] * 7, [7]),
    "keys in another order": ([call(args={"a": 1, "b": 2}), call(args={"b": 2, "a": 1})] * 4, [7]),
    "polling that moves": ([call(result=n) for n in range(20)], []),
    "different calls, equal results": (calls("abcdefghijklm"), []),
    "no arguments known": (loop(times=20, args=None), []),
    "no result known": (loop(times=20, result=None), []),
    "blanked": (loop(times=20, args="", result=""), []),
    "redacted": (loop(times=20, args="__REDACTED__", result="[REDACTED]"), []),
    "unknown content ends the streak": ([*loop(times=6), call(args=None), *loop(times=6)], [13]),
    "again only after being false": ([*loop(), call(args="new"), *loop(times=6)], [7, 14]),
    "each sub-agent by itself": (
        [c for n in range(7) for c in (call(agent="sub"), call(args=[n]))],
        [13],
    ),
    "sub-agents that ask alike": ([call(agent=f"sub-{n}") for n in range(9)], []),
    "256 steps are remembered": (calls(range(256)) + calls(range(6)), [262]),
    "and no more": (calls(range(257)) * 2, []),
    "a score can deny progress": (
        [e for n in range(9) for e in (call(args=[n]), progress(0.1))],
        [6],
    ),
    "an unscored step ends that streak": (
        [*[call(), progress(0)] * 5, *calls("ab"), progress(0)],
        [],
    ),
    "a score can grant it": ([*loop(times=6), progress(0.9), *loop(times=5)], []),
}


@pytest.mark.parametrize(("events", "steps"), LOOPS.values(), ids=list(LOOPS))
def test_steps_without_progress(events, steps):
    assert [firing.step for firing in play(THREE_RULES, events)] == steps


def beats(*times):
    return [event("heartbeat", time=time) for time in times]


STARTED = event("tool_started", tool="build", call_id="c")
TIMED = {
    "idle with no further event": ("idle_time > 30s", {}, [call()], [31]),
    "heartbeats are not activity": ("idle_time > 30s", {}, [call(), *beats(20, 40)], [31]),
    "each gap fires": ("idle_time > 30s", {}, [call(), call(time=50), finished(time=90)], [31, 80]),
    "waiting is not idle": ("idle_time > 30s", {}, [call(), event("waiting")], []),
    "nor part of the duration": (
        "duration > 1m",
        {},
        [call(), event("waiting"), call(time=502)],
        [561],
    ),
    "a hanging call": ("time_in_tool > 10s", {}, [STARTED], [11]),
    "a call that returns": (
        "time_in_tool > 10s",
        {},
        [STARTED, call(tool="build", call_id="c")],
        [],
    ),
    "an end that overtook its start": (
        "time_in_tool > 10s",
        {},
        [call(call_id="c", time=5), STARTED],
        [],
    ),
    "another tool's call": ("time_in_tool > 10s", {"match": "{tool: deploy}"}, [STARTED], []),
    "a clock in arithmetic": ("idle_time / 2 > 5s", {}, [call()], [12]),
    "for": ("errors > 0", {"for_": "20s"}, [call(error="x")], [21]),
    "for, interrupted": ("error_streak > 0", {"for_": "20s"}, [call(error="x"), call()], []),
    "keep_firing_for": (
        "error_streak > 0",
        {"keep_firing_for": "10s"},
        [call(error="x"), call(), call(error="x"), call(), call(error="x", time=30)],
        [1, 30],
    ),
}


@pytest.mark.parametrize(
    ("condition", "options", "events", "times"), TIMED.values(), ids=list(TIMED)
)
def test_rules_in_time(condition, options, events, times):
    assert [round(f.at) for f in play(one_rule(condition, **options), events, until=1000)] == times


def test_a_timed_rule_reaches_the_agent_with_no_further_event(start):
    watch = start(
        one_rule("time_overdue > 0s", action="kill_agent") + "tools: {build: {hung_after: 2m}}"
    )
    watch.send(STARTED)
    watch.advance(119)
    assert watch.incidents() == []
    watch.advance(2)
    assert [incident["subject"] for incident in watch.incidents()] == ["build"]
    assert [d["action"] for d in watch.send(event("heartbeat"))["directives"]] == ["kill_agent"]


def test_an_action_repeats_only_so_often():
    fired = play(
        one_rule("error_streak > 0", action="nudge", max_actions_per_run=2),
        [call(error="x"), call()] * 4,
    )
    assert [len(firing.actions) for firing in fired] == [1, 1, 0, 0]


def test_a_shadow_rule_records_and_nothing_else(start):
    watch = start(one_rule("steps > 0", action="kill_agent", mode="shadow"))
    assert watch.send(call())["directives"] == []
    watch.send(finished())
    assert watch.run()["fired"] == [{"rule": "rule", "step": 1, "shadow": True}]
    assert (watch.incidents(), watch.summary()["recovery_rate"]) == ([], None)
    assert [firing["run_id"] for firing in watch.every("/v1/firings", rule="rule")] == ["r"]


def test_polling_is_exempt_by_its_arguments_until_its_budget_is_spent():
    config = THREE_RULES + "polling: [{tool: 'ba*', args: 'gh run * 7', budget: 60s}]"
    assert [
        f.step for f in play(config, loop(times=70, tool="bash", args={"c": "gh run view 7"}))
    ] == [68]
    assert [f.step for f in play(config, loop(times=70, tool="bash", args={"c": "ls"}))] == [7]


def test_an_errors_text_stays_out_of_the_cause():
    (firing,) = play(one_rule('reason != ""'), [finished(status="failed", reason="bad key sk-123")])
    assert "sk-123" not in firing.cause + str(firing.values)


def test_state_stays_bounded_however_long_the_run():
    judge, run, sizes = judge_of("{}"), Run(), []
    for n in range(4000):
        name = {
            "tool": f"t{n:04}",
            "call_id": f"{n:04}",
            "agent": f"a{n // 100:02}",
            "labels": {f"l{n:04}": 1},
        }
        for item in (
            call(args=[n], **name),
            event("tool_started", **name),
            score(1, name=f"s{n:04}"),
        ):
            judge.observe(run, admitted(item, n))
        sizes.append(len(msgspec.msgpack.encode(run)))
    assert max(sizes[3600:]) < 1.01 * max(sizes[:3600])


@pytest.mark.parametrize("seed", range(10))
def test_the_shortlist_skips_no_rule_that_is_true(seed):
    rng = random.Random(seed)
    signals = ["steps", "errors", "error_streak", "tokens / 900", 'calls("search")', "model_calls"]
    signals += ["num_steps_without_progress", "self_consistency_score * 5", "loop_score"]

    def condition():
        operators = rng.choices([">", ">=", "<", "<=", "==", "!="], k=2)
        parts = [f"{rng.choice(signals)} {operator} {rng.randrange(4)}" for operator in operators]
        return rng.choice([parts[0], f"not {parts[0]}", " and ".join(parts), " or ".join(parts)])

    judge = judge_of(
        "incidents:\n"
        + "".join(f"  r{n}: {{condition: '{condition()}', severity: info}}\n" for n in range(40))
    )
    tests = {
        name: rule.condition.compile(run_reader) for name, rule in judge.rulebook.incidents.items()
    }
    run, on = Run(), set()
    for item in mixed_stream(seed, 0, runs=1):
        fired = {firing.name for firing in judge.observe(run, admitted(item, 0))}
        values = {name: test(run, run.seen_at) for name, test in tests.items()}
        assert fired == {name for name, value in values.items() if value} - on
        on = {name for name in on | fired if values[name] is not False}


READING = {"x": True, ".": False, "?": None}
ALERTS = {
    "a blip pages nobody": ("xx.", "pending pending ok"),
    "a gap restarts the hold": ("xx?xxx", "pending pending ok pending pending firing"),
    "no data resolves nothing": ("xxx???", "pending pending firing firing firing firing"),
    "it has to stay clear": ("xxx.x...", "pending pending firing firing firing firing firing ok"),
}


@pytest.mark.parametrize(("readings", "expected"), ALERTS.values(), ids=list(ALERTS))
def test_the_life_of_an_alert(readings, expected):
    alert, phases = alerts.QUIET, []
    for now, mark in enumerate(readings):
        alert = alerts.step(alert, READING[mark], hold=2, keep=2, now=now)
        phases.append(alert.phase)
    assert phases == expected.split()
