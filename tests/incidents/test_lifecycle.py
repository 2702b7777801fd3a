import pytest

from tests.support.events import call, event, finished, loop, one_rule, score, timed_calls
from tests.support.on_call import act, breach, configuration, detail

QUIET_PERIOD = 15 * 60


def test_the_first_breach_sends_one_signed_webhook_with_the_incident(watch, receiver):
    watch.send(loop(times=6))
    watch.deliver()
    assert receiver.requests == []

    watch.send(call())
    watch.deliver()
    [incident] = watch.incidents()
    assert receiver.taken == [
        {"type": "incident.opened", "timestamp": "2030-01-01T12:00:00Z", "data": incident}
    ]
    assert (incident["rule"], incident["status"], incident["run_count"]) == (
        "stuck_loop",
        "open",
        1,
    )


def test_a_thousand_runs_are_one_incident_one_webhook_and_a_thousand_actions(watch, receiver):
    killed = set()
    for batch in range(4):
        events = [step for n in range(250) for step in loop(f"{batch}-{n}")]
        killed |= {directive["run_id"] for directive in watch.send(events)["directives"]}
        watch.advance(29)
    [incident] = watch.incidents()
    assert (incident["run_count"], len(killed), receiver.types) == (1000, 1000, ["opened"])


def test_a_channel_hears_from_its_threshold_up_and_of_whatever_is_escalated(wired, receiver):
    rules = """incidents:
  small: {condition: "steps > 0", severity: warning}
  large: {condition: "steps > 0", severity: major}
  escalated: {condition: "steps > 0", severity: info, action: escalate_to_human}
"""
    server = wired(
        receiver.as_entry("all", severity_threshold="warning"),
        receiver.as_entry("usual"),
        receiver.as_entry("worst", severity_threshold="critical"),
        rules=rules,
    )
    server.send(call())
    told = {
        incident["rule"]: sorted(d["channel"] for d in detail(server, incident)["deliveries"])
        for incident in server.incidents()
    }
    assert told == {
        "small": ["all"],
        "large": ["all", "usual"],
        "escalated": ["all", "usual", "worst"],
    }


def test_a_quiet_incident_resolves_and_each_firing_postpones_that(watch, receiver):
    watch.send([score(0.1, "first"), finished("first")])
    watch.advance(QUIET_PERIOD - 1)
    watch.send([score(0.1, "second"), finished("second")])
    watch.advance(QUIET_PERIOD - 1)
    assert receiver.types == ["opened"]
    watch.advance(1)
    assert receiver.types == ["opened", "resolved"]
    assert receiver.taken[-1]["data"]["resolution"] == "quiet"


def test_an_escalated_incident_waits_for_a_person_before_it_resolves(watch, receiver):
    incident = breach(watch)
    watch.advance(QUIET_PERIOD + 60)
    assert detail(watch, incident)["status"] == "open"
    act(watch, incident, "acknowledge")
    assert receiver.types == ["opened", "acknowledged", "resolved"]
    resolved = detail(watch, incident)
    assert resolved["seconds_to_acknowledge"] == QUIET_PERIOD + 60
    assert resolved["seconds_to_resolve"] == QUIET_PERIOD + 62


def test_acknowledging_and_resolving_are_safe_to_repeat(watch, receiver):
    incident = breach(watch)
    for verb in ("acknowledge", "acknowledge", "resolve", "resolve"):
        act(watch, incident, verb)
    assert receiver.types == ["opened", "acknowledged", "resolved"]
    assert watch.http.post(f"/v1/incidents/{incident['id']}/acknowledge").status_code == 409


def test_a_recurrence_after_a_resolve_is_a_new_incident_that_pages(watch, receiver):
    first = breach(watch, "first")
    act(watch, first, "resolve")
    second = breach(watch, "second")
    assert second["uid"] != first["uid"]
    assert receiver.types == ["opened", "resolved", "opened"]


def test_removing_the_rule_still_sends_the_resolve(watch, receiver):
    breach(watch)
    watch.reconfigure(configuration(receiver.as_entry(), rules=one_rule("steps > 99")))
    watch.tick()
    assert receiver.types == ["opened", "resolved"]


def test_a_restart_neither_pages_again_nor_counts_its_downtime_as_quiet(watch, receiver):
    watch.send([score(0.1), finished()])
    watch.deliver()
    watch.restart(after=2 * QUIET_PERIOD)
    watch.advance(60)
    assert receiver.types == ["opened"]


def test_a_value_that_swings_round_the_threshold_pages_once(start, receiver):
    rules = one_rule("tool_latency_p50 > 10s", window="20s", keep_firing_for="2m")
    server = start(rules + receiver.as_channel())
    for swing in range(8):
        server.send(timed_calls(25, 9000 if swing % 2 else 11000, f"run-{swing}"))
        server.advance(5)
        server.advance(25)
    assert receiver.types == ["opened"]


