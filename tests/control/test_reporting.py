"""The SDK against a real server, and against ones that are down, slow or refusing."""

import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from types import SimpleNamespace

import pytest

from keelwatch import BudgetSpent, CallBlocked, RunKilled
from keelwatch.sdk.backend import order_poller
from tests.support.agents import calls_until_killed, eventually, offline
from tests.support.client import ADMIN_TOKEN
from tests.support.events import THREE_RULES, event, one_rule


def outcomes(run):
    return [(d["rule"], d["action"], d["status"]) for d in run["directives"]]


def only_run(server):
    (run,) = server.every("/v1/runs")
    return server.run(run["run_id"])


@pytest.mark.storage
def test_a_loop_is_one_firing_one_kill_and_one_page(watch, connect, receiver):
    client = connect(watch)
    assert calls_until_killed(client) == 7
    assert client.flush()
    watch.deliver()
    run = only_run(watch)
    assert (run["status"], run["tool_calls"]) == ("killed", 7)
    assert run["fired"] == [{"rule": "stuck_loop", "step": 7}]
    assert outcomes(run) == [("stuck_loop", "kill_agent", "applied")]
    assert [i["rule"] for i in watch.incidents()] == ["stuck_loop"]
    assert receiver.types == ["opened"]


def test_a_loop_that_the_built_in_rules_deal_with_pages_nobody(start, connect, receiver):
    server = start(receiver.as_channel())
    client = connect(server)
    assert calls_until_killed(client) == 7
    assert client.flush()
    server.advance(60)
    assert receiver.types == []


def test_a_rule_from_the_agents_own_file_opens_an_incident(start, connect, receiver, tmp_path):
    (tmp_path / "own.yaml").write_text(one_rule("steps > 2", "short", action="kill_agent"))
    server = start("incidents: {}\n" + receiver.as_channel())
    client = connect(server, rules=tmp_path / "own.yaml")
    assert calls_until_killed(client) == 3
    assert client.flush()
    server.tick()
    run = only_run(server)
    assert run["fired"] == [{"rule": "short", "step": 3}]
    assert outcomes(run) == [("short", "kill_agent", "applied")]
    assert (server.incidents()[0]["status"], receiver.types) == ("open", ["opened"])


def test_rules_come_from_the_server_follow_it_and_outlast_it(start, connect):
    server = start(one_rule("steps > 2", action="kill_agent"))
    client = connect(server)
    assert calls_until_killed(client) == 3
    server.reconfigure(one_rule("steps > 3", action="kill_agent"))
    eventually(lambda: calls_until_killed(client) == 4)
    client.close()
    server.__exit__()
    assert calls_until_killed(connect(server)) == 4
    assert calls_until_killed(connect(server, agent="never cached")) == 7


def test_rules_that_the_server_dropped_leave_the_cache_too(start, connect):
    server = start(one_rule("steps > 2", action="kill_agent"))
    client = connect(server)
    assert calls_until_killed(client) == 3
    server.reconfigure("{}")
    eventually(lambda: calls_until_killed(client) == 7)
    client.close()
    server.__exit__()
    assert calls_until_killed(connect(server)) == 7


def test_an_agent_is_sent_what_binds_it_and_no_secret(start, receiver):
    rules = (
        THREE_RULES
        + "  other:\n    condition: steps > 1\n    severity: info\n    match: {service: x}\n"
    )
    noted = rules.replace(
        "severity: critical", "severity: critical\n    runbook: https://wiki.test"
    )
    server = start(noted + "constraints:\n  safe: {deny: shell}\n" + receiver.as_channel())
    reply = server.http.get("/v1/orders", params={"service": "refund"})
    policy = reply.json()["policy"]
    assert {name: list(part) for name, part in policy.items()} == {
        "incidents": ["stuck_loop", "hallucination_detected"],
        "constraints": ["safe"],
    }
    assert not [word for word in ("whsec", receiver.url, "wiki") if word in reply.text]
    unchanged = {"service": "refund", "version": reply.json()["version"]}
    assert server.http.get("/v1/orders", params=unchanged).status_code == 204


