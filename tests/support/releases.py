"""Traffic of several releases, and stand-ins for what rolls them back."""

import re
from itertools import count
from random import Random

from tests.support.events import event, finished
from tests.support.loopback import Loopback
from tests.support.receiver import SECRET

GITHUB_TOKEN = "github-token"
RULE = """incidents:
  release_regression:
    condition: release_regressed
    severity: critical
    action: rollback_release
"""


def policy(**settings):
    return RULE + "releases:\n" + "".join(f"  {key}: {value}\n" for key, value in settings.items())


def webhook(receiver, more=""):
    return f'{{type: webhook, url: "{receiver.url}", secret: "{SECRET}"{more}}}'


class Traffic:
    """Runs start a hundredth of a second apart. Each release's failures are spread evenly."""

    def __init__(self, server, **identity):
        self.server, self._identity = server, identity
        self._numbers, self._random = count(), Random(1)

    def events(self, runs, rates, *, shares=None, model=None, pace=0.01, more=None):
        """`rates` has each release's completion; `more` makes further events from a run."""
        events, owed = [], dict.fromkeys(rates, 0.5)
        for release in self._random.choices(list(rates), shares, k=runs):
            self.server.now += pace
            owed[release] += 1 - rates[release]
            fails, owed[release] = divmod(owed[release], 1)
            run_id = "-".join([*self._identity.values(), f"run-{next(self._numbers)}"])
            fields = {"run_id": run_id, "release": release, "time": self.server.now}
            fields |= self._identity
            if model:
                events.append(event("model_call", model=model, cost_usd=0.01, **fields))
            events.append(finished(status="failed" if fails else "completed", **fields))
            events += more(fields) if more else []
        return events

    def send(self, runs, rates, **options):
        self.server.send(self.events(runs, rates, **options))

    def settle(self):
        """A verdict, its incident and the incident's action each take a tick."""
        for _ in range(2):
            self.server.advance(11)

    def regress(self, good="v1", bad="v2"):
        self.send(200, {good: 0.9})
        self.send(40, {bad: 0.4})
        self.settle()

    def compare(self, candidate="v2", **params):
        return self.server.get(
            "/v1/releases/compare", service="refund", candidate=candidate, **params
        )

    def releases(self):
        return {release["name"]: release for release in self.server.every("/v1/releases")}

    def roll_back(self, release="v2", **fields):
        body = {"service": "refund", "release": release, **fields}
        return self.server.http.post("/v1/rollbacks", json=body)


class GitHub(Loopback):
    """Takes dispatches for acme/agents, whose workflow declares these inputs."""

    def __init__(self, inputs=()):
        super().__init__()
        self._inputs = set(inputs)
        self.dispatches = []
        self.replies = []

    def as_deployer(self, more=""):
        return (
            f"{{type: github, repository: acme/agents, token: {GITHUB_TOKEN}, "
            f'api_url: "{self.address}"{more}}}'
        )

    def answer(self, call):
        path = re.fullmatch(r"/repos/acme/agents(/actions/workflows/[\w.]+)?/dispatches", call.path)
        if call.headers.get("authorization") != f"Bearer {GITHUB_TOKEN}":
            return 401
        if not path or call.headers.get("x-github-api-version") != "2022-11-28":
            return 404
        body = call.json
        if path[1]:
            inputs = body["inputs"]
            is_text = all(isinstance(value, str) for value in inputs.values())
            is_valid = body.get("ref") and is_text and inputs.keys() <= self._inputs
        else:
            is_valid = len(body["event_type"]) <= 100 and len(body["client_payload"]) <= 10
        if not is_valid:
            return 422
        self.dispatches.append(body)
        return self.replies.pop(0) if self.replies else 204
