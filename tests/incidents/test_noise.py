"""Silences, inhibition, digests and outbreaks."""

import pytest

from tests.support.commands import at, keelwatch
from tests.support.events import call, event, finished, loop, score
from tests.support.on_call import act, breach, detail, healthy_runs, one_policy


def silence(server, **fields):
    made = server.post("/v1/silences", {"reason": "deploying", "duration": "1m"} | fields)
    server.tick()
    return made


@pytest.mark.storage
def test_a_silence_stops_the_page_but_not_the_action_and_then_it_ends(watch, receiver):
    made = silence(watch, service="ref*")
    assert (made["status"], made["author"], made["ends_at"]) == (
        "active",
        "admin",
        "2030-01-01T12:01:00Z",
    )
    assert [directive["action"] for directive in watch.send(loop())["directives"]] == ["kill_agent"]
    breach(watch, "elsewhere", service="search")
    watch.restart(after=59)
    assert [body["data"]["service"] for body in receiver.taken] == ["search"]
    assert watch.incidents(service="refund")[0]["silenced_by"] == made["id"]

    watch.advance(1)
    assert [body["data"]["service"] for body in receiver.taken] == ["search", "refund"]
    assert watch.every("/v1/silences", status="current") == []


def test_whoever_was_paged_gets_the_resolve_through_a_silence(watch, receiver):
    paged = breach(watch)
    silence(watch, rule="stuck_loop")
    unheard = breach(watch, "next", service="search")
    for incident in (paged, unheard):
        act(watch, incident, "acknowledge")
        act(watch, incident, "resolve")
    watch.advance(90)
    assert receiver.types == ["opened", "acknowledged", "resolved"]


def test_ending_a_silence_early_pages_what_it_held(watch, receiver):
    made = silence(watch, service="*", duration="7d")
    breach(watch)
    ended = watch.http.delete(f"/v1/silences/{made['id']}").json()
    watch.tick()
    assert (ended["status"], ended["ended_by"], receiver.types) == ("ended", "admin", ["opened"])


def test_a_scheduled_silence_holds_back_the_steps_that_fall_in_it(wired, receiver, other):
    policy = one_policy("steps: [notify: ops, {after: 1m, notify: boss}]")
    server = wired(receiver.as_entry(), other.as_entry("boss"), more=policy)
    assert (
        silence(server, service="refund", starts_at="2030-01-01T13:00:30+01:00")["status"]
        == "scheduled"
    )
    breach(server)
    server.advance(89)
    assert (receiver.types, other.types) == (["opened"], [])
    server.advance(1)
    assert other.types == ["opened"]


def test_silencing_an_incident_takes_its_names_literally(watch, receiver):
    silence(watch, incident_id=breach(watch, service="*")["id"])
    breach(watch, "next")
    assert [bool(incident["silenced_by"]) for incident in watch.incidents()] == [False, True]


@pytest.mark.storage
def test_a_silence_by_label_holds_only_while_every_affected_run_has_it(watch, receiver):
    made = silence(watch, labels={"tenant": "load-*"}, duration="1h")
    silence(watch, labels={"tenant": "demo"}, service="refund", duration="30m")
    incident = breach(watch, labels={"tenant": "load-1"})
    for tenant in ("load-2", "demo"):
        watch.send(loop(tenant, labels={"tenant": tenant}))
        watch.advance(5)
    assert (receiver.types, detail(watch, incident)["silenced_by"]) == ([], made["id"])

    watch.send(loop("customer"))
    watch.advance(1)
    assert receiver.types == ["opened"]
    said = [entry["text"] for entry in detail(watch, incident)["timeline"]]
    assert said[1:] == ["Silenced: deploying", "It affects a run outside the silence"]


@pytest.mark.storage
def test_a_new_silence_by_label_looks_at_the_runs_that_joined_before_it(wired, receiver):
    routes = "routes: [{match: {labels: {tier: paid}}, notify: ops}]"
    server = wired(receiver.as_entry(), more=routes)
    for service, tenants in {"alone": ["a", "a"], "mixed": ["a", "b"]}.items():
        for n, tenant in enumerate(tenants):
            server.send(loop(f"{service}-{n}", service=service, labels={"tenant": tenant}))
    server.advance(20)
    silence(server, labels={"tenant": "a"})
    assert [found["service"] for found in server.incidents() if found["silenced_by"]] == ["alone"]