def test_budgets_blocks_and_impossible_rollbacks_reach_people(start, connect, receiver):
    server = start("constraints:\n  safe: {deny: shell}\n" + receiver.as_channel())
    client = connect(server)
    shell, pay = (client.tool(name=name)(lambda: None) for name in ("shell", "pay"))
    with suppress(BudgetSpent), client.run(max_steps=0):
        pay()
    with client.run(), suppress(CallBlocked):
        shell()
    with client.run("doubtful") as run:
        pay()
        run.score("self_consistency", 0.1)
    assert client.flush()
    server.tick()
    paged = sorted(body["data"]["rule"] for body in receiver.taken)
    assert paged == ["blocked_action", "hallucination_detected", "step_limit"]
    assert outcomes(server.run("doubtful")) == [
        ("hallucination_detected", "rollback_last_two_steps", "declined")
    ]


def test_a_report_in_an_evaluation_is_recorded_and_opens_nothing(watch):
    watch.send([event("rule_fired", rule="step_limit", step=3)] * 2, origin="evaluation")
    assert (watch.run()["fired"], watch.incidents()) == ([{"rule": "step_limit", "step": 3}], [])


def test_a_call_that_hangs_and_the_runs_heartbeat_are_seen(watch, connect, background):
    client, began, may_end = connect(watch), threading.Event(), threading.Event()
    hang = client.tool(name="hang")(lambda: began.set() or may_end.wait(30))

    def agent():
        with client.run("r"):
            hang()

    ended = background(agent)
    began.wait(30)
    watch.now += 1
    eventually(lambda: watch.http.get("/v1/runs/r").json().get("open_calls"))
    eventually(lambda: "heartbeat" in [e["type"] for e in watch.every("/v1/runs/r/events")])
    may_end.set()
    ended.result(30)
    client.feedback("r", user_verified=True)
    assert client.flush()
    assert (watch.run()["outcome"], watch.run()["open_calls"]) == ("verified", [])


def test_events_outlast_an_outage_and_the_oldest_make_room(watch, connect):
    roomy, cramped = connect(watch), connect(watch, agent="cramped", buffer_bytes=5000)
    watch.__exit__()
    for client in (roomy, cramped):
        step = client.tool(name="step")(lambda n: n)
        with client.run("roomy" if client is roomy else "cramped"):
            for n in range(100):
                step(n)
        assert not client.flush()
    watch.__enter__()
    eventually(roomy.flush)
    eventually(cramped.flush)
    assert (watch.run("roomy")["tool_calls"], roomy.dropped) == (100, 0)
    kept = watch.run("cramped")
    assert (kept["status"], kept["service"]) == ("completed", "cramped")
    assert cramped.dropped > 50
    assert kept["events"] + cramped.dropped in (102, 103)  # With or without a heartbeat.


def test_large_results_give_way_before_whole_events_do(watch, connect):
    client = connect(watch, buffer_bytes=200_000)
    watch.__exit__()
    read = client.tool(name="read")(lambda n: f"{n:>5}" * 2000)
    with client.run("r"):
        for n in range(100):
            read(n)
    watch.__enter__()
    eventually(client.flush)
    assert (watch.run()["tool_calls"], watch.run()["fired"], client.dropped) == (100, [], 0)
    first, *_, last = (e for e in watch.every("/v1/runs/r/events") if e["type"] == "tool_call")
    assert first["result"] == "    0" * 2000
    assert "left out" in last["result"]


def test_constraints_that_came_in_time_bind_the_first_run_however_slow_to_read(
    start, connect, monkeypatch
):
    read = order_poller.from_document
    is_reading, wait_for_answer = threading.Event(), order_poller.OrderPoller.wait_for_answer

    def read_slowly(*parts):
        is_reading.set()
        time.sleep(0.05)
        return read(*parts)

    def run_out_of_time(poller, _):
        is_reading.wait(30)
        wait_for_answer(poller, 0)

    monkeypatch.setattr(order_poller, "from_document", read_slowly)
    monkeypatch.setattr(order_poller.OrderPoller, "wait_for_answer", run_out_of_time)
    client = connect(start("constraints:\n  safe: {deny: shell}\n"))
    with client.run(), pytest.raises(CallBlocked):
        client.tool(name="shell")(lambda: None)()


