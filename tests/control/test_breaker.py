import pytest

from keelwatch.rules.actions import directive_id
from tests.support.events import call, event, finished, loop, score


def confirmation(run_id, rule="stuck_loop", action="kill_agent", status="applied"):
    return event(
        "action_result", run_id, directive_id=directive_id(run_id, rule, 1, action), status=status
    )


def killed(name, count):
    runs = [f"{name}-{n}" for n in range(count)]
    return [e for r in runs for e in (*loop(r), confirmation(r), finished(r, "killed"))]


def completed(name, count):
    return [finished(f"{name}-{n}") for n in range(count)]


def unconfirmed(name, count):
    return [e for n in range(count) for e in loop(f"{name}-{n}")]


@pytest.mark.storage
def test_a_rule_that_starts_killing_a_working_service_is_suspended_and_pages(watch, receiver):
    watch.send(completed("earlier", 10))
    watch.advance(400)
    watch.send(killed("a", 20) + completed("now", 40))
    watch.advance(2)
    assert sorted(body["data"]["rule"] for body in receiver.taken) == [
        "action_breaker",
        "stuck_loop",
    ]
    (hold,) = watch.every("/v1/holds")
    assert (hold["rule"], hold["service"]) == ("stuck_loop", "refund")
    assert "20 of 60 runs" in hold["reason"]
    assert watch.send(loop("spared"))["directives"] == []
    assert watch.send(loop("elsewhere", service="other"))["directives"]

    watch.post(f"/v1/holds/{hold['id']}/lift")
    watch.advance(2)
    assert watch.every("/v1/holds") == []
    assert watch.incidents(rule="action_breaker")[0]["status"] == "resolved"
    assert watch.send(loop("next"))["directives"]


@pytest.mark.parametrize(
    "events",
    [
        killed("a", 19) + completed("b", 10),
        killed("a", 20) + completed("b", 47),
        killed("a", 20) + completed("b", 10) + [call(f"live-{n}") for n in range(37)],
        unconfirmed("a", 50) + completed("b", 10),
    ],
    ids=["few kills", "small share", "many still running", "never confirmed"],
)
def test_it_holds_still(watch, events):
    watch.send(events)
    watch.advance(2)
    assert watch.every("/v1/holds") == []


def test_a_thousand_loops_with_nothing_else_running_are_one_incident(watch, receiver):
    for burst in "abcd":
        watch.send(killed(burst, 250))
        watch.advance(2)
    assert (len(watch.incidents()), receiver.types) == (1, ["opened"])
    assert [(row["runs"], row["applied"]) for row in watch.every("/v1/actions")] == [(1000, 1000)]


@pytest.mark.storage
def test_the_share_of_runs_that_completed_after_an_action(watch):
    rollback = ("hallucination_detected", "rollback_last_two_steps")
    endings = {"good": {}, "rejected": {"user_verified": False}, "bad": {"status": "failed"}}
    for run_id in (*endings, "live"):
        watch.send([score(0.1, run_id), confirmation(run_id, *rollback)])
    watch.send([finished(run_id, **how) for run_id, how in endings.items()])
    watch.send([score(0.1, "no"), confirmation("no", *rollback, "declined"), finished("no")])
    watch.send(loop("deaf"))
    repaired, stopped = watch.every("/v1/actions", service="refund", since="1h")
    figures = ("runs", "applied", "declined", "ended", "completed", "completion_rate")
    assert [repaired[name] for name in figures] == [5, 4, 1, 3, 1, 1 / 3]
    assert (stopped["pending"], stopped["completion_rate"]) == (1, None)


def test_resuming_one_environment_does_not_excuse_the_kills_in_another(watch):
    watch.send(completed("a", 10) + killed("b", 19))
    watch.advance(2)
    staging = {"kind": "suspension", "rule": "stuck_loop", "environment": "staging"}
    watch.post(f"/v1/holds/{watch.post('/v1/holds', staging)['id']}/lift")
    watch.advance(2)
    watch.send(killed("c", 1))
    watch.advance(2)
    assert [hold["environment"] for hold in watch.every("/v1/holds")] == ["default"]
