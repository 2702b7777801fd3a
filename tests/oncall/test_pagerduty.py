import json

import pytest

from keelwatch.oncall.from_pagerduty import is_signed
from tests.support.events import event
from tests.support.loopback import HANG_UP
from tests.support.on_call import act, breach, configuration, detail, in_turn
from tests.support.pagerduty import API_KEY, WEBHOOK_SECRET, post_webhook


@pytest.fixture
def server(wired, pagerduty, receiver):
    return wired(
        pagerduty.as_entry(webhook_secret=WEBHOOK_SECRET, api_key=API_KEY), receiver.as_entry()
    )


def outcomes(server):
    return [callback["outcome"] for callback in reversed(server.every("/v1/callbacks"))]


def test_an_incident_goes_in_order_under_one_key_and_a_recurrence_under_another(server, pagerduty):
    incident = breach(server)
    act(server, incident, "acknowledge")
    act(server, incident, "resolve")
    breach(server, "again")
    assert pagerduty.actions == ["trigger", "acknowledge", "resolve", "trigger"]
    assert [alert.status for alert in pagerduty.alerts] == ["resolved", "triggered"]
    keys = [event["dedup_key"] for event in pagerduty.events]
    assert keys[0] == keys[1] == keys[2] != keys[3]

    trigger = pagerduty.events[0]
    assert trigger["client_url"] == incident["url"]
    assert trigger["payload"]["custom_details"]["Keelwatch did"] == "kill_agent: 1 pending"
    assert trigger["links"][1]["href"] == server.run()["url"]


def test_severities_are_mapped_and_the_longest_names_fit(wired, pagerduty):
    server = wired(pagerduty.as_entry(severity_threshold="info", url=pagerduty.address))
    for severity in ("info", "warning", "major", "critical"):
        names = {"rule": severity.ljust(256, "é"), "service": "s" * 256, "environment": "e" * 256}
        server.send(event("rule_fired", severity, severity=severity, cause="why\n" * 999, **names))
        server.deliver()
    severities = [event["payload"]["severity"] for event in pagerduty.events]
    assert severities == ["info", "warning", "error", "critical"]


def test_many_incidents_at_once_stay_inside_the_rate_limit(wired, pagerduty):
    server = wired(pagerduty.as_entry())
    server.send([event("rule_fired", f"r{n}", rule="down", service=f"s{n}") for n in range(125)])
    server.deliver()
    for _ in range(8):
        server.advance(9)
    assert len(pagerduty.alerts) == 125


def test_a_400_is_final_and_other_failures_are_retried(server, pagerduty):
    pagerduty.fault = in_turn(429, 503, HANG_UP, None, 400)
    incident = breach(server)
    for _ in range(3):
        server.advance(5)
    act(server, incident, "acknowledge")
    server.advance(20)
    sent = server.every("/v1/deliveries", channel="pager")
    assert [(d["status"], d["attempts"]) for d in reversed(sent)] == [("sent", 4), ("failed", 1)]


def test_the_resolve_goes_to_the_routing_key_that_got_the_trigger(server, pagerduty):
    incident = breach(server)
    server.reconfigure(configuration(pagerduty.as_entry(routing_key="n" * 32)))
    act(server, incident, "resolve")
    assert [alert.status for alert in pagerduty.alerts] == ["resolved"]


def test_the_documented_signature():
    header = "v1=2e4104b395a9ee1edf17b81eda5301b6f086e412e1b617b954567595ce7d12ea"
    assert is_signed("example", header, b'{"a":1}')
    assert not is_signed("example", header, b'{"a":2}')
    assert not is_signed("example", "v1=é", b'{"a":1}')


@pytest.mark.storage
def test_changes_come_back_and_are_not_echoed(server, pagerduty, receiver):
    incident = breach(server)
    for status in ("acknowledged", "resolved"):
        pagerduty.tell(server, pagerduty.alerts[0], status)
        server.advance(2)
    found = detail(server, incident)
    assert found["acknowledged_by"] == found["resolved_by"] == "Ana (PagerDuty)"
    assert pagerduty.actions == ["trigger"]
    assert receiver.types == ["opened", "acknowledged", "resolved"]


def test_a_trigger_that_is_still_being_retried_cannot_outlive_a_resolve_there(server, pagerduty):
    pagerduty.late_fault = in_turn(HANG_UP)
    breach(server)
    pagerduty.tell(server, pagerduty.alerts[0], "resolved")
    server.advance(5)
    assert {alert.status for alert in pagerduty.alerts} == {"resolved"}


