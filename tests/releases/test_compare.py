import pytest

from tests.support.events import event, finished, score
from tests.support.releases import Traffic, policy


def figure(comparison, name):
    return next(one for one in comparison["figures"] if one["name"] == name)


def rate(share):
    """Feedback that approves of that share of runs."""

    def more(fields):
        approves = int(fields["run_id"].rpartition("-")[2]) % 10 < share * 10
        return [event("feedback", user_verified=approves, **fields)]

    return more


@pytest.mark.storage
def test_a_verdict_needs_no_tick_even_for_old_runs(traffic):
    now = traffic.server.now
    traffic.server.now -= 40 * 86400
    events = traffic.events(300, {"v1": 0.89}, model="small")
    events += traffic.events(50, {"v2": 0.62}, model="large")
    traffic.server.now = now
    traffic.server.send(events[::-1])

    comparison = traffic.compare(baseline="v1")
    assert comparison["verdict"] == "regressed"
    assert comparison["summary"] == (
        "v2 is worse than v1: task completion 62% over 50 runs, against 89% over 300. "
        "This rests on exit status only."
    )
    completion = figure(comparison, "task_completion_rate")
    assert completion["change"]["low"] < -0.27 < completion["change"]["high"] < 0
    assert completion["cells"][1] == "62.0% (48.2% to 74.1%)"
    assert figure(comparison, "cost_usd")["candidate"]["value"] == pytest.approx(0.01)


@pytest.mark.parametrize(("completion", "verdict"), [(0.9, "safe"), (0.6, "regressed")])
def test_runs_sent_in_one_batch_with_no_times(traffic, completion, verdict):
    runs = [("v1", n < 540) for n in range(600)] + [
        ("v2", n < 600 * completion) for n in range(600)
    ]
    traffic.server.send(
        [
            finished(f"r{n}", "completed" if is_good else "failed", release=release)
            for n, (release, is_good) in enumerate(runs)
        ]
    )
    assert (traffic.compare()["baseline"], traffic.compare()["verdict"]) == ("v1", verdict)


def test_the_estimate_of_the_wait_comes_true(traffic):
    traffic.send(1000, {"v1": 0.9})
    traffic.send(20, {"v2": 0.9}, pace=1)
    early = traffic.compare()
    assert early["verdict"] == "undecided"
    assert early["wait"]["seconds"] == pytest.approx(early["wait"]["runs"], rel=0.1)
    traffic.send(int(early["wait"]["runs"] * 0.6), {"v2": 0.9})
    assert traffic.compare()["verdict"] == "undecided"
    assert traffic.compare(margin="15%")["verdict"] == "safe"
    traffic.send(int(early["wait"]["runs"] * 0.6), {"v2": 0.9})
    assert traffic.compare()["verdict"] == "safe"


def test_an_outage_of_both_condemns_neither(traffic):
    traffic.send(300, {"v0": 0.9})
    traffic.send(100, {"v1": 0.9})
    traffic.send(400, {"v1": 0.3, "v2": 0.3})
    traffic.settle()
    assert traffic.compare()["side_by_side"]
    assert traffic.compare()["verdict"] != "regressed"
    assert traffic.server.incidents() == []


def test_only_live_top_level_runs_of_that_environment_count(traffic):
    traffic.send(400, {"v1": 0.95, "v2": 0.95})
    before = traffic.compare()
    server = traffic.server
    server.send(traffic.events(50, {"v2": 0}), origin="evaluation")
    server.send(traffic.events(50, {"v2": 0}), origin="imported")
    Traffic(server, parent_run_id="run-1").send(50, {"v2": 0})
    Traffic(server, environment="staging").send(50, {"v2": 0})
    server.send([finished(f"c{n}", "cancelled", release="v2") for n in range(50)])
    assert traffic.compare()["figures"] == before["figures"]
    assert traffic.compare(environment="staging")["baseline"] is None


def test_feedback_that_comes_later_changes_the_verdict(traffic):
    traffic.send(200, {"v1": 1.0}, more=rate(0.9))
    events = traffic.events(60, {"v2": 1.0}, more=rate(0.4))
    traffic.server.send([one for one in events if one["type"] != "feedback"])
    assert traffic.compare()["verdict"] == "undecided"
    traffic.server.send([one for one in events if one["type"] == "feedback"])
    assert traffic.compare()["verdict"] == "regressed"
    assert "verified completion" in traffic.compare()["basis"]


def test_a_release_is_not_cleared_before_its_feedback_is_due(traffic):
    def later(events):
        feedback = [e | {"time": e["time"] + 120} for e in events if e["type"] == "feedback"]
        traffic.server.send([e for e in events if e["type"] != "feedback"])
        return feedback

    feedback = later(traffic.events(600, {"v1": 1.0}, more=rate(0.9)))
    traffic.server.now += 120
    traffic.server.send(feedback)
    feedback = later(traffic.events(600, {"v2": 1.0}, more=rate(0.9)))
    assert traffic.compare()["verdict"] == "undecided"
    traffic.server.now += 121
    traffic.server.send(feedback)
    assert traffic.compare()["verdict"] == "safe"


@pytest.mark.parametrize(
    ("setting", "verdict"),
    [("quality", "regressed"), ("{name: quality, lower_is_better: true}", "safe")],
)
def test_a_chosen_score_is_judged(start, setting, verdict):
    traffic = Traffic(start(policy(services=f"{{refund: {{score: {setting}}}}}")))
    for release, top in (("v1", 10), ("v2", 6)):

        def more(fields, top=top):
            return [score(int(fields["run_id"][4:]) % top, name="quality", **fields)]

        traffic.send(300, {release: 1.0}, more=more)
    assert traffic.compare()["verdict"] == verdict


def test_a_sample_is_bounded_and_a_small_canary_keeps_its_runs(start):
    traffic = Traffic(start(policy(max_runs=100)))
    traffic.send(1500, {"v1": 0.9, "v2": 0.5}, shares=[95, 5])
    comparison = traffic.compare()
    assert comparison["baseline_runs"] < 260
    assert comparison["candidate_runs"] > 60
    assert comparison["verdict"] == "regressed"


BAD_REQUESTS = {
    "an unknown release": ({"candidate": "v9"}, 404, "has no release 'v9'. Its latest are: v2, v1"),
    "an unknown baseline": ({"baseline": "v9"}, 404, "has no release 'v9'"),
    "an unknown service": ({"service": "nobody"}, 404, "no release of 'nobody'"),
    "itself": ({"baseline": "v2"}, 422, "cannot be its own baseline"),
    "a margin in points": ({"margin": "5"}, 422, "Write it like 5% or 0.05"),
}


def test_bad_requests_are_explained(traffic):
    traffic.regress()
    for params, status, words in BAD_REQUESTS.values():
        wanted = {"service": "refund", "candidate": "v2"} | params
        reply = traffic.server.http.get("/v1/releases/compare", params=wanted)
        assert (reply.status_code, words in reply.json()["detail"]) == (status, True), reply.text


def test_another_project_sees_none_of_it(traffic):
    traffic.regress()
    rollback = traffic.roll_back().json()
    other = traffic.server.new_project("other")
    assert other.every("/v1/releases") == other.every("/v1/rollbacks") == []
    for path in ("/v1/releases/compare?service=refund", f"/v1/rollbacks/{rollback['id']}"):
        assert other.http.get(path).status_code == 404
