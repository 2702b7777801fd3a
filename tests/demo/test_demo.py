import json
import os
import re
import signal
import subprocess
import time
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from statistics import median

import httpx
import pytest
import standardwebhooks

from keelwatch.demo import history
from keelwatch.demo.fleet import REFUND, Fleet
from keelwatch.demo.receiver import Receiver
from tests.support import board
from tests.support.client import Client
from tests.support.harness import START
from tests.support.process import KEELWATCH


class Demo(Client):
    """`keelwatch demo`, for a user whose own settings must be left alone."""

    def __init__(self, folder):
        self.own = folder / "own"
        variables = {
            "KEELWATCH_DATA_DIR": str(self.own),
            "KEELWATCH_CONFIG": str(self.own / "keelwatch.yaml"),
            "KEELWATCH_RULES": str(self.own / "rules.yaml"),
            "XDG_CACHE_HOME": str(self.own),
            "TMPDIR": str(folder),
        }
        self.process = subprocess.Popen(
            [*KEELWATCH, "demo", "--port", "0"],
            cwd=folder,
            env=os.environ | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.printed = ""
        self.connect(self.wait_for(r"ready at (\S+)"), self.wait_for(r"\n +(kw_\w+)"))

    def wait_for(self, pattern):
        while not (found := re.search(pattern, self.printed)):
            line = self.process.stdout.readline()
            assert line, f"the demo ended without printing {pattern}:\n{self.printed}"
            self.printed += line
        return found[found.lastindex or 0]

    def stop(self, how):
        folder = Path(self.wait_for(r"rules are in (\S+)")).parent
        self.process.send_signal(how)
        self.printed += self.process.stdout.read()
        assert self.process.wait(30) == 0
        assert not re.search("Traceback|ERROR|WARNING", self.printed), self.printed
        assert not folder.exists()
        assert not self.own.exists()


@pytest.fixture
def demo(tmp_path):
    running = Demo(tmp_path)
    with running.process, running.http:
        yield running
        running.process.kill()


def eventually(read):
    """The fleet runs on the real clock."""
    for _ in range(240):
        if found := read():
            return found
        time.sleep(0.5)
    raise AssertionError("it never happened")


def test_the_whole_story(demo):
    rules = {
        "stuck_loop",
        "tool_timeout",
        "hallucination_detected",
        "release_regression",
        "large_refund",
    }
    eventually(lambda: rules == {incident["rule"] for incident in demo.incidents()})
    incidents = {incident["rule"]: incident for incident in demo.incidents()}
    for incident in incidents.values():
        demo.wait_for(rf"incident.opened, signature verified\n.*\n +{incident['url']}\n")
    link = demo.wait_for(r"(http\S+code=\S+)")
    assert httpx.get(link, follow_redirects=True, trust_env=False).url.path == "/ui/"

    comparison = demo.get("/v1/releases/compare", service=REFUND, candidate="2027.2")
    completion = comparison["figures"][0]
    assert comparison["verdict"] == "regressed"
    assert completion["baseline"]["value"] == pytest.approx(0.89, abs=0.01)
    assert completion["candidate"]["value"] == pytest.approx(0.62, abs=0.01)

    def press(rule, action):
        forms = board.page(demo, f"incidents/{incidents[rule]['id']}").all("form.action")
        form = next((form for form in forms if form.props["data-action"] == action), None)
        fields = form and {field.props["name"]: field.props["value"] for field in form.all("input")}
        return form and board.act(demo, action, **fields)["ok"]

    def only_run_once_ended(rule):
        runs = demo.get("/v1/runs", incident=incidents[rule]["id"], status="ended")["items"]
        return runs and demo.run(runs[0]["run_id"])

    eventually(lambda: press("release_regression", "roll_back"))
    eventually(lambda: press("large_refund", "decide"))
    demo.wait_for("deploying 2027.1 in place of 2027.2")
    looped = eventually(lambda: only_run_once_ended("stuck_loop"))
    assert (looped["status"], looped["tool_calls"]) == ("killed", 7)
    doubted = eventually(lambda: only_run_once_ended("hallucination_detected"))
    assert [(d["action"], d["status"]) for d in doubted["directives"]] == [
        ("rollback_last_two_steps", "applied")
    ]
    approved = eventually(lambda: only_run_once_ended("large_refund"))
    assert (approved["status"], approved["denied_calls"]) == ("completed", 0)

    plan = {"service": REFUND, "release": "2027.2"}
    eventually(lambda: demo.get("/v1/releases/rollback-plan", **plan)["aftermath"]["recovered"])
    demo.stop(signal.SIGINT)


def test_it_stops_cleanly_while_it_is_still_sending_history(demo):
    demo.stop(signal.SIGTERM)


def test_the_bad_release_changes_completion_and_not_latency():
    ended, completed, durations = Counter(), Counter(), {"2027.1": [], "2027.2": []}
    for first, *_, last in history.past_runs(Fleet(seed=1), START):
        assert last["time"] < START
        if first["agent"] == REFUND:
            ended[first["release"]] += 1
            completed[first["release"]] += (
                last["status"] == "completed" and last["user_verified"] is not False
            )
            durations[first["release"]].append(last["time"] - first["time"])
    rates = {release: completed[release] / ended[release] for release in ended}
    assert rates == pytest.approx({"2027.1": 0.89, "2027.2": 0.62}, abs=0.01)
    assert median(durations["2027.2"]) == pytest.approx(median(durations["2027.1"]), rel=0.05)


def test_the_receiver_takes_only_what_is_signed():
    taken, body = [], json.dumps({"type": "incident.opened"})
    with Receiver(lambda body: taken.append(body) is None) as receiver:
        now = datetime.now(UTC)

        def post(secret):
            signature = standardwebhooks.Webhook(secret).sign("1", now, body)
            headers = {
                "webhook-id": "1",
                "webhook-timestamp": str(int(now.timestamp())),
                "webhook-signature": signature,
            }
            return httpx.post(
                receiver.url, content=body, headers=headers, trust_env=False
            ).status_code

        assert (post(b"another key"), post(receiver.secret)) == (401, 204)
    assert taken == [{"type": "incident.opened"}]