def test_the_route_of_silenced_runs_waits_while_the_others_are_paged(wired, receiver, other):
    routes = "routes: [{match: {labels: {tier: paid}}, notify: boss}, notify: ops]"
    server = wired(receiver.as_entry(), other.as_entry("boss"), more=routes)
    made = silence(server, labels={"tier": "paid"})
    server.send([*loop("big", labels={"tier": "paid"}), *loop("small")])
    server.advance(5)
    assert (receiver.types, other.types) == (["opened"], [])
    server.http.delete(f"/v1/silences/{made['id']}")
    server.tick()
    assert (receiver.types, other.types) == (["opened"], ["opened"])


def test_the_command_takes_labels(watch):
    add = ["silences", "add", "--for", "1h", "--reason", "Load test", "--label"]
    assert "covers label:tenant=a=b until" in keelwatch(*add, "tenant=a=b", **at(watch)).output
    assert "NAME=VALUE" in keelwatch(*add, "tenant", **at(watch)).output
    assert "one value" in keelwatch(*add, "a=1", "--label", "a=2", **at(watch)).output
    assert [found["labels"] for found in watch.every("/v1/silences")] == [{"tenant": "a=b"}]


def test_a_scheduled_silence_shows_on_an_incident_when_it_starts(watch):
    made = silence(watch, service="refund", starts_at="2030-01-01T12:05:00Z")
    incident = breach(watch)
    act(watch, incident, "acknowledge")
    watch.advance(298)
    assert detail(watch, incident)["silenced_by"] == made["id"]


def test_a_silence_needs_a_reason_a_scope_and_an_end(watch):
    good = {"reason": "why", "service": "refund", "duration": "1h"}
    for change, words in [
        ({"reason": " "}, "reason"),
        ({"service": None}, "what to silence"),
        ({"duration": None}, "needs an end"),
        ({"duration": "soon"}, "not a length of time"),
        ({"duration": "0s"}, "in the future"),
        ({"duration": None, "ends_at": "2020-01-01T00:00:00Z"}, "in the future"),
        ({"duration": None, "ends_at": "2030-01-02T00:00:00"}, "timezone"),
        ({"duration": None, "ends_at": 1e300}, "ends_at"),
    ]:
        reply = watch.http.post("/v1/silences", json=good | change)
        assert (reply.status_code, words in reply.json()["detail"]) == (422, True), reply.text
    assert watch.every("/v1/silences") == []


def paged_rules(receiver):
    return [body["data"]["rule"] for body in receiver.taken if body["type"] == "incident.opened"]


def loop_in_step(server, runs):
    for _ in range(7):
        server.send([call(run_id) for run_id in runs])
        server.advance(3)


@pytest.mark.storage
def test_with_the_built_in_rules_a_storm_of_loops_pages_once(start, receiver):
    server = start(receiver.as_channel())
    loop_in_step(server, [f"run-{n}" for n in range(20)])
    server.advance(60)
    assert paged_rules(receiver) == ["stuck_loop"]
    [stuck], [confirmed] = (
        server.incidents(rule="stuck_loop"),
        server.incidents(rule="loop_confirmed"),
    )
    assert confirmed["inhibited_by"] == stuck["id"]

    act(server, stuck, "resolve")
    server.advance(60)
    assert paged_rules(receiver) == ["stuck_loop"]
    loop_in_step(server, [f"later-{n}" for n in range(20)])
    server.advance(60)
    assert paged_rules(receiver) == ["stuck_loop", "stuck_loop"]


def test_an_inhibited_rule_pages_after_its_wait_if_the_other_never_fires(start, receiver):
    server = start(receiver.as_channel())
    server.send([step for n in range(20) for step in loop(f"run-{n}", times=5)])
    server.advance(29)
    assert receiver.taken == []
    server.advance(1)
    assert paged_rules(receiver) == ["loop_confirmed"]


