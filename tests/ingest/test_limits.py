import asyncio
from types import SimpleNamespace

from keelwatch.ingest.batch import Batch, Inlet
from keelwatch.ingest.committer import Committer
from tests.support.events import call, loop


def test_a_project_over_its_rate_waits_and_another_does_not(start):
    watch = start("limits: {events_per_second: 10}")
    assert watch.send(loop(times=150))["accepted"] == 150
    refused = watch.http.post("/v1/events", json=call())
    assert (refused.status_code, "events_per_second" in refused.json()["detail"]) == (503, True)
    assert watch.new_project("other").send(call())["accepted"] == 1
    watch.advance(6)
    assert watch.send(call())["accepted"] == 1


def test_one_name_too_many_is_rejected_and_known_names_go_on(start):
    watch = start("limits: {services: 2, tools: 2, labels: 1}")
    watch.send([call("a", service="a", labels={"tier": 1}), call("b", service="b", tool="search")])
    reply = watch.send(
        [
            call(agent="c"),
            call("a", service="a"),
            call("a", service="a", tool="third"),
            call("a", service="a", labels={"new": 1}),
        ]
    )
    assert [(r["index"], r["field"]) for r in reply["rejected"]] == [
        (0, "service"),
        (2, "tool"),
        (3, "labels"),
    ]
    assert (reply["accepted"], "limits.services" in reply["rejected"][0]["reason"]) == (1, True)

    watch.now += 86400
    assert watch.send(call(service="c"))["accepted"] == 1


def test_projects_take_turns_at_the_store():
    commits = []

    def record(batches):
        commits.append([batch.inlet.project_id for batch in batches])
        return batches

    async def flood():
        committer = Committer(SimpleNamespace(record=record))
        await asyncio.gather(
            *(committer.commit(Batch(Inlet(p), [], [], 500)) for p in [1] * 5 + [2])
        )
        await committer.close()

    asyncio.run(flood())
    assert commits == [[1, 2], [1, 1], [1, 1]]
