import random
from collections import Counter
from math import ceil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from keelwatch.metrics import buckets
from keelwatch.metrics.histogram import bin_of, percentile
from tests.support.events import call, event, finished, loop
from tests.support.harness import START

pytestmark = pytest.mark.storage

RATES = ("task_completion_rate", "verified_completion_rate", "recovery_rate")


def rates(watch, **filters):
    return [watch.summary(**filters)[name] for name in RATES]


def test_each_rate_follows_its_definition(watch):
    assert rates(watch) == [None, None, None]
    watch.send(
        [
            finished("plain"),
            finished("verified", user_verified=True),
            *[call("recovered", error="down"), finished("recovered")],
            *[call("rejected", error="down"), finished("rejected", user_verified=False)],
            *[*loop("killed"), finished("killed", "killed")],
            finished("cancelled", "cancelled"),
            finished("child", "failed", parent_run_id="plain"),
            call("live", error="down"),
        ]
    )
    assert watch.summary().items() >= {"runs": 7, "ended": 5, "events": 17}.items()
    assert rates(watch) == [3 / 5, 1 / 5, 1 / 3]

    watch.advance(120)
    watch.send(event("feedback", "recovered", user_verified=False))
    assert rates(watch) == [2 / 5, 1 / 5, 0]


def test_filters_pick_service_environment_and_period(watch):
    watch.send(
        [
            finished("old", "failed", time=START - 7200),
            finished("ancient", "failed", time=START - 90 * 86400),
            finished("staging", "failed", environment="staging"),
            finished("other", "failed", service="other"),
            finished("wanted"),
        ]
    )
    for _ in ("from deltas", "from merged rollups"):
        ours = {"service": "refund", "environment": "default"}
        assert [watch.summary(**ours, since=s)["ended"] for s in ("1h", "3h", "91d")] == [1, 2, 3]
        assert watch.summary(since="2030-01-01T20:30:00+09:00")["ended"] == 3
        assert len(watch.every("/v1/runs", **ours, since="3h", limit=1)) == 2
        watch.tick()


def test_imported_runs_count_and_evaluations_do_not_and_neither_pages(watch):
    watch.send([*loop("old"), finished("old")], origin="imported")
    watch.send([*loop("trial"), finished("trial", "failed")], origin="evaluation")
    assert (rates(watch)[0], watch.incidents()) == (1, [])
    assert watch.run("old")["fired"] == [{"rule": "stuck_loop", "step": 7}]


def test_old_fine_buckets_go_and_their_counts_stay(watch):
    watch.send(finished("first"))
    watch.tick()
    watch.restart(after=10 * 86400)
    watch.send(finished("second"))
    watch.tick()
    assert [watch.summary(since=since)["ended"] for since in ("9d", "241h")] == [1, 2]


def test_own_rates_count_ended_runs(start):
    watch = start("""
rates:
  quick: steps <= 1
  gold_done: {condition: outcome == "completed", among: label("tier") == "gold"}
""")
    gold = {"labels": {"tier": "gold"}}
    watch.send(
        [finished("a", **gold), finished("b", "failed", **gold), *loop("c", 2), finished("c")]
    )
    assert watch.summary()["rates"] == {"quick": 2 / 3, "gold_done": 1 / 2}


@pytest.mark.parametrize("query", ["since=soon", "since=5", "limit=0", "cursor=x", "status=done"])
def test_a_bad_filter_is_named(watch, query):
    reply = watch.http.get(f"/v1/runs?{query}")
    assert (reply.status_code, query.split("=")[0] in reply.json()["detail"]) == (422, True)


@pytest.mark.parametrize("seed", range(20))
def test_percentiles_are_within_half_a_percent(seed):
    rng = random.Random(seed)
    values = sorted(rng.lognormvariate(rng.uniform(0, 9), 2) for _ in range(rng.randint(1, 2000)))
    bins = Counter(map(bin_of, values))
    for percent in (50, 90, 99):
        exact = values[ceil(len(values) * percent / 100) - 1]
        assert percentile(bins, percent) == pytest.approx(exact, rel=0.0051)


@given(st.integers(0, 10**6), st.integers(1, 10**6))
def test_buckets_cover_a_period_exactly_once(first, length):
    start, end = first * 5, (first + length) * 5
    spans = buckets.cover(start, end)
    assert [start] + [last for _, _, last in spans] == [begin for _, begin, _ in spans] + [end]
    assert all(begin % width == last % width == 0 for width, begin, last in spans)
    assert len(spans) <= 7
