import pytest

from tests.support.events import event, finished
from tests.support.mixed_runs import mixed_runs


def test_the_parts_of_the_overview_add_up(watch):
    watch.now += 4321
    watch.send(mixed_runs(watch.now))
    watch.tick()
    watch.send([finished()])
    for since in ("15m", "6h", "24h", "7d", "30d"):
        overview = watch.get("/v1/overview", since=since)
        assert overview["summary"] == watch.summary(since=since)
        assert overview["trend"] == watch.get("/v1/trend", since=since)
        ended = overview["summary"]["ended"]
        assert sum(point["ended"] for point in overview["trend"]["points"]) == ended
        assert sum(service["ended"] for service in overview["services"]) == ended
        assert sum(sum(line["ended"]) for line in overview["lines"]) == ended


def test_cost_per_completed_task_counts_failures_and_leaves_out_unknown_prices(watch):
    for run_id, status, cost in [
        ("a", "completed", 1),
        ("b", "failed", 3),
        ("c", "completed", None),
    ]:
        watch.send([event("model_call", run_id, model="own", input_tokens=9, cost_usd=cost)])
        watch.send([finished(run_id, status)])
    summary = watch.summary()
    assert (summary["cost_per_completed_task_usd"], summary["priced"]) == (pytest.approx(4), 2)


def test_one_failure_alone_does_not_outrank_an_outage(watch):
    outcomes = {
        "healthy": ["completed"] * 30,
        "tiny": ["failed"],
        "down": ["failed", "completed"] * 15,
    }
    for service, statuses in outcomes.items():
        watch.send([finished(f"{service}{n}", s, agent=service) for n, s in enumerate(statuses)])
    assert [s["service"] for s in watch.get("/v1/services")["items"]] == ["down", "tiny", "healthy"]
