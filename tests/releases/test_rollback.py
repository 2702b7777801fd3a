import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

from keelwatch.config import Config
from keelwatch.rules.yaml_file import FileError, load
from tests.support.commands import at, keelwatch
from tests.support.events import THREE_RULES, one_rule
from tests.support.harness import Harness
from tests.support.loopback import HANG_UP
from tests.support.releases import GitHub, Traffic, policy, webhook
from tests.support.slack import SIGNING_SECRET, Slack

WORKFLOW = yaml.safe_load((Path(__file__).parents[2] / "examples/github/rollback.yaml").read_text())


@pytest.fixture
def github():
    # YAML reads the key `on` as true.
    with GitHub(WORKFLOW[True]["workflow_dispatch"]["inputs"]) as running:
        yield running


def story(server, incident):
    timeline = server.get(f"/v1/incidents/{incident['id']}")["timeline"]
    return {entry["kind"]: entry["text"] for entry in timeline}


def statuses(server):
    return [rollback["status"] for rollback in server.every("/v1/rollbacks")]


@pytest.mark.storage
def test_a_regression_is_confirmed_rolled_back_and_seen_to_recover(start, receiver):
    server = start(f"releases:\n  rollback: {webhook(receiver)}\n")
    traffic = Traffic(server)
    traffic.regress()
    [incident] = server.incidents(rule="release_regression")
    assert incident["title"] == "Release v2 of refund is worse than its baseline"
    assert incident["cause"].startswith("v2 is worse than v1: task completion 40% over 40 runs")
    assert incident["run_count"] == 24
    assert "confirm a rollback to v1" in story(server, incident)["rollback_proposed"]
    assert receiver.requests == []

    assert traffic.roll_back(reason="bad model").status_code == 202
    traffic.settle()
    [order] = receiver.taken
    assert order["type"] == "release.rollback"
    assert (order["data"]["release"], order["data"]["target"]) == ("v2", "v1")

    traffic.send(20, {"v2": 0.4})
    traffic.settle()
    assert "traffic_moved" not in story(server, incident)
    traffic.send(15, {"v1": 0.9})
    traffic.settle()
    assert "Traffic has left v2" in story(server, incident)["traffic_moved"]
    assert server.incidents(rule="release_regression")[0]["status"] == "open"
    traffic.send(45, {"v1": 0.9})
    server.advance(90)
    assert "is back at 91.7% over 60 runs" in story(server, incident)["completion_recovered"]
    assert server.incidents(rule="release_regression")[0]["resolution"] == "recovered"
    actions = [entry["action"] for entry in server.every("/v1/audit")]
    assert {"release.rollback", "release.rollback_sent"} <= set(actions)
    assert len(receiver.requests) == 1


def test_the_incident_stays_while_completion_does_not_come_back(traffic):
    traffic.regress()
    traffic.roll_back()
    traffic.send(100, {"v1": 0.5})
    traffic.server.advance(120)
    [incident] = traffic.server.incidents(status="open")
    assert "since then is 50%" in story(traffic.server, incident)["traffic_moved"]


def test_a_small_canary_has_not_gone_because_a_few_runs_missed_it(traffic):
    traffic.send(1500, {"v1": 0.9, "v2": 0.3}, shares=[95, 5])
    traffic.settle()
    plan = {"path": "/v1/releases/rollback-plan", "service": "refund", "release": "v2"}
    traffic.send(30, {"v1": 0.9})
    assert not traffic.server.get(**plan)["aftermath"]["traffic_moved"]
    traffic.send(300, {"v1": 0.9})
    assert traffic.server.get(**plan)["aftermath"]["recovered"]


def test_a_person_who_resolves_the_incident_is_not_paged_again(traffic):
    traffic.regress()
    traffic.server.post(f"/v1/incidents/{traffic.server.incidents()[0]['id']}/resolve")
    traffic.send(40, {"v2": 0.4})
    traffic.settle()
    assert traffic.server.incidents(status="open") == []


@pytest.mark.storage
def test_many_confirmations_make_one_rollback(traffic, receiver):
    traffic.regress()
    with ThreadPoolExecutor(6) as pool:
        replies = list(pool.map(lambda _: traffic.roll_back().status_code, range(6)))
    assert sorted(replies) == [202] + [409] * 5
    traffic.server.restart(after=5)
    traffic.settle()
    assert "already been rolled back" in traffic.roll_back().json()["detail"]
    assert (
        "v2 regressed or was rolled back" in traffic.roll_back("v1", target="v2").json()["detail"]
    )
    assert len(receiver.requests) == 1


