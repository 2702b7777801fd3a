"""A large rule file with its tests and backtests, and a service that is deployed all day long."""

import json
import signal
import time
from random import Random

from benchmarks.support.laps import COMMAND_MS, INSTANT_MS
from benchmarks.support.load import command, fresh_server
from tests.support.events import call, finished
from tests.support.releases import GitHub

# Every service has these ten rules of its own. In the history, only `long` is ever true.
RULES = {
    "long": "steps > 8",
    "dear": "cost > $5 or tokens > 200k",
    "idle": "idle_time > 10m",
    "failing": "error_streak > 4 and steps > 5",
    "stuck": "num_steps_without_progress > 5",
    "unsure": 'score("faithfulness") < 0.3',
    "slow": "tool_latency_p95 > 20s",
    "flaky": "tool_error_rate > 30%",
    "dropped": "task_completion_rate < baseline(task_completion_rate, 1d) - 20%",
    "burning": "burn_rate(99%) > 14",
}
STEPS = 9
RUNS_PER_RELEASE = 20


def measure(laps):
    with fresh_server(rule_file(1)) as server:
        _rule_files(laps, server)
        _history(laps, server)
    with (
        GitHub() as github,
        fresh_server(f"releases: {{rollback: {github.as_deployer()}}}") as server,
    ):
        _releases(laps, server, github)


def rule_file(services):
    rules = (
        f"  {name}_{number}:\n    condition: '{condition}'\n    severity: warning\n"
        f"    match: {{service: service-{number}}}\n    summary: '{name} in {{service}}'\n"
        for number in range(services)
        for name, condition in RULES.items()
    )
    return "incidents:\n" + "".join(rules)


def send(server, events):
    for start in range(0, len(events), 5000):
        assert not server.send(events[start : start + 5000])["rejected"]


def _rule_files(laps, server):
    services, tests = 5 * laps.size, 50 * laps.size
    rules = len(RULES) * services
    load = f"{rules} rules"

    server.config_file.write_text(rule_file(services))
    with laps.time("Reload the rules", "SIGHUP", load, limit_ms=INSTANT_MS):
        server.process.send_signal(signal.SIGHUP)
        while len(server.get("/v1/rules")["items"]) != rules:
            time.sleep(0.05)
    with laps.time("Check a rule file", "CLI", load, limit_ms=COMMAND_MS):
        checked = command(server, "rules", "check", server.config_file)
    assert checked.endswith(f"ok, {rules} rules\n"), checked

    stories = (
        f"  - name: test {number}\n    expect: [long_{service}, idle_{service}]\n    events:\n"
        f"      - {{type: tool_call, service: service-{service}, tool: search, "
        f"args: 'page {{n}}', result: ok, repeat: {STEPS}}}\n      - {{wait: 11m}}\n"
        for number in range(tests)
        for service in [number % services]
    )
    file = server.config_file.with_name("tests.yaml")
    file.write_text("tests:\n" + "".join(stories))
    with laps.time("Test rules", "CLI", f"{tests} tests of {rules} rules"):
        tested = command(server, "rules", "test", file)
    assert tested.endswith(f"{tests} passed, 0 failed\n"), tested


def _history(laps, server):
    """Six days of runs that each take one step too many."""
    services, runs = 5 * laps.size, 1000 * laps.size
    rng, now, events = Random(1), time.time(), []
    for number in range(runs):
        run_id, started_at = f"run-{number}", now - 6 * 86400 * (1 - number / runs)
        steps = [
            call(run_id, tool=f"tool_{step % 4}", args=step, duration_ms=rng.lognormvariate(5, 1))
            for step in range(STEPS)
        ]
        events += [
            item | {"service": f"service-{number % services}", "time": started_at + position}
            for position, item in enumerate([*steps, finished(run_id)])
        ]
    send(server, events)
    file = server.config_file.with_name("runs.jsonl")
    file.write_text("\n".join(map(json.dumps, events)))
    rules = len(RULES) * services

    load = f"{rules} rules, {runs:,} firings"
    with laps.time("Rule status", "API", load, limit_ms=INSTANT_MS):
        status = server.get("/v1/rules", since="7d")
    assert sum(rule["firings"] for rule in status["items"]) == runs
    with laps.time("Rule status", "CLI", load, limit_ms=COMMAND_MS):
        listed = command(server, "rules", "list")
    assert len(listed.splitlines()) == rules + 1, listed

    load = f"{rules} rules, {len(events):,} events"
    with laps.time("Backtest", "API", load):
        result = server.post("/v1/rules/backtest", {})
    assert sum(rule["firings"] for rule in result["rules"]) == runs
    with laps.time("Backtest one condition", "CLI", f"{len(events):,} events"):
        tried = command(server, "rules", "backtest", "--condition", "steps > 8", "--json")
    assert json.loads(tried)["completed_runs_killed"] == runs
    with laps.time("Backtest a file", "CLI", load):
        read = command(server, "rules", "backtest", server.config_file, "--file", file, "--json")
    assert [rule["firings"] for rule in json.loads(read)["rules"]] == [
        rule["firings"] for rule in result["rules"]
    ]


def _releases(laps, server, github):
    """Many short-lived releases, then a stable one beside a canary that fails twice as often."""
    count, runs, now = 200 * laps.size, 1000 * laps.size, time.time()
    history = [
        finished(f"old-{n}", release=f"v{n // RUNS_PER_RELEASE}", time=now - 25 * 86400 + 50 * n)
        for n in range(count * RUNS_PER_RELEASE)
    ]
    history += [finished(f"before-{n}", release="stable", time=now - 7200 + n) for n in range(200)]
    history += [
        finished(
            f"new-{n}",
            "failed" if n // 2 % (5 if n % 2 else 10) == 0 else "completed",
            release="canary" if n % 2 else "stable",
            time=now - 3600 + n / 10,
        )
        for n in range(runs)
    ]
    send(server, history)

    load = f"{count:,} releases"
    with laps.time("Discover past releases", "API", load):
        # Each request about the service discovers a few more. Counting them all is the dear part,
        # so it is done equally often at both sizes.
        while len(server.every("/v1/releases", limit=1000)) < count + 2:
            for _ in range(laps.size):
                server.get("/v1/releases", service="refund", limit=1)
    with laps.time("List releases", "API", load, limit_ms=INSTANT_MS):
        page = server.get("/v1/releases", service="refund")
    assert [release["name"] for release in page["items"][:2]] == ["canary", "stable"]
    with laps.time("Compare an old release", "API", load, limit_ms=INSTANT_MS):
        old = server.get("/v1/releases/compare", service="refund", candidate="v7")
    assert (old["baseline"], old["candidate_runs"]) == ("v6", RUNS_PER_RELEASE)

    load += f", {runs:,} runs"
    with laps.time("Gate a release", "API", load, limit_ms=INSTANT_MS):
        gate = server.get("/v1/releases/gate", service="refund", candidate="canary")
    assert (gate["baseline"], gate["verdict"]) == ("stable", "regressed")
    with laps.time("Gate a release", "CLI", load, limit_ms=COMMAND_MS):
        command(server, "releases", "check", "-s", "refund", "--candidate", "canary", exit_code=1)
    with laps.time("Roll back through GitHub", "CLI", load):
        command(server, "releases", "rollback", "canary", "-s", "refund", "--yes")
    assert [sent["client_payload"]["target"] for sent in github.dispatches] == ["stable"]
