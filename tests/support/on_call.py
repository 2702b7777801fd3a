"""Fixtures and short cuts for tests of paging."""

import pytest

from tests.support.events import THREE_RULES, finished, loop
from tests.support.pagerduty import PagerDuty
from tests.support.receiver import Receiver
from tests.support.slack import Slack


@pytest.fixture
def pagerduty():
    with PagerDuty() as running:
        yield running
    assert running.violations == []


@pytest.fixture
def slack():
    with Slack() as running:
        yield running
    assert running.violations == []


@pytest.fixture
def other():
    """A second webhook receiver."""
    with Receiver() as running:
        yield running


@pytest.fixture
def wired(start, pagerduty, slack):
    """Starts a server with these channels, and puts the stand-ins on its clock."""

    def start_server(*entries, more="", rules=THREE_RULES, **options):
        server = start(configuration(*entries, more=more, rules=rules), **options)
        pagerduty.clock = slack.clock = lambda: server.now
        return server

    return start_server


def configuration(*entries, more="", rules=THREE_RULES):
    return f"{rules}channels:\n{''.join(entries)}{more}"


def one_policy(fields):
    return f"routes: [escalation: all]\nescalations: {{all: {{{fields}}}}}\n"


def breach(server, run_id="r", **fields):
    """One run gets stuck in a loop. Returns the incident."""
    server.send(loop(run_id, **fields))
    server.deliver()
    return server.incidents(service=fields.get("service", "refund"), rule="stuck_loop")[0]


def act(server, incident, verb, body=None):
    """Do something to an incident, and leave time for its messages."""
    changed = server.post(f"/v1/incidents/{incident['id']}/{verb}", body)
    server.advance(2)
    return changed


def detail(server, incident):
    return server.get(f"/v1/incidents/{incident['id']}")


def healthy_runs(name, count, **fields):
    return [finished(f"{name}-{n}", **fields) for n in range(count)]


def in_turn(*replies):
    """A fault that gives these replies, and then no more."""
    left = list(replies)
    return lambda: left.pop(0) if left else None
