import random
from collections import Counter

import msgspec
import pytest
import yaml

from keelwatch.authoring import backtests
from keelwatch.authoring.replay import CompiledRules, Replay, as_past_runs
from keelwatch.ingest.batch import Inlet, Preparation, admit
from keelwatch.rules import yaml_file
from keelwatch.rules.rulebook import Rulebook
from keelwatch.runs.events import Event
from tests.support.events import call, event, finished, loop, one_rule, timed_calls
from tests.support.harness import START
from tests.support.streams import VARIED_RULES, cut, mixed_stream

MORE_RULES = """
  gone: {condition: status == "lost", severity: info}
  failing: {condition: run_error_rate > 25%, window: 4 runs, severity: major}
  slow: {condition: tool_latency_p50 > 500ms, window: 1m, min_samples: 4, severity: major}
  spending: {condition: spend > 2 * earlier(spend) + $1, window: 30s, severity: major}
services: {a: {lost_after: 22s}}
polling: [{tool: lookup, args: "1", budget: 20s}]
"""


def backtest(watch, **wanted):
    return watch.post("/v1/rules/backtest", wanted)


def by_rule(result, field):
    return {rule["rule"]: rule[field] for rule in result["rules"] if rule[field]}


def live_firings(watch):
    return Counter(firing["rule"] for firing in watch.every("/v1/firings"))


@pytest.mark.parametrize("seed", range(3))
def test_a_backtest_gives_the_firings_that_ingest_gave_in_any_order(start, seed):
    watch, rng = start(VARIED_RULES), random.Random(seed)
    events = mixed_stream(seed, START - 900)
    for batch in cut(sorted(events, key=lambda e: e["time"] + rng.uniform(0, 5 * seed)), rng):
        watch.send(batch)
    watch.advance(30)
    assert by_rule(backtest(watch), "firings") == live_firings(watch)


@pytest.mark.parametrize("seed", range(2))
def test_and_as_time_passes_with_window_rules_and_lost_runs(start, seed):
    watch = start(VARIED_RULES + MORE_RULES)
    waiting = mixed_stream(seed, START, runs=10)
    while waiting:
        watch.now += 2
        due = [item for item in waiting if item["time"] <= watch.now]
        waiting = waiting[len(due) :]
        watch.send(due)
        watch.tick()
    live = live_firings(watch)
    assert live.keys() >= {"gone", "slow", "spending", "idle"}
    assert by_rule(backtest(watch), "firings") == live


def spending_loop(run_id, status, at):
    turn = [event("model_call", run_id, model="m", input_tokens=100, cost_usd=0.25), call(run_id)]
    return [
        item | {"time": at + n} for n, item in enumerate([*turn * 10, finished(run_id, status)])
    ]


@pytest.mark.parametrize("most_inline", [300, 0], ids=["inline", "in a process"])
def test_it_counts_pages_wrong_kills_and_savings(watch, monkeypatch, most_inline):
    monkeypatch.setattr(backtests, "_MOST_EVENTS_INLINE", most_inline)
    history = spending_loop("a", "failed", START - 9000) + spending_loop(
        "b", "completed", START - 8900
    )
    history += spending_loop("c", "failed", START - 900) + timed_calls(
        20, 15_000, "slow", time=START - 5000, service="other"
    )
    watch.send(history, origin="imported")

    result = backtest(watch)
    assert by_rule(result, "firings") == {"stuck_loop": 3, "tool_timeout": 1}
    assert by_rule(result, "incidents") == {"stuck_loop": 2, "tool_timeout": 1}
    assert by_rule(result, "pages") == {"stuck_loop": 2}
    kills = {"runs_killed": 3, "completed_runs_killed": 1, "wrongly_killed": ["b"]}
    assert (
        result.items()
        >= (kills | {"steps_saved": 6, "tokens_saved": 600, "cost_saved_usd": 1.5}).items()
    )
    assert watch.incidents() == []


def test_other_rules_or_one_condition_can_be_tried(watch):
    watch.send([*loop("a", 4), *loop("b", 4, service="other"), *loop("old", 4, time=START - 7200)])
    assert backtest(watch, condition="steps > 3", service="refund", since="1h")["runs_killed"] == 1
    assert by_rule(backtest(watch, rules=yaml.safe_load(VARIED_RULES)), "runs")["stuck"] == 3
    assert "release_regression" not in [r["rule"] for r in backtest(watch, rules={})["rules"]]

    for wanted, words in (
        ({"condition": "duration > 3"}, "has no unit"),
        ({"condition": "release_regressed"}, "not replayed"),
        ({"window": "1h"}, "goes with a condition"),
    ):
        refused = watch.http.post("/v1/rules/backtest", json=wanted)
        assert (refused.status_code, words in refused.json()["detail"]) == (422, True)


def test_the_servers_variables_are_not_a_callers_to_read(watch):
    refused = watch.http.post(
        "/v1/rules/backtest", json={"rules": {"incidents": {"a": {"severity": "${PATH}"}}}}
    )
    assert "cannot be '${path}'" in refused.json()["detail"]


@pytest.mark.parametrize("seed", range(5))
def test_passing_over_sparse_tool_calls_changes_no_firing(seed):
    rng, at, events = random.Random(seed), START, []
    for number in range(1500):
        at += rng.expovariate(1 / 4 if number // 30 % 4 == 0 else 1 / 60)
        fields = {"time": at, "tool": rng.choice("ab"), "release": rng.choice("12")}
        events.append(call(f"run-{number}", duration_ms=rng.choice([10, 2000]), **fields))
    admitted = admit(msgspec.convert(events, list[Event]), Preparation(Inlet(0), at)).events
    config = one_rule("tool_latency_p50 > 1s", window="2m", min_samples=8)
    rulebook = yaml_file.load(config, Rulebook, name="rules")

    def firings(fewest_calls):
        rules = CompiledRules(rulebook)
        rules.windows.fewest_calls = fewest_calls
        replay = Replay(rules, START, at)
        assert list(replay.play(as_past_runs(entry.event() for entry in admitted))) == []
        return [(firing.at, firing.subject, firing.cause) for firing in replay.windows.firings]

    assert firings(8) == firings(0) != []
