"""The SDK under heavy agents, operators' orders to thousands of runs, and evaluation."""

import asyncio
import json
import logging
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import yaml

import keelwatch
from benchmarks.support.laps import COMMAND_MS, INSTANT_MS
from benchmarks.support.load import command, fresh_server
from tests.support.chat_model import ChatModel
from tests.support.client import ADMIN_TOKEN

AGENT = """
import keelwatch

watch = keelwatch.Client("tested", release="v1")
lookup = watch.tool(name="lookup", read_only=True)(lambda task, page: f"page {page}")

def run(task):
    return f"{task}: {[lookup(task, page) for page in range(10)]}"
"""


def measure(laps):
    logging.getLogger("keelwatch").setLevel(logging.ERROR)
    with TemporaryDirectory() as name, patch.dict("os.environ", XDG_CACHE_HOME=name):
        _backlog(laps)
        with fresh_server(_constraints(50 * laps.size)) as server:
            for part in (_long_run, _large_values, _threads, _verified_tasks, _constrained):
                with _client(server.url, part.__name__.lstrip("_")) as watch:
                    part(laps, server, watch)
                    assert watch.dropped == 0
            with _client(server.url, "fleet") as watch:
                asyncio.run(_orders(laps, server, watch))
            _scenarios(laps, server, Path(name))
            _harbor(laps, server, Path(name) / "job")


def _client(url, agent, **options):
    return keelwatch.Client(agent, url=url, token=ADMIN_TOKEN, startup_wait=30, **options)


