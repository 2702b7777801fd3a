import pytest

from keelwatch.releases import catalog, discovery
from tests.support.commands import at, keelwatch
from tests.support.events import event, finished
from tests.support.releases import Traffic, policy


def mark(traffic, *words):
    result = keelwatch("releases", "mark", "-s", "refund", *words, **at(traffic.server))
    assert result.exit_code == 0, result.output


@pytest.mark.storage
def test_a_comparison_shows_what_changed(traffic):
    mark(traffic, "v1", "--prompt", "p7", "--skill", "refunds=1", "--commit", "abc")
    traffic.send(50, {"v1": 0.9}, model="small")
    mark(traffic, "v2", "--prompt", "p8", "--skill", "refunds=1")
    mark(traffic, "v2", "--commit", "def")
    assert traffic.compare()["verdict"] == "undecided"
    traffic.send(50, {"v2": 0.9}, model="large")
    traffic.settle()
    assert [change["text"] for change in traffic.compare()["changes"]] == [
        "model: small → large",
        "prompt: p7 → p8",
        "commit: abc → def",
    ]
    assert [r["name"] for r in traffic.server.every("/v1/releases", limit=1)] == ["v2", "v1"]


def test_the_baseline_passes_over_a_release_that_regressed(traffic):
    traffic.regress()
    traffic.send(100, {"v2": 0.4})
    traffic.send(40, {"v3": 0.4})
    traffic.settle()
    assert [traffic.releases()["v3"][key] for key in ("baseline", "verdict")] == ["v1", "regressed"]


def test_the_baseline_is_what_had_the_traffic(traffic):
    traffic.send(50, {"v1": 0.9})
    traffic.send(200, {"v1": 0.9, "v2": 0.9}, shares=[9, 1])
    traffic.send(20, {"v3": 0.9})
    assert traffic.compare("v3")["baseline"] == "v1"
    mark(traffic, "v3", "--baseline", "v2")
    assert traffic.compare("v3")["baseline"] == "v2"
    traffic.server.reconfigure(policy(baseline="gone"))
    assert "pinned to gone, which has not been seen" in traffic.compare("v2")["summary"]


def test_after_a_cutover_it_is_the_new_release_that_has_the_traffic(traffic):
    for runs, name in ((200, "v1"), (25, "hotfix"), (12, "v2")):
        traffic.send(runs, {name: 0.9})
    assert traffic.compare("v2")["baseline"] == "hotfix"


def test_of_two_that_start_together_the_higher_version_is_the_candidate(traffic):
    traffic.send(1, {"v10": 1})
    traffic.send(200, {"v9": 0.9, "v10": 0.5})
    traffic.settle()
    assert [incident["subject"] for incident in traffic.server.incidents()] == ["v10"]


@pytest.mark.parametrize(
    ("version", "old", "new"), [("v1", "v1", "v1+large"), (None, "unversioned", "large")]
)
@pytest.mark.parametrize("noticed_after", [0, 5 * 3600])
def test_a_swap_of_the_model_is_a_release(traffic, version, old, new, noticed_after):
    events = traffic.events(200, {version: 0.9}, model="small", pace=1)
    events += traffic.events(120, {version: 0.4}, model="large", pace=1)
    traffic.server.now += noticed_after
    traffic.server.send(events)
    traffic.settle()
    comparison = traffic.compare(new)
    assert (comparison["baseline"], comparison["verdict"]) == (old, "regressed")
    assert comparison["changes"][0]["text"] == "model: small → large"
    # The swap is placed to within one bucket of the rollups.
    assert 120 - (60 if noticed_after else 5) <= comparison["candidate_runs"] <= 120


def test_a_helper_model_or_a_fallback_is_no_release(traffic):
    def helper(fields):
        return [event("model_call", model="router", input_tokens=10, **fields)] * 3

    def with_main(model):
        return lambda f: [*helper(f), event("model_call", model=model, input_tokens=900, **f)]

    for runs, more in ((30, with_main("main")), (30, helper), (5, with_main("spare"))):
        traffic.send(runs, {"v1": 0.9}, more=more, pace=1)
        traffic.send(10, {"v1": 0.9}, more=with_main("main"), pace=1)
        traffic.server.tick()
    assert {name: r["components"] for name, r in traffic.releases().items()} == {
        "v1": {"model": "main"}
    }
    traffic.send(30, {"v1": 0.9}, more=with_main("next"), pace=1)
    traffic.server.tick()
    assert list(traffic.releases()) == ["v1+next", "v1"]


