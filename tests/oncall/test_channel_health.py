"""Failing channels, redelivery, the heartbeat, test messages and the doctor."""

import pytest

from tests.support.events import THREE_RULES, call, one_rule
from tests.support.loopback import Loopback, channel_entry
from tests.support.on_call import act, breach, configuration, in_turn
from tests.support.pagerduty import API_KEY


class Inbox(Loopback):
    def __init__(self):
        super().__init__()
        self.calls = []
        self.status = 200

    def answer(self, call):
        self.calls.append(call)
        return self.status


@pytest.fixture
def inbox():
    with Inbox() as running:
        yield running


def statuses(server):
    return {channel["name"]: channel["status"] for channel in server.every("/v1/channels")}


@pytest.mark.storage
def test_a_failing_channel_is_reported_through_the_others_and_kept_on(wired, receiver, other):
    routes = "routes: [notify: ops]"
    server = wired(
        receiver.as_entry(), other.as_entry("spare", severity_threshold="critical"), more=routes
    )
    receiver.status = 500
    breach(server)
    server.advance(59)
    assert other.taken == []
    server.advance(60)
    [report] = other.taken
    assert report["data"]["title"] == "Pages are not reaching the channel ops"
    assert report["data"]["cause"] == "the receiver answered 500"
    assert statuses(server) == {"ops": "failing", "spare": "working"}

    receiver.status = 204
    server.advance(120)
    assert (receiver.types, other.types) == (["opened"], ["opened", "resolved"])


def test_a_refusal_is_reported_at_once_and_redelivery_keeps_the_order(wired, receiver, pagerduty):
    server = wired(pagerduty.as_entry(), receiver.as_entry())
    pagerduty.fault = in_turn(400)
    incident = breach(server)
    server.tick()
    assert [body["data"]["rule"] for body in receiver.taken] == ["stuck_loop", "channel_failing"]
    act(server, incident, "resolve")

    [lost] = server.every("/v1/deliveries", status="failed")
    for _ in range(2):
        queued = server.post(f"/v1/deliveries/{lost['id']}/redeliver")["items"]
        assert [delivery["type"] for delivery in queued] == ["incident.opened", "incident.resolved"]
        server.advance(5)
    assert [alert.status for alert in pagerduty.alerts] == ["resolved", "resolved"]
    assert server.incidents(status="unresolved") == []


def test_a_waiting_message_can_be_tried_now(watch, receiver):
    receiver.replies = [500]
    breach(watch)
    [waiting] = watch.every("/v1/deliveries", status="pending", service="refund", since="1h")
    watch.post(f"/v1/deliveries/{waiting['id']}/redeliver")
    watch.deliver()
    assert receiver.types == ["opened"]


def test_the_heartbeat_keeps_its_pace_and_stops_when_no_page_can_get_out(wired, receiver, inbox):
    server = wired(
        receiver.as_entry(), more=f"heartbeat: {{url: '{inbox.address}/ping', every: 58s}}"
    )
    server.restart(after=10)
    server.advance(48)
    assert [(c.method, c.path) for c in inbox.calls] == [("GET", "/ping")] * 2

    receiver.status = 500
    breach(server)
    server.advance(58)
    server.advance(120)
    assert len(inbox.calls) == 3
    assert "withheld, because every channel is failing" in str(server.get("/v1/doctor"))
    receiver.status = 204
    server.advance(300)
    assert len(inbox.calls) > 3


@pytest.mark.filterwarnings("ignore::DeprecationWarning:apprise")
def test_apprise_gets_the_facts_with_no_live_mention_and_is_retried(wired, inbox):
    server = wired(channel_entry("mail", type="apprise", url=inbox.address.replace("http", "json")))
    inbox.status = 500
    incident = breach(server, service="@everyone")
    inbox.status = 200
    server.advance(2)
    act(server, incident, "resolve")
    _, opened, resolved = (call.json for call in inbox.calls)
    assert (opened["type"], resolved["type"]) == ("failure", "success")
    assert opened["title"] == "[critical] stuck_loop: @\u200beveryone (default)"
    assert opened["message"].startswith(incident["url"])
    assert "Keelwatch did: kill_agent" in opened["message"]