def inhibiting(outage="major", inhibitor="outage"):
    return f"""incidents:
  outage: {{condition: "tool_errors > 0", severity: {outage}, inhibited_by: odd}}
  odd: {{condition: "steps > 1", severity: major, action: nudge, inhibited_by: {inhibitor}}}
"""


@pytest.mark.parametrize(
    ("inhibitor", "spared"),
    [("outage", "gateway"), ("{rule: outage, service: gate*}", "gateway refund")],
)
def test_inhibition_stops_pages_in_its_scope_and_no_action(start, receiver, inhibitor, spared):
    server = start(inhibiting(inhibitor=inhibitor) + receiver.as_channel())
    server.send(call("first", error="down", service="gateway"))
    places = {"gateway": "gateway", "refund": "refund", "staging": "gateway"}
    for run_id, service in places.items():
        environment = "staging" if run_id == "staging" else "default"
        reply = server.send(loop(run_id, times=2, service=service, environment=environment))
        assert len(reply["directives"]) == 1
    server.advance(5)
    inhibited = [found["service"] for found in server.incidents() if found["inhibited_by"]]
    assert sorted(inhibited) == spared.split()
    assert paged_rules(receiver).count("odd") == len(places) - len(inhibited)


@pytest.mark.parametrize(("outage", "paged"), [("major", "outage"), ("info", "odd")])
def test_an_incident_that_nobody_heard_of_hides_no_other(start, receiver, outage, paged):
    server = start(inhibiting(outage) + receiver.as_channel())
    server.send(loop(times=2, error="down"))
    server.advance(5)
    assert paged_rules(receiver) == [paged]


def test_a_digest_sums_up_growth_for_a_channel_that_asks(wired, receiver, other):
    server = wired(receiver.as_entry(digest_every="58s"), other.as_entry("plain"))
    for n in range(4):
        server.send([step for m in range(10) for step in loop(f"{n}-{m}")])
        server.advance(29)
    server.advance(240)
    told = [(body["type"], body["data"]["run_count"]) for body in receiver.taken]
    assert told == [("incident.opened", 10), ("incident.updated", 20), ("incident.updated", 40)]
    assert other.types == ["opened"]


def traffic(server, name, runs, one_in):
    server.send([event("run_started", f"{name}-{n}") for n in range(runs)])
    server.send([score(0.1, f"{name}-{n}") for n in range(one_in - 1, runs, one_in)])
    server.send(healthy_runs(name, runs))
    server.advance(5)


@pytest.mark.storage
def test_an_acknowledged_trickle_that_becomes_an_outbreak_pages_again_once(
    wired, receiver, pagerduty
):
    server = wired(receiver.as_entry(), pagerduty.as_entry())
    traffic(server, "calm", 400, one_in=200)
    [incident] = server.incidents()
    act(server, incident, "acknowledge")
    traffic(server, "still", 400, one_in=200)
    traffic(server, "bump", 100, one_in=10)
    assert receiver.types == ["opened", "acknowledged"]

    for wave in range(3):
        traffic(server, f"wave-{wave}", 100, one_in=3)
    assert receiver.types == ["opened", "acknowledged", "escalated"]
    assert (
        receiver.taken[-1]["data"]["page_reason"]
        == "It has spread to 33 of the last 100 runs, from 1"
    )
    assert [alert.status for alert in pagerduty.alerts] == ["resolved", "triggered"]

    act(server, incident, "acknowledge")
    traffic(server, "after", 200, one_in=3)
    assert receiver.types[3:] == ["acknowledged"]


def test_a_trickle_that_nobody_acknowledged_cannot_hide_a_burst(watch, receiver):
    for n in range(2):
        watch.send([score(0.1, f"drip-{n}"), finished(f"drip-{n}"), *healthy_runs(f"ok-{n}", 100)])
        watch.advance(460)
    assert receiver.types == ["opened"]
    traffic(watch, "burst", 100, one_in=3)
    assert receiver.types == ["opened", "escalated"]
    assert detail(watch, watch.incidents()[0])["page"] == 2