def test_a_mark_divides_runs_that_carry_no_version(traffic):
    traffic.send(200, {None: 0.9})
    traffic.server.now += 1
    mark(traffic, "tuesday")
    traffic.send(40, {None: 0.4})
    comparison = traffic.compare("tuesday")
    assert (comparison["verdict"], comparison["candidate_runs"]) == ("regressed", 40)


def test_a_marked_release_may_be_the_first_to_carry_its_version(traffic):
    traffic.send(200, {None: 0.9})
    traffic.server.now += 1
    mark(traffic, "v2")
    traffic.send(30, {None: 0.9})
    traffic.send(40, {"v2": 0.4})
    comparison = traffic.compare()
    assert (comparison["baseline_runs"], comparison["candidate_runs"]) == (230, 40)


def test_runs_that_learn_their_version_late_leave_no_release_behind(traffic):
    traffic.server.send([event("run_started", "r")])
    traffic.server.tick()
    traffic.server.send([finished("r", release="v1")])
    traffic.settle()
    assert list(traffic.releases()) == ["v1"]


def test_what_is_marked_before_the_first_run_reaches_its_environment(traffic):
    mark(traffic, "v1", "--image", "agents:1")
    Traffic(traffic.server, environment="production").send(5, {"v1": 1})
    [release] = traffic.server.every("/v1/releases", service="refund", environment="production")
    assert release["components"] == {"image": "agents:1"}


def test_who_may_mark_and_pin(traffic):
    traffic.send(5, {"v1": 1})
    body = {"service": "refund", "release": "v2"}
    for role, may_mark, may_pin in (
        ("viewer", 403, 403),
        ("agent", 200, 403),
        ("operator", 200, 200),
    ):
        http = traffic.server.using(traffic.server.token(role)).http
        assert http.post("/v1/releases", json=body).status_code == may_mark
        assert http.post("/v1/releases", json=body | {"baseline": "v1"}).status_code == may_pin


def test_a_version_for_every_run_does_not_crowd_out_real_releases(traffic):
    traffic.server.send([finished(f"odd-{n}", release=f"build-{n}") for n in range(500)])
    traffic.send(200, {"v1": 0.9})
    traffic.send(40, {"v2": 0.4})
    assert traffic.compare()["verdict"] == "regressed"
    assert len(traffic.releases()) == 30


def many_releases(traffic, count):
    traffic.server.send([e for n in range(count) for e in traffic.events(12, {f"v{n}": 1})])


def test_a_backlog_of_releases_is_worked_off(traffic):
    many_releases(traffic, 35)
    traffic.settle()
    assert len(traffic.releases()) == 35


def test_a_release_that_is_asked_for_does_not_wait_behind_a_backlog(traffic, monkeypatch):
    monkeypatch.setattr(discovery, "_MOST_AT_ONCE", 2)
    many_releases(traffic, 6)
    traffic.send(1, {"small": 1})
    assert traffic.compare("small", baseline="v5")["candidate_runs"] == 1


def test_an_old_release_keeps_its_default_baseline(traffic, monkeypatch):
    monkeypatch.setattr(catalog, "_LATEST", catalog._LATEST.limit(5))
    for number in range(8):
        traffic.send(60, {f"v{number}": 1})
    assert [traffic.compare(name)["baseline"] for name in ("v0", "v1", "v2")] == [None, "v0", "v1"]


@pytest.mark.storage
def test_production_is_meant_however_many_releases_staging_has_had_since(watch):
    watch.send([finished("first", release="v0", environment="production")])
    for number in range(1, 102):
        watch.now += 1
        watch.post(
            "/v1/releases", {"service": "refund", "release": f"v{number}", "environment": "staging"}
        )
    assert watch.get("/v1/releases/compare", service="refund")["environment"] == "production"