def test_forged_stale_replayed_and_unknown_events_change_nothing(server, pagerduty):
    incident = breach(server)
    [alert] = pagerduty.alerts
    data = {"id": alert.id, "incident_key": alert.dedup_key}
    forged = json.dumps({"event": {"id": "1", "event_type": "incident.resolved", "data": data}})
    assert post_webhook(server, forged.encode(), "a guess").status_code == 401
    assert server.http.post("/v1/callbacks/pagerduty", content=forged).status_code == 401
    assert post_webhook(server, b" " * 2**23).status_code == 413
    pagerduty.tell(server, alert, "resolved", occurred_at="2029-12-01T00:00:00Z")
    pagerduty.tell(server, alert, "annotated")
    for odd in (b"", b"[]", b"\xff", b'{"event": {"event_type": "pagey.ping", "data": {}}}'):
        assert post_webhook(server, odd).status_code == 202
    assert (detail(server, incident)["status"], outcomes(server)) == ("open", [])

    acknowledgement = pagerduty.tell(server, alert, "acknowledged")
    act(server, incident, "severity", {"severity": "critical"})
    assert post_webhook(server, acknowledgement).status_code == 202
    assert outcomes(server) == ["applied"]


def test_the_alert_that_a_new_page_replaced_no_longer_speaks_for_the_incident(server, pagerduty):
    incident = server.post("/v1/incidents", {"title": "Slow", "service": "refund"})
    act(server, incident, "severity", {"severity": "critical"})
    old, new = pagerduty.alerts
    assert (old.status, new.event["payload"]["severity"]) == ("resolved", "critical")
    pagerduty.tell(server, old, "acknowledged")
    pagerduty.tell(server, old, "resolved", by=None)
    assert detail(server, incident)["status"] == "open"
    act(server, incident, "resolve")
    assert new.status == "resolved"


def test_redelivering_an_old_trigger_neither_undoes_a_later_page_nor_leaves_an_alert_open(
    server, pagerduty
):
    incident = server.post("/v1/incidents", {"title": "Slow", "service": "refund"})
    act(server, incident, "severity", {"severity": "critical"})
    first = server.every("/v1/deliveries", channel="pager")[-1]
    server.post(f"/v1/deliveries/{first['id']}/redeliver")
    server.advance(2)
    assert [alert.status for alert in pagerduty.alerts] == ["resolved", "triggered"]

    pagerduty.tell(server, pagerduty.alerts[1], "resolved")
    server.post(f"/v1/deliveries/{first['id']}/redeliver")
    server.advance(2)
    assert {alert.status for alert in pagerduty.alerts} == {"resolved"}


def test_an_event_with_no_key_is_matched_through_its_alerts(server, pagerduty):
    incident = breach(server)
    pagerduty.rest_fault = in_turn(500)
    pagerduty.tell(server, pagerduty.alerts[0], "acknowledged", data={"incident_key": None})
    server.tick()
    server.restart(after=5)
    assert detail(server, incident)["status"] == "acknowledged"
    pagerduty.tell(server, pagerduty.alerts[0], "resolved", data={"incident_key": None, "id": "Q9"})
    server.advance(5)
    assert outcomes(server) == ["applied", "unmatched"]


def test_the_resolve_of_a_test_message_does_not_worry_the_doctor(server, pagerduty):
    server.post("/v1/channels/pager/test")
    pagerduty.tell(server, pagerduty.alerts[0], "resolved", by=None)
    assert outcomes(server) == ["ignored"]


def test_with_no_api_key_such_an_event_is_shown_as_unmatched(wired, pagerduty):
    server = wired(pagerduty.as_entry(webhook_secret=WEBHOOK_SECRET))
    breach(server)
    pagerduty.tell(server, pagerduty.alerts[0], "acknowledged", data={"incident_key": None})
    assert outcomes(server) == ["unmatched"]
    assert "1 event from PagerDuty" in str(server.get("/v1/doctor"))


@pytest.mark.storage
def test_polling_reaches_every_incident_when_there_are_too_many_for_a_round(
    wired, pagerduty, monkeypatch
):
    monkeypatch.setattr("keelwatch.oncall.from_pagerduty._MOST_POLLED", 1)
    server = wired(pagerduty.as_entry(api_key=API_KEY))
    older, _ = breach(server), breach(server, "next", service="search")
    pagerduty.alerts[0].status = "resolved"
    for _ in range(40):
        if detail(server, older)["status"] == "open":
            server.advance(30)
    assert detail(server, older)["status"] == "resolved"


def test_polling_brings_changes_back_through_a_firewall(wired, pagerduty):
    server = wired(pagerduty.as_entry(api_key=API_KEY))
    incident = breach(server)
    for status in ("acknowledged", "resolved"):
        pagerduty.alerts[0].status, pagerduty.alerts[0].changed_by = status, "Bo"
        server.advance(30)
        assert detail(server, incident)[f"{status}_by"] == "Bo (PagerDuty)"
    assert pagerduty.actions == ["trigger"]