def _constraints(count):
    """Nine in ten are about one tool each. The rest bind every call."""
    kinds = [{"require": "page >= 0"}] * 8 + [{"after": "log_in", "same": "page"}]
    entries = [{"tool": f"tool_{n}", **kinds[n % 9]} for n in range(count * 9 // 10)]
    entries += [{"deny": f"admin_{n}_*"} for n in range(count // 10)]
    named = {f"c{n}": {"match": {"service": "constrained"}, **c} for n, c in enumerate(entries)}
    approval = {"match": {"service": "fleet"}, "needs_approval": True}
    return yaml.safe_dump({"constraints": named | {"ask_first": approval}})


def read_page(page, text=None):
    return text or {"page": page, "items": ["a lamp", "two bulbs"]}


def _backlog(laps):
    runs = 500 * laps.size
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with _client(f"http://127.0.0.1:{port}", "backlog") as watch:
        tool = watch.tool(read_page)
        for _ in range(runs):
            with watch.run():
                for page in range(10):
                    tool(page)
        with fresh_server(flags=("--port", str(port))) as server:
            with laps.time("Flush after an outage", "SDK", f"{runs * 12:,} events"):
                assert watch.flush(120)
            assert server.summary()["ended"] == runs


def _long_run(laps, server, watch):
    steps, tool = 5000 * laps.size, watch.tool(read_page)
    with laps.time("One long run, stored", "SDK", f"{steps:,} steps"):
        with watch.run(state={"plan": ["read", "answer"]}) as run:
            for page in range(steps):
                run.state["page"] = tool(page)["page"]
        assert watch.flush(120)
    assert server.run(run.id)["tool_calls"] == steps


def _large_values(laps, server, watch):
    calls, tool = 20 * laps.size, watch.tool(read_page)
    rows = [{"id": n, "name": f"customer {n}", "tags": ["new", "eu"]} for n in range(18_000)]
    with laps.time("Large arguments and results", "SDK", f"{calls} calls, 1 MB each way"):
        with watch.run() as run:
            for page in range(calls):
                tool(page, [page, *rows] if page % 2 else f"line {page:>4}\n" * 100_000)
        assert watch.flush(120)
    assert server.run(run.id)["tool_calls"] == calls


def _threads(laps, server, watch):
    threads, tool = 20 * laps.size, watch.tool(timeout=60)(read_page)

    def task(_):
        with watch.run() as run:
            for page in range(10):
                tool(page)
                run.model_call(model="gpt-4o", input_tokens=900, output_tokens=40)

    with laps.time("Runs on threads", "SDK", f"{threads} threads, {threads * 5:,} runs"):
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(task, range(threads * 5)))
        assert watch.flush(120)
    assert server.summary(service="threads")["ended"] == threads * 5


def _verified_tasks(laps, server, _):
    """The verifier's model takes 200 ms to answer, and vetoes the second call."""
    tasks = 50 * laps.size

    def model(prompt):
        time.sleep(0.2)
        return json.dumps({"veto": "forbidden" in prompt, "confidence": 1})

    async def fetch(name):
        return name

    async def task(watch):
        async with watch.run():
            await watch.tool(fetch)("allowed")
            await watch.tool(fetch)("forbidden")

    async def together(watch):
        return await asyncio.gather(*(task(watch) for _ in range(tasks)), return_exceptions=True)

    verifier = keelwatch.Verifier(model, progress=False)
    with (
        _client(server.url, "verified", verifier=verifier) as watch,
        laps.time("Async runs with a verifier", "SDK", f"{tasks} at once"),
    ):
        endings = asyncio.run(together(watch))
    assert [type(ending) for ending in endings] == [keelwatch.CallBlocked] * tasks


def _constrained(laps, _, watch):
    tools = [watch.tool(name=f"tool_{n}")(read_page) for n in range(5)]
    load = f"{50 * laps.size} constraints"
    with laps.time("The first run", "SDK", load, limit_ms=INSTANT_MS), watch.run():
        tools[0](0)
    blocked = 0
    with laps.time("2,000 constrained calls", "SDK", load):
        for _ in range(100):
            with watch.run():
                for page in range(-1, 19):
                    try:
                        tools[page % 5](page)
                    except keelwatch.CallBlocked:
                        blocked += 1
    assert blocked == 100


async def _orders(laps, server, watch):
    """Every run of a fleet waits for approval, and then an operator kills them all."""
    runs = 300 * laps.size
    load = f"{runs:,} waiting runs"

    @watch.tool
    async def pay(amount):
        raise AssertionError("nobody approved it")

    async def task(amount):
        try:
            async with watch.run():
                await pay(amount)
        except keelwatch.RunKilled as stop:
            return stop.rule

    def operate():
        assert watch.flush(120)
        with laps.time("List approvals", "API", load, limit_ms=INSTANT_MS):
            page = server.get("/v1/approvals", limit=1000)["items"]
        assert len(page) == min(runs, 1000)
        path = f"/v1/incidents/{page[0]['incident_id']}/kill"
        with laps.time("Kill an incident's runs", "API", load, limit_ms=INSTANT_MS):
            assert len(server.post(path)["items"]) == runs

    fleet = asyncio.gather(*map(task, range(runs)))
    while server.summary(service="fleet")["runs"] < runs:
        await asyncio.sleep(0.2)
    await asyncio.to_thread(operate)
    with laps.time("Until each has stopped", "SDK", load):
        assert await fleet == ["operator"] * runs
    assert watch.flush(120)
    with laps.time("Report on actions", "CLI", f"{2 * runs:,} directives", limit_ms=COMMAND_MS):
        report = json.loads(command(server, "actions", "report", "--service", "fleet", "--json"))
    assert [row["applied"] for row in report] == [runs, runs]


def _scenarios(laps, server, folder):
    count = 50 * laps.size
    example = {
        "name": "refund",
        "input": "Please refund order {order}, because it never came.",
        "vary": {"order": [f"A-{1000 + n}" for n in range(count)]},
        "expect": {"contains": "{order}", "tools": "lookup"},
        "rubric": [{"name": "polite", "description": "It apologises"}],
    }
    agent, few, many = (folder / name for name in ("agent.py", "few.json", "many.yaml"))
    agent.write_text(AGENT)
    few.write_text(json.dumps([example]))
    options = ("--examples", few, "--count", count, "--fault-rate", 0, "-o", many)
    with ChatModel() as judge, laps.time("Generate and run a suite", "CLI", f"{count} scenarios"):
        judge.reply = lambda _: '{"score": 0.9, "reason": "It does."}'
        command(server, "scenarios", "generate", *options)
        printed = command(server, "test", "--agent", agent, "--scenarios", many, *judge.options)
    assert f"100% passed ({count} of {count})" in printed
    assert len(judge.prompts) == count


def _harbor(laps, server, job):
    trials = 50 * laps.size
    for number in range(trials):
        folder = job / f"task-{number}__1"
        (folder / "agent").mkdir(parents=True)
        rewards = {"rewards": {"reward": number % 2}}
        result = {"task_name": f"task-{number}", "verifier_result": rewards}
        (folder / "result.json").write_text(json.dumps(result))
        steps = [_harbor_step(step) for step in range(1, 41)]
        trajectory = {"schema_version": "ATIF-v1.4", "agent": {"name": "solver"}, "steps": steps}
        (folder / "agent/trajectory.json").write_text(json.dumps(trajectory | {"session_id": "s"}))
    with laps.time("Import a Harbor job", "CLI", f"{trials} trials of 40 steps"):
        printed = command(server, "evaluations", "import", job, "-s", "solver", "--release", "v1")
    assert f"50% passed ({trials // 2} of {trials})" in printed
    runs = server.every("/v1/runs", service="solver", origin="evaluation")
    assert [run["tool_calls"] for run in runs] == [40] * trials


def _harbor_step(number):
    call = {"tool_call_id": str(number), "function_name": "bash", "arguments": {"line": number}}
    seen = {"source_call_id": str(number), "content": f"test_{number} passed\n" * 100}
    return {
        "step_id": number,
        "source": "agent",
        "message": "",
        "tool_calls": [call],
        "observation": {"results": [seen]},
    }
