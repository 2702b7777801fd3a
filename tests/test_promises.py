"""The promises of docs/architecture.md that span the whole write path."""

import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import httpx
import pytest

from tests.support.events import THREE_RULES, call, event, finished, loop
from tests.support.harness import START, Harness
from tests.support.streams import VARIED_RULES, cut, mixed_stream

pytestmark = pytest.mark.storage


def without(item, *keys):
    return {key: value for key, value in item.items() if key not in keys}


def outcome_of(watch):
    runs = {}
    for run in watch.every("/v1/runs"):
        directives = sorted((d["id"], d["status"]) for d in watch.run(run["run_id"])["directives"])
        runs[run["run_id"]] = (without(run, "url"), directives)
    incidents = [without(incident, "id", "uid", "url") for incident in watch.incidents()]
    return runs, sorted(incidents, key=json.dumps), watch.summary()


@pytest.mark.parametrize("seed", range(4))
def test_any_batching_gives_the_same_runs_and_incidents(start, seed):
    events = mixed_stream(seed, START - 900)
    whole, pieces = start(VARIED_RULES), start(VARIED_RULES)
    whole.send(events)
    for batch in cut(events, random.Random(seed)):
        pieces.send(batch)
    expected = outcome_of(whole)
    assert len({incident["rule"] for incident in expected[1]}) >= 4
    assert outcome_of(pieces) == expected


@pytest.mark.parametrize("seed", range(3))
def test_totals_and_outcomes_do_not_depend_on_the_order_of_arrival(start, seed):
    events, rng = mixed_stream(seed, START - 900), random.Random(seed)
    ordered, shuffled = start("incidents: {}"), start("incidents: {}")
    ordered.send(events)
    for batch in cut(rng.sample(events, len(events)), rng):
        shuffled.send(batch)
        if rng.random() < 0.3:
            shuffled.tick()

    def totals(watch):
        runs = [
            without(run, "url" if run["ended_at"] else "duration_ms", "url")
            for run in watch.every("/v1/runs")
        ]
        summaries = (watch.summary(service=service) for service in ("a", "b", "refund"))
        return runs, [without(s, "cost_per_completed_task_usd") for s in summaries]

    assert totals(shuffled) == totals(ordered)


def test_a_thousand_looping_runs_give_one_incident_one_webhook_and_their_directives(
    watch, receiver
):
    def loop_together(first):
        wave = [call(f"run-{number}") for number in range(first, first + 250)]
        return [watch.send(wave)["directives"] for _ in range(7)]

    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(loop_together, range(0, 1000, 250)))
    watch.advance(5)

    assert not any(directives for waves in replies for directives in waves[:6])
    directives = [directive for waves in replies for directive in waves[6]]
    assert len(directives) == len({d["id"] for d in directives}) == 1000
    assert {d["run_id"] for d in directives} == {f"run-{number}" for number in range(1000)}
    assert [(i["rule"], i["run_count"]) for i in watch.incidents()] == [("stuck_loop", 1000)]
    assert receiver.types == ["opened"]


def test_kill_9_under_load_loses_no_acknowledged_event_and_no_page(launch, receiver, tmp_path):
    config = THREE_RULES + receiver.as_channel()
    receiver.status = 500
    server = launch(config)
    acknowledged, numbers, enough = [], count(), threading.Event()

    def send_until_it_dies():
        for number in numbers:
            name = f"service-{number}"
            steps = [
                call(name, service=name, id=n, args="x" * 999) for n in range(number % 2 * 90 + 7)
            ]
            try:
                server.send(steps)
            except httpx.TransportError:
                return
            acknowledged.append((name, len(steps)))
            if len(acknowledged) >= 30:
                enough.set()

    with ThreadPoolExecutor(4) as pool:
        senders = [pool.submit(send_until_it_dies) for _ in range(4)]
        assert enough.wait(60)
        server.process.kill()
        for sender in senders:
            sender.result()

    receiver.status = 204
    with Harness(tmp_path, config, now=time.time() + 30) as server:
        runs = {run["run_id"]: run["steps"] for run in server.every("/v1/runs")}
        assert server.summary()["events"] == sum(runs.values())
    assert runs.items() >= set(acknowledged)
    assert set(runs.values()) == {7, 97}, "a batch is stored whole or not at all"
    assert {body["data"]["service"] for body in receiver.taken} == set(runs)
    assert len({request.headers["webhook-id"] for request in receiver.requests}) == len(runs)


def test_a_silent_run_is_lost_and_a_late_finish_corrects_the_counts(watch):
    watch.send([event("heartbeat", "beating"), call("quiet"), event("waiting", "asking")])

    def statuses():
        return [watch.run(name)["status"] for name in ("beating", "quiet", "asking")]

    watch.advance(295)
    assert statuses() == ["running", "running", "waiting"]
    watch.advance(10)
    assert statuses() == ["lost", "running", "waiting"]
    watch.advance(3300)
    assert statuses() == ["lost", "lost", "waiting"]
    assert watch.summary().items() >= {"ended": 2, "task_completion_rate": 0}.items()

    watch.send([finished("beating"), call("quiet")])
    assert statuses() == ["completed", "running", "waiting"]
    assert watch.summary().items() >= {"runs": 3, "ended": 1, "task_completion_rate": 1}.items()


def test_the_limit_on_silence_is_settable_per_service(start):
    watch = start("services: {batch: {lost_after: 20s}}")
    watch.send([call("short", service="batch"), call("usual")])
    watch.advance(25)
    assert (watch.run("short")["status"], watch.run("usual")["status"]) == ("lost", "running")


def test_an_unanswered_wait_is_cancelled_after_a_week(watch):
    watch.send(event("waiting", time=START - 7 * 86400 + 60))
    watch.advance(50)
    assert watch.run()["status"] == "waiting"
    watch.advance(20)
    assert (watch.run()["status"], watch.summary()["ended"]) == ("cancelled", 0)


def test_our_own_downtime_is_not_the_agents_silence(watch, receiver):
    watch.send([event("heartbeat"), *loop("stuck")])
    watch.advance(1)
    watch.restart(after=7200)
    watch.advance(290)
    assert (watch.run()["status"], receiver.types) == ("running", ["opened"])
    watch.advance(15)
    assert watch.run()["status"] == "lost"