def test_a_test_message_reaches_each_kind_and_leaves_nothing_open(
    wired, receiver, pagerduty, slack
):
    server = wired(receiver.as_entry(), pagerduty.as_entry(), slack.as_bot(), slack.as_webhook())
    assert set(statuses(server).values()) == {"untried"}
    assert all(server.post(f"/v1/channels/{name}/test")["ok"] for name in statuses(server))
    assert (receiver.types, pagerduty.actions) == (["channel.test"], ["trigger", "resolve"])
    assert ["Nothing is wrong" in post.words for post in slack.posts] == [True, True]

    receiver.status = 410
    assert "410" in server.post("/v1/channels/ops/test")["error"]
    server.tick()
    assert server.incidents() == []
    assert "Did you mean 'pager'" in server.http.post("/v1/channels/pagr/test").json()["detail"]


def complaints(server):
    findings = server.get("/v1/doctor")["findings"]
    return {
        f"{f['status']}: {f['message']}"
        for f in findings
        if f["status"] != "ok" and "disk" not in f["message"]
    }


def test_the_doctor_has_no_complaint_about_a_sound_setup(wired, pagerduty, slack, inbox):
    entries = pagerduty.as_entry(api_key=API_KEY), slack.as_bot()
    server = wired(
        *entries, more=f"heartbeat: {inbox.address}", public_url="https://ops.example.com"
    )
    server.token("agent")
    breach(server)
    assert (complaints(server), server.get("/v1/doctor")["ok"]) == (set(), True)
    assert len(slack.posts) == len(pagerduty.events) == 1


@pytest.mark.storage
def test_the_doctor_finds_what_is_wrong(wired, pagerduty, slack):
    routes = """
working_hours: {office: {time_zone: UTC, from: "9:00", to: "17:00"}}
escalations: {days: {steps: [{notify: chat, during: office}]}, spare: {steps: [notify: chat]}}
routes:
  - {match: {service: search}, notify: []}
  - {match: {service: refund}, escalation: days}
  - {match: {severity: warning}, notify: chat}
"""
    entries = pagerduty.as_entry(api_key="old"), slack.as_bot(token="old", signing_secret="x")
    rules = one_rule("steps > 99", severity="critical", inhibited_by="gone")
    server = wired(*entries, more=routes, rules=rules)
    server.send([call("a"), call("b", service="search")])
    server.post("/v1/tokens", {"name": "ci", "role": "viewer", "expires_in": "3d"})
    server.post("/v1/silences", {"reason": "noisy", "rule": "rule", "duration": "30d"})
    server.restart(after=86400)
    assert complaints(server) == {
        "warning: rule is inhibited by 'gone', which is not a rule here",
        "warning: no route uses the escalation spare",
        "warning: route 3 takes incidents below the severity_threshold of chat",
        "warning: no token has the role agent, so agents must be using an admin's",
        "warning: the token 'ci' expires in 2d",
        "warning: chat: nobody may kill, approve or roll back from Slack",
        "failed: chat: Slack answered invalid_auth: check the token",
        "failed: pager: PagerDuty's REST API answered 401; check api_key and api_url",
        f"warning: links in pages lead to {server.url}, which a phone cannot open",
        "failed: the critical rule rule reaches nobody for search in default",
        "warning: the critical rule rule pages only at some hours for refund in default",
        "warning: silence 1 by admin holds back pages for another 29d",
        "warning: the last event arrived 1d ago",
        "warning: nobody would notice if Keelwatch itself stopped",
    }
    server.reconfigure(configuration("  ops: {type: pigeon}\n", rules=THREE_RULES))
    assert any(found.startswith("failed: the file is not in force") for found in complaints(server))


def test_viewers_cannot_act_and_other_projects_see_nothing(watch):
    incident = breach(watch)
    silence = watch.post("/v1/silences", {"reason": "x", "rule": "y", "duration": "1h"})
    actions = [
        ("POST", f"/v1/incidents/{incident['id']}/notes", {"text": "x"}),
        ("POST", f"/v1/incidents/{incident['id']}/assign", {"assignee": "x"}),
        ("POST", f"/v1/incidents/{incident['id']}/severity", {"severity": "critical"}),
        ("POST", "/v1/silences", {"reason": "x", "incident_id": incident["id"], "duration": "1h"}),
        ("DELETE", f"/v1/silences/{silence['id']}", None),
        ("POST", f"/v1/deliveries/{watch.every('/v1/deliveries')[0]['id']}/redeliver", None),
        ("POST", "/v1/channels/ops/test", None),
    ]
    viewer, stranger = watch.using(watch.token("viewer")), watch.new_project("other")
    for method, path, body in actions:
        assert viewer.http.request(method, path, json=body).status_code == 403, path
        assert stranger.http.request(method, path, json=body).status_code == 404, path
    assert [stranger.every(f"/v1/{path}") for path in ("silences", "deliveries", "channels")] == [
        []
    ] * 3
    assert stranger.get("/v1/incidents/stats")["incidents"] == 0