def test_built_in_rules_that_stood_in_for_an_absent_server_add_no_incident(watch, connect):
    watch.__exit__()
    client = connect(watch)
    assert calls_until_killed(client) == 7
    watch.__enter__()
    eventually(client.flush)
    assert [incident["rule"] for incident in watch.incidents()] == ["stuck_loop"]
    assert outcomes(only_run(watch)) == [("stuck_loop", "kill_agent", "applied")]


def test_a_server_that_refuses_or_never_answers_breaks_nothing(watch, connect, caplog):
    refused = connect(watch, token="wrong")
    assert (calls_until_killed(refused), refused.flush()) == (7, False)
    assert "check KEELWATCH_TOKEN" in caplog.text

    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = SimpleNamespace(url=f"http://127.0.0.1:{silent.getsockname()[1]}")
        unheard = connect(address, startup_wait=0.01)
        assert (calls_until_killed(unheard), unheard.flush(0.01)) == (7, False)
        unheard.close(0)
        assert unheard.dropped > 7


FORKING_AGENT = """
import multiprocessing, os, sys
import keelwatch
keelwatch.Client("unconnected", offline=True)
assert "httpx" not in sys.modules

watch = keelwatch.Client("refund")
step = watch.tool(name="step", timeout=30)(lambda n: n)

def work(name):
    with watch.run(name):
        step(1)

work("before")
child = multiprocessing.get_context("fork").Process(target=work, args=("process",))
child.start()
child.join()
with watch.run("shared"):
    if os.fork() == 0:
        step(2)
        watch.flush()
        os._exit(0)
    os.wait()
    step(3)
print(*{"fastapi", "starlette", "sqlalchemy", "dash", "plotly", "opentelemetry"} & set(sys.modules))
"""


def test_forks_report_once_exit_flushes_and_no_server_code_loads(start):
    server = start(live=True)
    variables = os.environ | {"KEELWATCH_URL": server.url, "KEELWATCH_TOKEN": ADMIN_TOKEN}
    done = subprocess.run(
        [sys.executable, "-c", FORKING_AGENT],
        env=variables,
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert (done.returncode, done.stdout.strip()) == (0, ""), done.stderr
    calls = {
        run["run_id"]: run["tool_calls"] for run in server.every("/v1/runs", status="completed")
    }
    assert calls == {"before": 1, "process": 1, "shared": 2}


def test_spans_of_a_reported_run_do_not_make_a_second_run(start, connect):
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor

    server, provider = start(live=True), TracerProvider()
    exporter = OTLPSpanExporter(
        f"{server.url}/v1/traces", headers={"authorization": f"Bearer {ADMIN_TOKEN}"}
    )
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    client = connect(server, tracer_provider=provider)

    def traced():
        attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "refund"}
        provider.get_tracer("test").start_span("invoke_agent", attributes=attributes).end()

    with suppress(RunKilled), client.run("reported"):
        traced()
    assert client.flush()
    assert len(server.every("/v1/runs")) == 1
    traced()
    provider.shutdown()
    assert len(server.every("/v1/runs")) == 2


def test_log_records_of_a_reported_run_are_marked_too(monkeypatch):
    from opentelemetry import logs
    from opentelemetry.sdk.logs import LoggerProvider, export

    provider, exporter = LoggerProvider(), export.InMemoryLogRecordExporter()
    provider.add_log_record_processor(export.BatchLogRecordProcessor(exporter))
    monkeypatch.setattr(logs, "get_logger_provider", lambda: provider)
    with offline().run():
        provider.get_logger("test").emit(body="inside")
    provider.get_logger("test").emit(body="outside")
    assert provider.force_flush()
    records = [emitted.log_record for emitted in exporter.get_finished_logs()]
    provider.shutdown()
    assert [dict(record.attributes) for record in records] == [{"keelwatch.skip": True}, {}]
