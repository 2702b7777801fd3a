import random

import pytest

from keelwatch.metrics.stored_windows import LastRunsCache, StoredWindows
from keelwatch.metrics.windows import Group
from keelwatch.store.duties import Downtime
from tests.support.events import call, event, finished, one_rule, score, timed_calls
from tests.support.harness import START

pytestmark = pytest.mark.storage


def states(watch):
    return [(i["status"], i["resolution"]) for i in reversed(watch.incidents())]


def ended(pattern, name="run", **fields):
    """One run for each mark: x fails and . completes."""
    statuses = ("failed" if mark == "x" else "completed" for mark in pattern)
    return [finished(f"{name}-{n}", status, **fields) for n, status in enumerate(statuses)]


def test_a_slow_tool_opens_its_own_incident_once_there_are_enough_samples(watch, receiver):
    watch.send(timed_calls(19, 12_000) + timed_calls(30, 10_000, tool="borderline"))
    watch.advance(5)
    assert watch.incidents() == []

    watch.send([call(args="20th", duration_ms=50), call("bystander", tool="borderline")])
    watch.advance(2)
    (incident,) = watch.incidents()
    expected = {"rule": "tool_timeout", "subject": "lookup", "run_count": 1}
    assert incident.items() >= expected.items()
    assert incident["cause"] == "tool_latency_p99 is 12s over the last 5m"
    assert receiver.taken == [], "a warning is under the channel's threshold"

    directives = watch.send([event("heartbeat"), call("new"), event("heartbeat", "bystander")])[
        "directives"
    ]
    assert [(d["run_id"], d["action"], d["tool"]) for d in directives] == [
        ("r", "retry_with_backoff", "lookup"),
        ("new", "retry_with_backoff", "lookup"),
    ]


def test_it_resolves_on_recovery_and_withdraws_its_directives(watch):
    watch.send(timed_calls(20, 12_000))
    watch.advance(200)
    watch.send(timed_calls(20, 80))
    watch.advance(95)
    assert states(watch) == [("open", None)]
    watch.advance(60)
    assert states(watch) == [("resolved", "recovered")]
    assert watch.send(event("heartbeat"))["directives"] == []


def test_no_data_resolves_nothing_until_it_closes_as_no_data(watch):
    watch.send(timed_calls(20, 12_000))
    watch.advance(3500)
    assert states(watch) == [("open", None)]
    watch.advance(450)
    assert states(watch) == [("resolved", "no_data")]


def test_a_value_that_oscillates_pages_once(start, receiver):
    watch = start(one_rule("task_completion_rate < 50%") + receiver.as_channel())
    watch.send(ended("x" * 11 + "." * 10))
    for turn in range(10):
        watch.advance(10)
        watch.send(ended("xx" if turn % 2 else "..", f"turn-{turn}"))
    watch.advance(2)
    assert receiver.types == ["opened"]


def test_for_and_a_firing_both_survive_a_restart(start, receiver):
    watch = start(one_rule("run_error_rate > 50%", for_="1m") + receiver.as_channel())
    watch.send(ended("x" * 20))
    watch.advance(1)
    watch.restart(after=40)
    watch.advance(15)
    assert watch.incidents() == []
    watch.advance(6)
    watch.restart(after=10)
    watch.advance(60)
    assert (states(watch), receiver.types) == ([("open", None)], ["opened"])


def test_after_a_person_resolves_it_only_new_data_reopens_it(watch):
    watch.send(timed_calls(20, 12_000))
    watch.advance(10)
    watch.post(f"/v1/incidents/{watch.incidents()[0]['id']}/resolve")
    watch.advance(10)
    watch.send(timed_calls(20, 80))
    watch.advance(10)
    assert states(watch) == [("resolved", "manual")]
    watch.send(timed_calls(5, 13_000))
    watch.advance(2)
    assert states(watch) == [("resolved", "manual"), ("open", None)]


def test_a_silent_service_fires_but_not_for_our_own_downtime(start):
    watch = start(one_rule("silent_for > 2m"))
    watch.send(call())
    watch.restart(after=3600)
    watch.advance(110)
    assert watch.incidents() == []
    watch.advance(20)
    watch.restart(after=600)
    watch.advance(60)
    assert states(watch) == [("open", None)]
    watch.send(call())
    watch.advance(60)
    assert states(watch) == [("resolved", "recovered")]


