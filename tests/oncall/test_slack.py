import html
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from keelwatch.api.errors import ConflictError
from keelwatch.incidents.channels.slack_blocks import escaped
from keelwatch.incidents.hooks import Button
from keelwatch.oncall.from_slack import is_signed
from tests.support.events import call, event, loop, one_rule
from tests.support.on_call import act, breach, configuration, detail, in_turn
from tests.support.slack import SIGNING_SECRET, refusal


@pytest.fixture
def server(wired, slack):
    return wired(slack.as_bot(signing_secret=SIGNING_SECRET, operators="[U0BOSS]"))


def test_one_message_is_kept_up_to_date_with_a_thread(server, slack):
    incident = breach(server)
    [post] = slack.posts
    assert list(post.buttons)[:3] == ["Acknowledge", "Resolve", "Silence for 1 hour"]
    assert "1 run of refund in default" in post.words
    assert incident["url"] in post.words

    server.advance(1)
    server.send([step for n in range(40) for step in loop(f"more-{n}")])
    server.advance(31)
    assert ("41 runs" in post.words, post.edits, post.replies) == (True, 1, [])

    act(server, incident, "notes", {"text": "Looking"})
    slack.press(server, post, "Acknowledge")
    server.advance(2)
    assert "Acknowledged by ana (Slack)" in post.words
    assert "Acknowledge" not in post.buttons
    slack.press(server, post, "Resolve")
    server.advance(2)
    assert (slack.posts, post.buttons) == ([post], {})
    assert [reply["text"] for reply in post.replies] == [
        "admin: Looking",
        "Acknowledged by ana (Slack)",
        "Resolved by ana (Slack)",
    ]


def test_a_new_page_is_broadcast_because_an_edit_notifies_nobody(server, slack):
    incident = server.post("/v1/incidents", {"title": "Slow", "service": "refund"})
    server.deliver()
    act(server, incident, "severity", {"severity": "critical"})
    [reply] = slack.posts[0].replies
    assert reply["reply_broadcast"]
    assert reply["text"].startswith("Its severity rose from major to critical")


def test_an_incoming_webhook_gets_a_post_for_each_change_and_none_for_growth(wired, slack):
    server = wired(slack.as_webhook())
    incident = breach(server)
    server.send(loop("more"))
    server.advance(60)
    act(server, incident, "resolve")
    opened, resolved = slack.posts
    assert (opened.buttons, "kill_agent: 1 pending" in opened.words) == ({}, True)
    assert resolved.body["text"].startswith("Resolved by admin: [critical] stuck_loop: refund")


def test_agent_text_can_neither_ping_nor_break_a_message(wired, slack):
    server = wired(slack.as_bot(signing_secret=SIGNING_SECRET), slack.as_webhook())
    nasty = ("<!channel> <@U0BOSS> @here <https://evil.example|click> *&" * 9)[:256]
    names = {"rule": nasty, "service": nasty, "environment": "&" * 256}
    server.send(event("rule_fired", "é<>|" * 64, cause="<&>" * 1300, actions=[nasty] * 16, **names))
    server.deliver()
    act(server, server.incidents()[0], "notes", {"text": nasty * 15})
    act(server, server.incidents()[0], "resolve")
    assert {d["status"] for d in server.every("/v1/deliveries")} == {"sent"}
    assert all(
        "&lt;!channel&gt;" in post.words and "<https://evil" not in post.words
        for post in slack.posts
    )


@given(st.text("&<>a;é", max_size=40), st.integers(2, 30))
def test_escaped_text_fits_and_reads_as_the_start_of_the_original(text, most):
    safe = escaped(text, most)
    assert len(safe) <= most
    assert html.escape(html.unescape(safe), quote=False) == safe
    assert html.unescape(safe) == text or (
        safe.endswith("…") and text.startswith(html.unescape(safe[:-1]))
    )


def test_what_each_of_slacks_errors_leads_to(server, slack):
    slack.fault = in_turn(
        (429, "", {"Retry-After": "10"}), refusal("fatal_error"), refusal("invalid_blocks")
    )
    incident = breach(server)
    server.advance(9)
    assert len(slack.calls) == 1
    server.advance(1)
    server.advance(3)
    [plain] = slack.posts
    assert (plain.body["blocks"], incident["url"] in plain.body["text"]) == ([], True)

    slack.posts.clear()  # Somebody deleted it.
    server.advance(2)
    act(server, incident, "acknowledge")
    assert "Acknowledged by admin" in slack.posts[0].words

    slack.fault = lambda: refusal("not_in_channel")
    [*_, last] = act(server, incident, "resolve") and detail(server, incident)["deliveries"]
    assert (last["status"], last["error"]) == (
        "failed",
        "Slack answered not_in_channel: invite the bot to the channel",
    )


