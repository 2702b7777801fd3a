import random

import pytest

from tests.support.events import event
from tests.support.loopback import HANG_UP
from tests.support.slack import refusal


@pytest.mark.parametrize("seed", [1, 2])
def test_every_trigger_and_resolve_arrives_in_order(wired, pagerduty, slack, receiver, seed):
    def sometimes(*replies):
        rng = random.Random(f"{seed}{replies}")
        return lambda: rng.choice(replies) if rng.random() < 0.25 else None

    server = wired(pagerduty.as_entry(), slack.as_bot(), receiver.as_entry())
    pagerduty.fault, pagerduty.late_fault = sometimes(429, 500, HANG_UP), sometimes(HANG_UP)
    slack.fault = sometimes((429, "", {"Retry-After": "3"}), 500, HANG_UP, refusal("fatal_error"))
    receiver.replies = random.Random(seed).choices([204, 204, 500, 429], k=12)

    for n in range(4):
        server.send(event("rule_fired", f"r{n}", rule="down", service=f"s{n}"))
        server.advance(1)
        server.post(f"/v1/incidents/{server.incidents(service=f's{n}')[0]['id']}/resolve")
        if n == 2:
            server.restart(after=3)
    for _ in range(200):
        if server.every("/v1/deliveries", status="pending"):
            server.advance(10)

    incidents = server.incidents(rule="down")
    for incident in incidents:
        there = [e["event_action"] for e in pagerduty.events if incident["uid"] in e["dedup_key"]]
        assert there == sorted(there, reverse=True)
        assert set(there) == {"trigger", "resolve"}
        hooks = [body["type"] for body in receiver.taken if body["data"]["uid"] == incident["uid"]]
        assert hooks == ["incident.opened", "incident.resolved"]
        [post] = [post for post in slack.posts if incident["title"] in post.words]
        assert [reply["text"] for reply in post.replies] == ["Resolved by admin"]
    assert len(incidents) == 4
