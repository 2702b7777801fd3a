"""Short ways to put an agent under the SDK."""

import time
from collections import Counter

import pytest

from keelwatch import Backoff, Client, Recording, RunKilled
from keelwatch.rules import yaml_file
from keelwatch.rules.agent_policy import AgentPolicy
from tests.support.client import ADMIN_TOKEN
from tests.support.events import THREE_RULES

NO_WAIT = Backoff(first=0)


def record(config=THREE_RULES, **options):
    policy = yaml_file.load(config, AgentPolicy, name="test.yaml")
    return Recording(policy, **{"backoff": NO_WAIT} | options)


def offline(**options):
    return Client("refund", offline=True, **options)


def connected(server, **options):
    """A client on the server's own clock."""
    defaults = {"agent": "refund", "token": ADMIN_TOKEN, "startup_wait": 30, "backoff": NO_WAIT}
    if not getattr(server, "_live", True):
        defaults["clock"] = lambda: server.now
    return Client(url=server.url, **defaults | options)


def results(recording):
    return [(event["status"], event.get("detail")) for event in recording.events("action_result")]


def ending(recording, run):
    (event,) = recording.events("run_finished", run_id=run.id)
    return event["status"], event.get("reason")


def calls_until_killed(client, answer=lambda: "not found", most=30):
    """How many calls an agent makes that repeats one, and swallows every Exception."""
    made = Counter()

    @client.tool
    def lookup(order_id):
        made["calls"] += 1
        return answer()

    def agent():
        with client.run():
            for _ in range(most):
                try:
                    lookup("A-1")
                except Exception:
                    continue

    with pytest.raises(RunKilled):
        agent()
    return made["calls"]


def eventually(condition, patience=30):
    """For what a background thread brings about."""
    deadline = time.monotonic() + patience
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return value