def test_many_incidents_go_out_at_slacks_pace(server, slack):
    server.send([event("rule_fired", f"r{n}", rule="down", service=f"s{n}") for n in range(6)])
    for _ in range(12):
        server.advance(0.6)
    assert len(slack.posts) == 6


def test_the_documented_signature():
    signed = ("1700000000", "v0=51b8209485eb6d0b66537f07f84334a304048e50bf061a31c506af9706086399")
    assert is_signed("example", *signed, b"payload=%7B%7D", 1700000300)
    assert not is_signed("example", *signed, b"payload=%7B%7D", 1700000301)
    assert not is_signed("example", *signed, b"payload=%5B%5D", 1700000000)


@pytest.mark.storage
def test_forged_stale_and_replayed_presses_change_nothing(server, slack):
    incident = breach(server)
    [post] = slack.posts
    resolve = slack.interaction(post, "Resolve")
    for options in ({"secret": "a guess"}, {"age": 301}, {"age": -301}):
        assert slack.post_interaction(server, resolve, **options).status_code == 401
    assert (
        server.http.post("/v1/callbacks/slack", data={"payload": json.dumps(resolve)}).status_code
        == 401
    )
    assert (
        slack.post_interaction(server, resolve | {"channel": {"id": "C0ELSE"}}).status_code == 200
    )
    assert slack.post_interaction(server, {"type": "view_closed"}).status_code == 200
    assert slack.post_interaction(server, ["odd"]).status_code == 400
    assert detail(server, incident)["status"] == "open"

    press = slack.press(server, post, "Silence for 1 hour")
    assert slack.post_interaction(server, press).status_code == 200
    [silence] = server.every("/v1/silences")
    assert (silence["author"], silence["ends_at"]) == ("ana (Slack)", "2030-01-01T13:00:00Z")
    server.advance(2)
    assert "silenced" in post.words


class Launcher:
    def __init__(self):
        self.pressed = []

    def offers(self, tx, incident):
        return [] if self.pressed else [Button("launch", "Launch", "a:b", "Sure?", is_drastic=True)]

    def press(self, caller, incident_id, action, value):
        if self.pressed:
            raise ConflictError("it has left")
        self.pressed.append((caller.name, incident_id, action, value))
        return "Launched"


def test_only_listed_users_may_press_the_buttons_that_others_offer(server, slack):
    server.server.on_call.hooks.buttons["rockets"] = launcher = Launcher()
    incident = breach(server)
    [post] = slack.posts
    for count, user in enumerate(("U0ANA", "U0BOSS", "U0BOSS"), start=1):
        slack.press(server, post, "Launch", user)
        slack.wait_until(lambda count=count: len(slack.whispers) == count)
    assert launcher.pressed == [("boss (Slack)", incident["id"], "launch", "a:b")]
    assert [text[:27] for _, text in slack.whispers] == [
        "Not done: only those listed",
        "Launched",
        "Not done: it has left",
    ]
    server.advance(2)
    assert "Launch" not in post.buttons


def test_runs_that_wait_for_approval_are_one_reply_and_a_button(wired, slack):
    bot = slack.as_bot(signing_secret=SIGNING_SECRET, operators="U0BOSS")
    server = wired(bot, rules=one_rule("steps > 0", action="pause_for_approval"))
    for asked in server.send([call(f"run-{n}") for n in range(30)])["directives"]:
        run_id = asked["run_id"]
        result = event("action_result", run_id, directive_id=asked["id"], status="applied")
        server.send([result, event("waiting", run_id)])
    for _ in range(5):
        server.advance(2)
    [post] = slack.posts
    assert len(post.replies) == 2
    slack.press(server, post, "Approve", "U0BOSS")
    assert len(server.every("/v1/approvals")) == 29


def test_a_hook_that_breaks_costs_the_page_only_its_extras(server, slack):
    server.server.on_call.hooks.release_change = lambda *_: 1 / 0
    server.send(loop())
    server.deliver()
    assert "stuck_loop" in slack.posts[0].words


def test_a_press_that_changes_nothing_is_answered(server, slack):
    incident = breach(server)
    [post] = slack.posts
    server.post(f"/v1/incidents/{incident['id']}/acknowledge")
    slack.press(server, post, "Acknowledge")
    slack.wait_until(lambda: slack.whispers)
    server.reconfigure(configuration(slack.as_bot("renamed", signing_secret=SIGNING_SECRET)))
    slack.press(server, post, "Resolve")
    slack.wait_until(lambda: len(slack.whispers) == 2)
    assert [text for _, text in slack.whispers] == [
        "Not done: it is already acknowledged by admin",
        "Not done: Keelwatch no longer knows this message. Use the link in it",
    ]