MODEL_CALL = {"model": "m", "input_tokens": 100, "cache_read_tokens": 25, "cost_usd": 0.5}
HISTORY = [
    *ended("x.", "before", time=START - 400),
    *ended("....x", "yesterday", time=START - 86400 - 100),
    *[
        call("slow", error="down", duration_ms=900, time=START - 30),
        finished("slow", user_verified=True),
    ],
    *[call("now-0", duration_ms=100), score(0.2, "now-0", name="faithfulness")],
    *[event("model_call", "now-1", duration_ms=2000, error="500", **MODEL_CALL)],
    *[
        event("model_call", "now-1", duration_ms=1000, **MODEL_CALL),
        score(0.6, "now-1", name="faithfulness"),
    ],
    *ended(".xx", "now"),
]
SIGNALS = {
    "task_completion_rate": 0.5,
    "verified_completion_rate": 0.25,
    "recovery_rate": 0.5,
    "run_error_rate": 0.5,
    "run_count": 4,
    "failed_in_a_row": 2,
    "burn_rate(90%)": 5,
    'rate("no_tools")': 0.5,
    "run_latency_p99": 30,
    "tool_call_count": 2,
    "tool_error_rate": 0.5,
    "tool_latency_p50": 0.1,
    "model_error_rate": 0.5,
    "model_latency_p95": 2,
    "spend": 1,
    "cache_hit_rate": 0.25,
    'mean_score("faithfulness")': 0.4,
    "earlier(run_count)": 2,
    "earlier(task_completion_rate, 1d)": 0.8,
    "baseline(run_count, 2d)": 7,
}


def test_every_signal_has_the_value_that_its_name_promises(start):
    condition = " and ".join(f"{signal} > 0" for signal in SIGNALS)
    watch = start(one_rule(condition, min_samples=1) + "rates: {no_tools: steps == 0}")
    watch.send(HISTORY)
    watch.advance(2)
    assert watch.incidents()[0]["signals"] == pytest.approx(SIGNALS)


def test_a_window_of_runs_has_no_time_limit(start):
    watch = start(
        one_rule("earlier(task_completion_rate) - task_completion_rate >= 50%", window="4 runs")
    )
    watch.send([run | {"time": START - 86400 * (8 - n)} for n, run in enumerate(ended("....x..x"))])
    watch.advance(2)
    assert watch.incidents()[0]["signals"] == {
        "earlier(task_completion_rate)": 1,
        "task_completion_rate": 0.5,
    }


def test_match_picks_services_and_labels_even_when_told_late(start):
    match = "{service: 'ref*', environment: [default], labels: {tier: gold}}"
    watch = start(one_rule("tool_error_rate > 90%", match=match, min_samples=3))
    watch.send([*timed_calls(3, 5, "gold", error="down"), *timed_calls(9, 5, "plain")])
    watch.send(
        timed_calls(3, 5, "elsewhere", service="other", error="down", labels={"tier": "gold"})
    )
    watch.advance(2)
    assert watch.incidents() == []
    watch.send(event("heartbeat", "gold", labels={"tier": "gold"}))
    watch.advance(2)
    assert [(i["service"], i["run_count"]) for i in watch.incidents()] == [("refund", 1)]


def test_a_shadow_rule_pages_only_once_it_leaves_the_shadow(start, receiver):
    watch = start(one_rule("run_count > 2", mode="shadow") + receiver.as_channel())
    watch.send(ended("..."))
    watch.advance(5)
    assert watch.incidents() == []
    watch.reconfigure(one_rule("run_count > 2") + receiver.as_channel())
    watch.advance(2)
    watch.advance(2)
    assert receiver.types == ["opened"]


def test_the_latest_runs_kept_between_checks_are_those_of_the_store(start):
    watch, rng, kept = start(), random.Random(1), LastRunsCache()

    def latest(cache):
        with watch.server.database.read() as tx:
            source = StoredWindows(tx, 1, Downtime(), cache)
            group = Group("refund", "default")
            runs = source.last_runs("", group, 12)
            totals = [source.last_runs_total("", group, limit) for limit in (12, 5)]
        return runs, [{name: n for name, n in cell.counts.items() if n} for cell in totals]

    for number in range(40):
        watch.now += 3
        news = [finished(f"run-{number}", rng.choice(["completed", "failed"]))]
        earlier = f"run-{rng.randint(max(0, number - 15), number)}"
        news += rng.choice(
            [
                [],
                [event("heartbeat", f"unfinished-{number}")],
                [event("feedback", earlier, user_verified=rng.random() < 0.5)],
                [finished(f"late-{number}", time=watch.now - rng.uniform(1, 30))],
            ]
        )
        watch.send(news)
        assert latest(kept) == latest(LastRunsCache())
