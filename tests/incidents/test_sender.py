import logging
import threading

import pytest
from pydantic import SecretStr

from keelwatch.incidents.channels.webhook import signed_headers
from keelwatch.incidents.sender import GIVE_UP_AFTER, LEASE
from keelwatch.store.database import StoreUnavailableError
from tests.support.events import THREE_RULES, event, loop
from tests.support.loopback import channel_entry
from tests.support.on_call import act, breach, configuration, detail
from tests.support.receiver import SECRET, Receiver


def test_the_signature_is_that_of_standard_webhooks():
    headers = signed_headers(SecretStr(SECRET), "msg_1", b'{"a":1}', 1700000000.9)
    assert headers["webhook-signature"] == "v1,8n1bn0v+sOZyoRrRlUIPXz7zWJuXf826qRls+JjVwv8="


def test_a_plain_secret_is_used_as_its_bytes(start):
    with Receiver(key="pässword".encode()) as receiver:
        breach(start(THREE_RULES + receiver.as_channel(secret="pässword")))
    assert receiver.types == ["opened"]


@pytest.mark.storage
def test_retries_survive_a_restart_keep_their_id_and_stay_in_order(watch, receiver):
    receiver.replies = [500, 302, 404]
    incident = breach(watch)
    watch.post(f"/v1/incidents/{incident['id']}/acknowledge")
    watch.post(f"/v1/incidents/{incident['id']}/resolve")
    watch.restart(after=2)
    for _ in range(2):
        watch.advance(5)

    assert [request.body["type"] for request in receiver.requests] == [
        *["incident.opened"] * 4,
        "incident.acknowledged",
        "incident.resolved",
    ]
    attempts = [request.headers for request in receiver.requests[:4]]
    assert len({headers["webhook-id"] for headers in attempts}) == 1
    assert len({headers["webhook-timestamp"] for headers in attempts}) == 4
    first = detail(watch, incident)["deliveries"][0]
    assert (first["status"], first["attempts"], first["error"]) == ("sent", 4, None)
    assert [failure["error"][-3:] for failure in first["failures"]] == ["500", "302", "404"]


@pytest.mark.parametrize("asked", ["40", "Tue, 01 Jan 2030 12:00:40 GMT"])
def test_retry_after_holds_the_whole_channel_across_a_restart(wired, receiver, other, asked):
    server = wired(receiver.as_entry(), other.as_entry("second"))
    receiver.replies = [(429, {"Retry-After": asked})]
    breach(server)
    server.restart(after=5)
    breach(server, "next", service="search")
    server.advance(34)
    assert (len(receiver.requests), other.types) == (1, ["opened", "opened"])
    server.advance(1)
    assert receiver.types == ["opened", "opened"]


def test_a_message_whose_sender_died_goes_out_when_its_lease_ends(watch, receiver, monkeypatch):
    def die(*_):
        raise StoreUnavailableError("the process is gone")

    with monkeypatch.context() as patch:
        patch.setattr("keelwatch.incidents.sender._mark", die)
        breach(watch)
    watch.restart(after=LEASE - 1)
    assert len(receiver.requests) == 1
    watch.advance(1)
    first, second = receiver.requests
    assert first.headers["webhook-id"] == second.headers["webhook-id"]
    assert LEASE <= 30


def test_a_slow_attempt_is_not_overtaken_by_its_own_retry(watch, receiver):
    receiver.is_answering.clear()
    watch.send(loop())
    slow = threading.Thread(target=watch.deliver)
    slow.start()
    receiver.wait_until(lambda: receiver.requests)
    watch.advance(LEASE + 1)
    receiver.is_answering.set()
    slow.join()
    assert len(receiver.requests) == 1


def test_a_channel_that_hangs_delays_no_other(start, receiver, other):
    other.is_answering.clear()
    server = start(configuration(other.as_entry("dead"), receiver.as_entry()), live=True)
    server.send([step for n in range(30) for step in loop(f"r{n}", service=f"service-{n}")])
    receiver.wait_until(lambda: len(receiver.requests) == 30)
    assert [d for d in server.every("/v1/deliveries", channel="dead") if d["error"]] == []
    other.is_answering.set()


def test_a_channel_that_is_down_is_not_hammered_with_its_backlog(watch, receiver):
    receiver.status = 503
    watch.send([event("rule_fired", f"r{n}", rule="down", service=f"s{n}") for n in range(40)])
    watch.deliver()
    watch.advance(10)
    assert len(receiver.requests) == 40 + 8
    receiver.status = 204
    watch.advance(3)
    assert receiver.types == ["opened"] * 40


def test_behind_a_rate_limit_the_most_severe_page_goes_first(wired, slack):
    server = wired(slack.as_webhook(severity_threshold="info"))
    for severity in ("info", "major", "critical", "warning"):
        server.send(event("rule_fired", severity, rule=severity, severity=severity))
    server.post("/v1/incidents/3/acknowledge")
    for _ in range(5):
        server.advance(2)
    first_words = [post.body["text"].split()[0] for post in slack.posts]
    assert first_words == ["[critical]", "[major]", "[warning]", "[info]", "Acknowledged"]


def test_a_message_is_given_up_after_three_days_and_the_resolve_still_follows(watch, receiver):
    receiver.status = 503
    incident = breach(watch)
    watch.restart(after=GIVE_UP_AFTER)
    receiver.status = 204
    act(watch, incident, "resolve")
    assert [d["status"] for d in detail(watch, incident)["deliveries"]] == ["failed", "sent"]


def test_a_channel_that_was_removed_still_gets_its_resolve(watch, receiver, other):
    incident = breach(watch)
    watch.restart()
    watch.reconfigure(configuration(other.as_entry("new")))
    watch.tick()
    act(watch, incident, "acknowledge")
    act(watch, incident, "resolve")
    assert receiver.types == ["opened", "resolved"]
    assert other.types == ["opened", "acknowledged", "resolved"]


def test_no_secret_shows_in_a_log_or_a_reply(wired, pagerduty, slack, receiver, caplog):
    caplog.set_level(logging.DEBUG, "keelwatch")
    with Receiver() as gone:
        closed = gone.address
    key = "s3cret" * 5 + "00"
    pagerduty.fault = lambda: (400, {"errors": [f"{key} is unknown"]})
    slack.fault = lambda: (403, f"<html>Blocked: {slack.address}/s3cret</html>")
    server = wired(
        channel_entry("web", type="webhook", url=f"{closed}/s3cret?token=s3cret", secret="s3cret"),
        channel_entry(
            "mail", type="apprise", url=closed.replace("http://", "json://u:s3cret@") + "/s3cret"
        ),
        pagerduty.as_entry(routing_key=key, api_key="s3cret"),
        slack.as_webhook(),
        slack.as_bot(token="xoxb-s3cret", app_token="xapp-s3cret"),
        more=f"heartbeat: {closed}/s3cret\n",
    )
    incident = breach(server)
    server.advance(2)
    replies = [server.post(f"/v1/channels/{c['name']}/test") for c in server.every("/v1/channels")]
    assert [reply["ok"] for reply in replies] == [False] * 5
    replies += [
        server.get(f"/v1/{path}") for path in ("channels", "deliveries", "doctor", "incidents")
    ]
    shown = f"{replies} {detail(server, incident)} {caplog.text}"
    assert "ConnectError" in caplog.text
    assert "s3cret" not in shown
    assert "secret-part" not in shown
