"""Paging under a storm, under faults and across kills: a real server, on the real clock."""

import random
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks.support.report import Report, percentile
from tests.support.events import event, finished, loop
from tests.support.loopback import HANG_UP
from tests.support.on_call import configuration, one_policy
from tests.support.pagerduty import PagerDuty
from tests.support.process import ServerProcess
from tests.support.receiver import Receiver
from tests.support.slack import Slack, refusal

STORM_RUNS, STORM_SECONDS = 10_000, 60
INCIDENTS, KILLS, FAULT_RATE = 24, 3, 0.25
STEP_DELAY = 12


class Stage(ExitStack):
    """A data folder, and the services around it."""

    def __enter__(self):
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.pagerduty, self.slack = self.enter_context(PagerDuty()), self.enter_context(Slack())
        self.healthy, self.other = self.enter_context(Receiver()), self.enter_context(Receiver())
        return self

    def launch(self, config):
        return self.enter_context(ServerProcess(self.folder, config))


def main():
    report = Report()
    for scenario in (storm, faults, escalation):
        with Stage() as stage:
            scenario(stage, report)
            broken = len(stage.pagerduty.violations + stage.slack.violations)
            report.figure(f"{scenario.__name__.capitalize()}: limits broken", broken, "", under=1)
    return report.missed


def storm(stage, report):
    pagerduty, slack = stage.pagerduty, stage.slack
    entries = pagerduty.as_entry(), slack.as_bot(), slack.as_webhook(), stage.healthy.as_entry()
    server = stage.launch(configuration(*entries))
    began, size = time.monotonic(), 50
    for first in range(0, STORM_RUNS, size):
        time.sleep(max(0.0, began + STORM_SECONDS * first / STORM_RUNS - time.monotonic()))
        names = [f"run-{n}" for n in range(first, first + size)]
        server.send([e for name in names for e in (*loop(name), finished(name, "failed"))])
    slack.wait_until(lambda: any(f"{STORM_RUNS:,} runs" in post.words for post in slack.posts), 60)

    pages = {
        "PagerDuty": len(pagerduty.events),
        "Slack's bot": slack.calls.count("chat.postMessage"),
        "Slack's webhook": slack.calls.count("webhook"),
        "the webhook": len(stage.healthy.requests),
    }
    for channel, count in pages.items():
        report.figure(f"Storm: pages to {channel}, other than one", abs(count - 1), "", under=1)
    report.figure("Storm: edits of the Slack message", slack.calls.count("chat.update"), "")


def faults(stage, report):
    pagerduty, slack, healthy, dead = stage.pagerduty, stage.slack, stage.healthy, stage.other
    rng, injected = random.Random(6), []

    def time_out():
        time.sleep(10)
        return HANG_UP

    def sometimes(*replies):
        def fault():
            if rng.random() >= FAULT_RATE:
                return None
            injected.append(rng.choice(replies))
            return injected[-1]

        return fault

    pagerduty.fault, pagerduty.late_fault = sometimes(429, 500, time_out), sometimes(time_out)
    slack.fault = sometimes((429, "", {"Retry-After": "2"}), 500, refusal("fatal_error"), time_out)
    dead.is_answering.clear()
    config = configuration(
        pagerduty.as_entry(), slack.as_bot(), healthy.as_entry(), dead.as_entry("dead")
    )
    server, waits = stage.launch(config), []
    for number in range(INCIDENTS):
        service, began = f"service-{number:02}", time.perf_counter()
        server.send(event("rule_fired", service, rule="down", service=service))
        healthy.wait_until(lambda name=service: _about(healthy, name))
        waits.append((_about(healthy, service)[0].arrived_at - began) * 1000)
        time.sleep(rng.uniform(0, 1))
        server.post(f"/v1/incidents/{server.incidents(service=service)[0]['id']}/resolve")
        if (number + 1) % (INCIDENTS // KILLS) == 0:
            server.process.kill()
            server = stage.launch(config)
    deadline = time.monotonic() + 600
    while time.monotonic() < deadline and any(
        server.every("/v1/deliveries", status="pending", channel=name, service=incident["service"])
        for incident in server.incidents(rule="down")
        for name in ("pager", "chat", "ops")
    ):
        time.sleep(2)

    whole = sum(_arrived_in_order(stage, incident) for incident in server.incidents(rule="down"))
    report.figure(f"Faults: injected, beside {KILLS} kills", len(injected), "")
    report.figure("Faults: incidents whole and in order everywhere", whole, "", at_least=INCIDENTS)
    report.figure("Faults: healthy channel beside a dead one, median", percentile(waits, 50), "ms")
    report.figure(
        "Faults: healthy channel beside a dead one, slowest", max(waits), "ms", under=1000
    )


def _about(receiver, service):
    return [request for request in receiver.requests if request.body["data"]["service"] == service]


def _arrived_in_order(stage, incident):
    """A message may come twice, but never a trigger after its resolve."""
    events = [
        e["event_action"] for e in stage.pagerduty.events if incident["uid"] in e["dedup_key"]
    ]
    hooks = [request.body["type"] for request in _about(stage.healthy, incident["service"])]
    posts = [post for post in stage.slack.posts if incident["title"] in post.words]
    return (
        set(events) == {"trigger", "resolve"}
        and events == sorted(events, reverse=True)
        and set(hooks) == {"incident.opened", "incident.resolved"}
        and hooks == sorted(hooks)
        and any(reply["text"].startswith("Resolved") for post in posts for reply in post.replies)
    )


def escalation(stage, report):
    first, second = stage.healthy, stage.other
    policy = one_policy(f"steps: [notify: ops, {{after: {STEP_DELAY}s, notify: boss}}]")
    config = configuration(first.as_entry(), second.as_entry("boss"), more=policy)
    server = stage.launch(config)
    began = time.perf_counter()
    server.send([*loop("a", service="answered"), *loop("b", service="ignored")])
    server.post(f"/v1/incidents/{server.incidents(service='answered')[0]['id']}/acknowledge")
    time.sleep(2)
    server.process.kill()
    stage.launch(config)
    second.wait_until(lambda: _about(second, "ignored"))
    time.sleep(2)
    off_by = abs(_about(second, "ignored")[0].arrived_at - began - STEP_DELAY)
    report.figure("Escalation: a step's time across a kill, off by", off_by, "s", under=2)
    report.figure(
        "Escalation: pages after an acknowledgement", len(_about(second, "answered")), "", under=1
    )