@pytest.mark.parametrize("how", ["reported", "reloaded", "by hand"])
def test_a_rise_in_severity_pages_again_though_it_was_acknowledged(start, receiver, how):
    server = start(one_rule("steps > 0") + receiver.as_channel())
    server.send(event("rule_fired", rule="budget") if how == "reported" else call())
    [incident] = server.incidents()
    act(server, incident, "acknowledge")

    if how == "reported":
        server.send(event("rule_fired", "next", rule="budget", severity="critical"))
    elif how == "reloaded":
        server.reconfigure(one_rule("steps > 0", severity="critical") + receiver.as_channel())
        server.send(call("next"))
    else:
        server.post(f"/v1/incidents/{incident['id']}/severity", {"severity": "critical"})
    server.advance(60)
    assert receiver.types == ["opened", "acknowledged", "escalated"]
    told = receiver.taken[-1]["data"]
    assert (told["id"], told["status"], told["page"]) == (incident["id"], "open", 2)
    assert told["page_reason"] == "Its severity rose from major to critical"


def test_the_worst_severity_that_a_batch_reports_counts(watch, receiver):
    severities = ("info", "critical", "warning")
    watch.send([event("rule_fired", name, rule="budget", severity=name) for name in severities])
    watch.advance(2)
    assert [(body["type"], body["data"]["severity"]) for body in receiver.taken] == [
        ("incident.opened", "critical")
    ]


def test_a_window_of_runs_leaves_out_those_of_other_environments(start):
    server = start(one_rule("task_completion_rate < 50%", window="20 runs"))
    server.send([finished(f"bad-{n}", "failed", environment="production") for n in range(20)])
    server.now += 1
    server.send([finished(f"fine-{n}", environment="staging") for n in range(20)])
    server.advance(5)
    assert [found["run_count"] for found in server.incidents()] == [20]


@pytest.mark.storage
def test_a_storm_of_causes_opens_and_closes_with_one_message_each_way(start, receiver):
    rules = one_rule("tool_latency_p99 > 10s", min_samples=1, action="retry_with_backoff")
    server = start(rules + receiver.as_channel())
    slow = [
        call(f"run-{n}", service=f"service-{n}", tool=tool, duration_ms=30_000)
        for n in range(15)
        for tool in "abc"
    ]
    server.send(slow)
    server.advance(5)
    joining = [step | {"run_id": f"next-{step['run_id']}"} for step in slow]
    assert len(server.send(joining)["directives"]) == 45
    assert [found["run_count"] for found in server.incidents()] == [2] * 45
    server.reconfigure(one_rule("steps > 99", name="other") + receiver.as_channel())
    server.tick()
    assert receiver.types == ["opened"] * 45 + ["resolved"] * 45


@pytest.mark.storage
def test_the_urgent_order_holds_across_pages(watch):
    for severity in ("critical", "critical", "critical", "info", "major", "info"):
        watch.post("/v1/incidents", {"title": "Odd", "service": "refund", "severity": severity})
    watch.post("/v1/incidents/2/acknowledge")
    watch.post("/v1/incidents/3/resolve")
    assert [found["id"] for found in watch.incidents(order="urgent", limit=2)] == [1, 5, 6, 4, 2, 3]


def test_a_rise_past_the_threshold_is_the_first_that_a_channel_hears(watch, receiver):
    incident = watch.post(
        "/v1/incidents", {"title": "Slow", "service": "refund", "severity": "info"}
    )
    act(watch, incident, "severity", {"severity": "major"})
    assert receiver.types == ["opened"]
    lower = watch.http.post(f"/v1/incidents/{incident['id']}/severity", json={"severity": "info"})
    assert lower.status_code == 409


@pytest.mark.storage
def test_a_manual_incident_from_its_opening_to_its_end(watch, receiver):
    watch.send(finished("bad", "failed"))
    wanted = {"title": "Refunds are paid twice", "service": "refund", "run_ids": ["bad"]}
    incident, twin = watch.post("/v1/incidents", wanted), watch.post("/v1/incidents", wanted)
    assert (incident["run_count"], incident["subject"]) == (1, None)
    act(watch, twin, "resolve")
    act(watch, incident, "assign", {"assignee": "bo"})
    act(watch, incident, "notes", {"text": "Only orders over $500"})
    watch.advance(QUIET_PERIOD + 30)
    assert [found["id"] for found in watch.incidents(assignee="bo", status="open")] == [
        incident["id"]
    ]

    resolved = act(watch, incident, "resolve")
    assert [(entry["kind"], entry["text"]) for entry in resolved["timeline"]] == [
        ("opened", "Opened: Refunds are paid twice"),
        ("assigned", "Assigned to bo"),
        ("note", "Only orders over $500"),
        ("resolved", "Resolved"),
    ]
    assert sorted(receiver.types) == ["opened", "opened", "resolved", "resolved"]


def test_bad_requests_say_what_is_wrong_and_change_nothing(watch):
    incident = breach(watch)
    path = f"/v1/incidents/{incident['id']}"
    for target, body, status, words in [
        ("/v1/incidents", {"title": " ", "service": "refund"}, 422, "title"),
        ("/v1/incidents", {"title": "x", "service": "a\0b"}, 422, "service"),
        ("/v1/incidents", {"title": "x", "service": "a", "severty": "info"}, 422, "severty"),
        ("/v1/incidents", {"title": "x", "service": "a", "run_ids": ["nope"]}, 404, "nope"),
        (f"{path}/notes", {"text": "x" * 4001}, 422, "4000"),
        (f"{path}/assign", {}, 422, "assignee"),
        (f"/v1/incidents/{2**70}/resolve", None, 404, "no incident"),
    ]:
        reply = watch.http.post(target, json=body)
        assert (reply.status_code, words in reply.json()["detail"]) == (status, True), reply.text
    assert watch.incidents() == [incident]