def test_an_operator_needs_no_verdict_and_a_viewer_may_not(traffic, receiver):
    traffic.send(20, {"v1": 1})
    traffic.send(2, {"v2": 1})
    for role in ("viewer", "agent"):
        assert (
            Traffic(traffic.server.using(traffic.server.token(role))).roll_back().status_code == 403
        )
    assert "no good release before v1" in traffic.roll_back("v1").json()["detail"]
    assert traffic.roll_back(target="v0").status_code == 404
    assert traffic.roll_back().json()["target"] == "v1"


def test_automatic_rollback_cannot_ping_pong(start, receiver):
    traffic = Traffic(start(policy(rollback=webhook(receiver, ", automatic: true, cooldown: 1m"))))
    traffic.regress()
    assert [order["data"]["actor"] for order in receiver.taken] == ["Keelwatch"]
    traffic.send(60, {"v1": 0.9})
    traffic.server.advance(120)
    traffic.send(40, {"v2": 0.4})  # The pipeline deploys it again.
    traffic.server.advance(90)
    [again] = traffic.server.incidents(status="open")
    assert "already been rolled back" in story(traffic.server, again)["rollback_proposed"]
    assert len(receiver.requests) == 1


def test_a_second_automatic_rollback_soon_after_needs_an_operator(start, receiver):
    traffic = Traffic(start(policy(rollback=webhook(receiver, ", automatic: true"))))
    traffic.regress()
    traffic.regress(bad="v3")
    latest = traffic.server.incidents()[0]
    assert "another rollback" in story(traffic.server, latest)["rollback_proposed"]
    assert len(receiver.requests) == 1


def test_a_webhook_is_retried_under_one_id(traffic, receiver):
    traffic.regress()
    receiver.replies = [500, (429, {"Retry-After": "40"})]
    traffic.roll_back()
    traffic.settle()
    traffic.settle()
    assert (statuses(traffic.server), len(receiver.requests)) == (["pending"], 2)
    traffic.settle()
    assert statuses(traffic.server) == ["sent"]
    assert len({request.headers["webhook-id"] for request in receiver.requests}) == 1


@pytest.mark.parametrize("more", ["", ", workflow: rollback.yaml"])
def test_github_is_told_the_target(start, github, more):
    traffic = Traffic(start(policy(rollback=github.as_deployer(more))))
    traffic.regress()
    traffic.roll_back()
    traffic.settle()
    [dispatch] = github.dispatches
    assert (dispatch.get("inputs") or dispatch["client_payload"])["target_version"] == "v1"
    assert statuses(traffic.server) == ["sent"]


OUTCOMES = {
    "no answer": (HANG_UP, "unclear", 1),
    "a server error": (502, "unclear", 1),
    "a refusal": (404, "failed", 1),
    "throttling": ((403, "", {"Retry-After": "5"}), "sent", 2),
}


@pytest.mark.parametrize(("reply", "status", "requests"), OUTCOMES.values(), ids=list(OUTCOMES))
def test_github_is_asked_again_only_when_that_is_safe(start, github, reply, status, requests):
    traffic = Traffic(start(policy(rollback=github.as_deployer())))
    traffic.regress()
    github.replies = [reply]
    traffic.roll_back()
    traffic.server.advance(120)
    assert (statuses(traffic.server), len(github.dispatches)) == ([status], requests)
    assert len(traffic.server.incidents(rule="rollback_failed")) == (status != "sent")
    assert traffic.roll_back().status_code == (202 if status == "failed" else 409)


@pytest.mark.parametrize(
    ("reply", "advice"), [(401, "has not expired"), (404, "Actions: write"), (422, "branch main")]
)
def test_a_refusal_says_what_to_check_and_a_later_success_clears_it(start, github, reply, advice):
    server = start(policy(rollback=github.as_deployer(", workflow: rollback.yaml")))
    traffic, github.replies = Traffic(server), [reply]
    traffic.regress()
    traffic.roll_back()
    server.advance(2)
    [failed] = server.incidents(rule="rollback_failed")
    assert advice in failed["cause"]
    server.post(f"/v1/incidents/{failed['id']}/acknowledge")
    traffic.roll_back()
    server.advance(2)
    assert [one["status"] for one in server.incidents(rule="rollback_failed")] == ["resolved"]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("repository: 'https://github.com/acme/agents'", "like acme/agents"),
        ("repository: a/b, workflow: .github/workflows/x.yaml", "with no folder"),
        ("repository: a/b, ref: master", "ref has no effect without workflow"),
        ("repository: a/b, workflow: x.yaml, event_type: y", "event_type has no effect with "),
    ],
)
def test_mistakes_in_githubs_settings_are_explained(keys, words):
    with pytest.raises(FileError, match=words):
        load(policy(rollback=f"{{type: github, token: t, {keys}}}"), Config, name="k.yaml")


