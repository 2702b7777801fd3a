"""Each gate, driven as its shipped example drives it."""

import re
import threading
from pathlib import Path
from string import Template

import httpx
import pytest
import yaml

from tests.support.commands import at, keelwatch

EXAMPLES = Path(__file__).parents[2] / "examples/kubernetes"
ANONYMOUS = httpx.Client(trust_env=False, verify=False, headers={"connection": "close"})
IN_CLUSTER = "http://keelwatch.keelwatch:4318"


def argo_measures(server, token, candidate):
    template, _ = yaml.safe_load_all((EXAMPLES / "argo-rollouts.yaml").read_text())
    [metric] = template["spec"]["metrics"]
    args, web = (
        {"service": "refund", "candidate": candidate, "token": token},
        metric["provider"]["web"],
    )

    def filled(text):
        return re.sub(r"\{\{args\.(\w+)\}\}", lambda found: args[found[1]], text)

    headers = {header["key"]: filled(header["value"]) for header in web["headers"]}
    reply = ANONYMOUS.get(filled(web["url"]).replace(IN_CLUSTER, server.url), headers=headers)
    if not reply.is_success:
        return "Error"
    result = reply.json()[web["jsonPath"].strip("{$.}")]
    phases = {metric["successCondition"]: "Successful", metric["failureCondition"]: "Failed"}
    return phases.get(f'result == "{result}"', "Inconclusive")


def flagger_passes(server, token, candidate):
    text = Template((EXAMPLES / "flagger.yaml").read_text())
    canary = yaml.safe_load(text.substitute(KEELWATCH_VIEWER_TOKEN=token, RELEASE=candidate))
    return [
        hook["type"]
        for hook in canary["spec"]["analysis"]["webhooks"]
        if ANONYMOUS.post(
            hook["url"].replace(IN_CLUSTER, server.url),
            json={"name": "refund", "phase": "Progressing", "metadata": hook["metadata"]},
        ).status_code
        <= 202
    ]


def check(server, candidate, *words):
    return keelwatch(
        "releases", "check", "-s", "refund", "--candidate", candidate, *words, **at(server)
    )


GATES = {
    "good": (0, "Successful", ["confirm-promotion"]),
    "bad": (1, "Failed", ["rollback"]),
    "few": (3, "Inconclusive", []),
    "announced": (3, "Inconclusive", []),
    "unknown": (2, "Inconclusive", []),
}


def test_every_gate_agrees(traffic):
    server = traffic.server
    traffic.send(300, {"v1": 0.98})
    traffic.send(700, {"v1": 0.98, "good": 0.98, "bad": 0.5}, shares=[5, 4, 1])
    traffic.send(3, {"few": 0})
    server.post("/v1/releases", {"service": "refund", "release": "announced"})
    token = server.token("viewer")
    for name, expected in GATES.items():
        answers = argo_measures(server, token, name), flagger_passes(server, token, name)
        assert (check(server, name).exit_code, *answers) == expected, name
    for useless in ("wrong", server.token("agent")):
        assert argo_measures(server, useless, "good") == "Error"
        assert (
            flagger_passes(server, useless, "good") == flagger_passes(server, useless, "bad") == []
        )


@pytest.mark.parametrize(("body", "status"), [(b"{}", 422), (b"[", 422), (b" " * 70_000, 413)])
def test_flagger_hooks_refuse_other_bodies(traffic, body, status):
    url = f"{traffic.server.url}/v1/callbacks/flagger/rollback"
    assert ANONYMOUS.post(url, content=body).status_code == status


def test_waiting_ends_with_the_verdict_and_a_summary(traffic, tmp_path):
    traffic.send(200, {"v1": 0.9})
    name = "v2|<b>"
    assert check(traffic.server, name, "--wait", "--timeout", "0.1").exit_code == 2
    traffic.send(2, {name: 0.5})
    assert check(traffic.server, name, "--wait", "--timeout", "0.1").exit_code == 3

    sender = threading.Timer(0.2, traffic.send, (40, {name: 0.4}))
    sender.start()
    summary = tmp_path / "summary.md"
    result = check(traffic.server, name, "--wait", "--interval", "0.1", "--summary", summary)
    sender.join()
    assert result.exit_code == 1
    assert summary.read_text().startswith("### refund v2\\|\\<b\\> in default: regressed\n")
    assert "| task completion | 90.0% (85.1% to 93.4%) |" in summary.read_text()


def test_a_server_that_is_away_is_an_error(start):
    server = start()
    server.__exit__()
    result = check(server, "v2", "--wait", "--timeout", "0.1")
    server.__enter__()
    assert (result.exit_code, "Cannot reach Keelwatch" in result.output) == (2, True)
