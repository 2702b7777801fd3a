import pytest

from tests.support.events import call, event, finished, loop, one_rule, timed_calls


def spans(server, *fields, **params):
    found = server.get("/v1/waterfall", run_id="r", **params)["spans"]
    return [tuple(span[field] for field in fields) for span in found]


@pytest.mark.storage
def test_calls_are_placed_by_their_end_and_duration(watch):
    at = watch.now - 60
    watch.send(
        [
            event("run_started", time=at),
            event("model_call", time=at + 2, duration_ms=1500),
            finished("helper", parent_run_id="r", time=at + 3),
            call(time=at + 5, duration_ms=1000),
            event("tool_started", tool="pay", time=at + 6),
        ]
    )
    assert spans(watch, "kind", "start_ms", "duration_ms", "status") == [
        ("start", 0, None, None),
        ("model", 500, 1500, None),
        ("child", 3000, 0, "completed"),
        ("tool", 4000, 1000, None),
        ("tool", 6000, 54_000, "running"),
    ]


def test_only_a_step_with_the_same_known_content_and_agent_repeats(watch):
    blind = event("tool_call", tool="lookup")
    watch.send([call(), call(result="other"), blind, blind, call(agent="helper"), call()])
    assert spans(watch, "repeats_step") == [(None,)] * 5 + [(1,)]


def test_a_sub_agent_is_one_bar_and_only_the_run_says_how_it_ended(watch):
    at, helper = watch.now - 60, {"agent": "helper"}
    watch.send(
        [
            event("run_started", time=at),
            event("run_started", time=at + 1, **helper),
            call(time=at + 2, **helper),
            finished(status="failed", scope="sub_agent", time=at + 3, **helper),
            event("run_started", time=at + 4),
            finished(scope="root", time=at + 5),
            finished(scope="trace", time=at + 6),
        ]
    )
    assert spans(watch, "kind", "duration_ms", "status") == [
        ("start", None, None),
        ("agent", 2000, "failed"),
        ("tool", None, None),
        ("end", None, "completed"),
    ]


def test_a_long_run_opens_at_its_end_while_it_is_live(watch):
    watch.send(timed_calls(5, 1))
    assert spans(watch, "step", limit=2) == [(4,), (5,)]
    watch.send([finished(time=watch.now + 1)])
    assert spans(watch, "step", limit=2) == [(1,), (2,)]


def test_late_feedback_does_not_stretch_the_time_line(watch):
    watch.send(
        [call(time=watch.now - 9000, duration_ms=500), event("feedback", user_verified=True)]
    )
    assert watch.get("/v1/waterfall", run_id="r")["length_ms"] == 500


def test_an_event_is_read_only_through_its_own_run(watch):
    watch.send([call(), call("other", result="private")])
    ((key,),) = spans(watch, "event_key")
    assert watch.get("/v1/waterfall/event", run_id="r", key=key)["result"] == "none"
    assert (
        watch.http.get("/v1/waterfall/event", params={"run_id": "other", "key": key}).status_code
        == 404
    )


@pytest.mark.storage
def test_a_run_signal_is_given_step_by_step(watch):
    watch.send(loop())
    points = watch.get("/v1/incidents/1/signal")["points"]
    assert [(p["x"], p["value"], p["breaches"]) for p in points] == [
        (step, step - 1, step == 7) for step in range(1, 8)
    ]


def test_a_signal_that_grows_with_the_clock_is_read_at_its_peak(start):
    server = start(one_rule("1m < idle_time"))
    server.send([call()])
    server.advance(90)
    signal = server.get("/v1/incidents/1/signal")
    assert (signal["comparison"], signal["threshold"], signal["points"][-1]["value"]) == (
        ">",
        60,
        90,
    )


def test_a_total_is_given_over_the_window_of_its_rule(start):
    server = start(one_rule("tool_call_count > 3"))
    server.send([call(args=n, time=server.now - 60 * n) for n in range(4)])
    server.tick()
    assert [p["value"] for p in server.get("/v1/incidents/1/signal")["points"][-4:]] == [1, 2, 3, 4]


def test_a_long_run_opens_at_the_step_asked_for(watch):
    watch.send(timed_calls(9, 1))
    opened = {step: spans(watch, "step", limit=2, step=step) for step in (0, 5, 99)}
    assert opened == {0: [(1,), (2,)], 5: [(4,), (5,)], 99: [(8,), (9,)]}


def test_the_breach_stays_in_the_signal_of_a_run_that_went_on(watch):
    watch.send([*loop(), *timed_calls(300, 1)])
    points = watch.get("/v1/incidents/1/signal")["points"]
    assert [point["x"] for point in points if point["breaches"]] == [7]