def test_a_crash_while_github_is_being_asked_goes_to_a_person(launch, github, tmp_path):
    config = policy(rollback=github.as_deployer())
    process = launch(config)
    process.send(
        [{"run_id": v, "type": "heartbeat", "agent": "refund", "release": v} for v in "ab"]
    )
    github.is_answering.clear()
    Traffic(process).roll_back("b", target="a")
    github.wait_until(lambda: github.dispatches)
    process.process.kill()
    process.process.wait()
    github.is_answering.set()

    with Harness(tmp_path, config, now=time.time() + 60) as server:
        server.advance(60)
        assert (statuses(server), len(github.dispatches)) == (["unclear"], 1)
        assert server.incidents(rule="rollback_failed")[0]["escalated"]


def test_slack_offers_the_rollback_once(start, receiver):
    with Slack() as slack:
        bot = slack.as_bot(signing_secret=SIGNING_SECRET, operators="U0BOSS")
        server = start(policy(rollback=webhook(receiver)) + "channels:\n" + bot)
        slack.clock = lambda: server.now
        Traffic(server).regress()
        [post] = slack.posts
        slack.press(server, post, "Roll back to v1", user="U0ANA")
        assert statuses(server) == []
        slack.press(server, post, "Roll back to v1", user="U0BOSS")
        server.advance(40)
        assert [order["data"]["actor"] for order in receiver.taken] == ["boss (Slack)"]
        assert "Roll back to v1" not in post.buttons
        assert slack.violations == []


def test_the_command_reports_what_the_deployer_said(start, receiver):
    server = start(policy(rollback=webhook(receiver)), live=True)
    server.send([{"run_id": v, "type": "heartbeat", "agent": "refund", "release": v} for v in "ab"])
    words = ("releases", "rollback", "b", "-s", "refund")
    assert keelwatch(*words, **at(server)).exit_code == 1  # Nobody answered its question.
    result = keelwatch(*words, "--yes", **at(server))
    assert (result.exit_code, result.output) == (
        0,
        "The deployer accepted the rollback from b to a.\n",
    )
    status = keelwatch("releases", "status", "b", "-s", "refund", **at(server))
    assert "There is no sign yet that traffic has left b" in status.output


MISTAKES = {
    "releases:\n  rollback: {type: webhook, url: 'http://127.0.0.1/x'}": "2:3: 'secret' is missing",
    "releases:\n  rollback: {type: argo}": "needs 'type: webhook' or 'type: github'",
    "releases:\n  rollback:\n    type: GitHub\n    token: t\n    repository: a": "5:17: write",
    "releases:\n  margin: 5": "2:11: a margin is from 0.1% to 50%",
    "incidents:\n  a: {condition: steps > 1, severity: info, action: rollback_release}": (
        "rollback_release needs release_regressed"
    ),
}


@pytest.mark.parametrize(("text", "words"), MISTAKES.items())
def test_mistakes_in_the_configuration_are_named(text, words):
    with pytest.raises(FileError, match=words):
        load(text, Config, name="keelwatch.yaml")


def test_a_releases_section_brings_its_rule_to_a_file_with_rules_of_its_own(start, receiver):
    deployer = webhook(receiver, ", automatic: true")
    traffic = Traffic(start(THREE_RULES + f"releases: {{rollback: {deployer}}}"))
    traffic.regress()
    traffic.settle()
    assert [incident["rule"] for incident in traffic.server.incidents()] == ["release_regression"]
    assert [order["data"]["target"] for order in receiver.taken] == ["v1"]


@pytest.mark.parametrize(
    ("config", "rules"),
    [
        (one_rule("steps > 5"), ["rule"]),
        ("incidents: {}\nreleases: {margin: 3%}", []),
        (one_rule("Release_Regressed", mode="shadow") + "releases: {margin: 3%}", ["rule"]),
        (
            one_rule("steps > 5", inhibited_by="release_regression") + "Releases: {margin: 3%}",
            ["rule", "release_regression"],
        ),
    ],
)
def test_otherwise_the_rules_are_those_written(config, rules):
    assert list(load(config, Config, name="k.yaml").incidents) == rules
