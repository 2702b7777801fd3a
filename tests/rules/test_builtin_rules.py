import random

import pytest

from tests.support.events import call, event, finished, loop, score
from tests.support.harness import START


@pytest.fixture
def watch(start, receiver):
    return start(receiver.as_channel())


def paged(receiver):
    return [body["data"]["rule"] for body in receiver.taken if body["type"] == "incident.opened"]


def answer(watch, reply, action, status):
    (directive,) = [d for d in reply["directives"] if d["action"] == action]
    watch.send(
        event("action_result", directive["run_id"], directive_id=directive["id"], status=status)
    )


def test_a_run_that_its_action_dealt_with_pages_nobody(watch, receiver):
    answer(watch, watch.send(loop("stuck")), "kill_agent", "applied")
    answer(watch, watch.send(score(0.1, "unsure")), "rollback_last_two_steps", "applied")
    watch.send([finished("stuck", "killed"), finished("unsure")])
    watch.advance(1000)
    assert receiver.taken == []
    assert {incident["resolution"] for incident in watch.incidents()} == {"quiet"}


@pytest.mark.parametrize(
    ("status", "then", "wait"),
    [
        ("failed", [], 0),
        (None, [], 31),
        ("applied", [finished(status="failed")], 1),
        ("applied", [score(0.9), score(0.1)], 0),
    ],
    ids=["it failed", "no answer", "the run failed anyway", "it fired again"],
)
def test_a_run_that_its_action_did_not_deal_with_pages(watch, receiver, status, then, wait):
    reply = watch.send(score(0.1))
    watch.advance(2)
    assert receiver.taken == []
    if status:
        answer(watch, reply, "rollback_last_two_steps", status)
    watch.send(then)
    watch.advance(wait)
    watch.deliver()
    assert paged(receiver) == ["hallucination_detected"]


def test_many_looping_runs_page_once(watch, receiver):
    for _ in range(7):
        watch.send([call(f"run-{n}") for n in range(50)])
        watch.advance(1)
    watch.advance(120)
    assert paged(receiver) == ["stuck_loop"]


@pytest.mark.parametrize(
    ("events", "rule"),
    [
        ([event("tool_denied", tool="nope", by="unknown_tool")], "invented_tool"),
        ([event("tool_denied", tool="pay", by="constraint")], "blocked_action"),
        ([event("model_call", model="m", cost_usd=51)], "cost_blowout"),
        ([event("tool_started", tool="build", time=START - 601)], "hung_tool"),
    ],
)
def test_each_kind_of_trouble_has_its_rule(watch, events, rule):
    watch.send(events)
    watch.advance(11)
    assert [incident["rule"] for incident in watch.incidents()] == [rule]


def test_an_outage_of_a_quiet_service_pages_within_five_runs(watch, receiver):
    gap, rng = 86400 / 30, random.Random(1)
    statuses = [*rng.choices(["completed", "failed"], [85, 15], k=90), "completed", *["failed"] * 4]
    times = (START - gap * n for n in range(len(statuses), 0, -1))
    watch.send(
        [finished(f"run-{at}", status, time=at) for status, at in zip(statuses, times, strict=True)]
    )
    watch.advance(5)
    assert receiver.taken == []
    watch.send(finished("fifth", "failed"))
    watch.advance(2)
    assert paged(receiver) == ["failed_runs_in_a_row"]


def test_a_busy_healthy_fleet_is_quiet_until_completion_drops(watch, receiver):
    rng, numbers = random.Random(2), iter(range(10**6))

    def work(runs, completion):
        statuses = rng.choices(["completed", "failed"], [completion, 100 - completion], k=runs)
        watch.send([finished(f"run-{next(numbers)}", status) for status in statuses])
        watch.advance(5)

    for _ in range(30):
        work(100, 89)
    work(5, 0)
    assert watch.incidents() == []
    work(200, 62)
    assert paged(receiver) == ["completion_drop"]


@pytest.mark.parametrize(
    ("polling", "is_left_alone"),
    [("polling: [{tool: bash, args: gh run view, budget: 3h}]", True), ("{}", False)],
)
def test_a_two_hour_coding_run_that_polls_its_build(start, polling, is_left_alone):
    watch = start(polling)
    steps = []
    for build in range(2):
        steps += [
            call(tool="edit", args={"file": f"{build}/{n}.py"}, result="saved") for n in range(5)
        ]
        steps += loop(
            times=115, tool="bash", args={"command": "gh run view 7"}, result="in_progress"
        )
    watch.send(
        [step | {"time": START - 7200 + 30 * n} for n, step in enumerate(steps)] + [finished()]
    )
    watch.advance(5)
    assert (watch.incidents() == []) is is_left_alone
