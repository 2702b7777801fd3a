import json

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.commands import at, keelwatch
from tests.support.events import THREE_RULES, call, event, finished, loop

pytestmark = pytest.mark.storage


def test_the_export_has_actions_rule_changes_and_each_calls_decision(start):
    watch = start(THREE_RULES)
    denied = event("tool_denied", tool="refund", reason="over $500")
    watch.send([call(allowed_by="allow list"), denied, *loop("stuck")])
    watch.using(watch.token("operator")).post("/v1/incidents/1/resolve")
    watch.reconfigure(THREE_RULES.replace("> 10s", "> 20s"))
    watch.tick()
    watch.restart()

    lines = [
        json.loads(line) for line in keelwatch("audit", "export", **at(watch)).output.splitlines()
    ]
    actions = [
        (line["actor"], line["action"], line["target"])
        for line in lines
        if line["kind"] == "action"
    ]
    assert actions[:2] == [
        ("configuration file", "rules.change", "incidents.tool_timeout"),
        ("a operator", "incident.resolve", "1"),
    ]
    decisions = [
        (line["tool"], line["decision"], line["by"])
        for line in lines
        if line["kind"] == "tool_call"
    ]
    assert (
        decisions
        == [("lookup", "allowed", "allow list"), ("refund", "denied", "constraint")]
        + [("lookup", "unchecked", None)] * 7
    )


def test_prometheus_gets_rates_and_health_and_no_rate_that_is_unknown(watch, receiver):
    receiver.status = 500
    name = 'a "quoted"\nname'
    watch.send(
        [finished("a", service=name), finished("b", "failed", service=name), *loop(), {"type": "?"}]
    )
    watch.advance(5)
    families = text_string_to_metric_families(watch.http.get("/metrics").text)
    samples = {
        (s.name, *(value for _, value in sorted(s.labels.items()))): s.value
        for f in families
        for s in f.samples
    }
    expected = {
        ("keelwatch_task_completion_rate", "default", name, "5m"): 0.5,
        ("keelwatch_incidents", "critical", "open"): 1,
        ("keelwatch_outbox_oldest_seconds", "ops"): 5,
        ("keelwatch_events_total", "accepted"): 9,
        ("keelwatch_events_total", "rejected"): 1,
    }
    assert {key: samples.get(key) for key in expected} == expected
    assert not any(key[0] == "keelwatch_recovery_rate" for key in samples)


def test_the_log_is_paged_and_filtered_and_a_refused_export_spares_the_file(watch, tmp_path):
    for seconds in (0, 0, 0, 5, 0):
        watch.advance(seconds)
        watch.token("viewer")
    created = watch.every("/v1/audit", action="token.create", limit=2)
    assert [entry["target"] for entry in created] == ["6", "5", "4", "3", "2"]
    assert len(watch.every("/v1/audit", action="token.create", until="3s", limit=2)) == 3
    listed = keelwatch("audit", "list", "--actor", "admin", "--limit", 4, **at(watch))
    assert (listed.stdout.count("token.create"), "raise --limit" in listed.stderr) == (4, True)

    file = tmp_path / "audit.jsonl"
    file.write_text("last month's")
    assert keelwatch("audit", "export", "--since", "soon", "-o", file, **at(watch)).exit_code == 1
    assert file.read_text() == "last month's"
