"""The board, figures and run history of a team with many services and a month of short runs."""

import csv
import json
import random
import time
from collections import Counter

import msgspec

from benchmarks.support.laps import COMMAND_MS, INSTANT_MS
from benchmarks.support.load import command, fresh_server
from tests.support import board
from tests.support.events import call, finished, loop

MONTH = 29 * 86400
TOOLS_A_SERVICE = 5
RUNS_A_REQUEST = 1500
NEEDLE = {"agent": "archivist", "labels": {"ticket": "T-1"}}


def measure(laps):
    runs, services, steps = 10_000 * laps.size, 20 * laps.size, 2000 * laps.size
    with fresh_server() as server:
        board.view(server, "settings")
        failed = import_month(server, runs, services)
        _figures(laps, server, runs, services, failed)
        _searches(laps, server, runs, failed)
        _long_run(laps, server, steps)
        _live_services(laps, server, services)


def import_month(server, runs, services):
    """In time order. The oldest run alone is a needle. Returns how many runs failed."""
    rng, began, statuses = random.Random(runs), time.time() - MONTH, Counter()

    def events_of(number):
        service, when = rng.randrange(services), began + (MONTH - 10) * number / runs
        status = "failed" if rng.random() < 0.1 else "completed"
        statuses[status] += 1
        who = NEEDLE if number == 0 else {"agent": "worker", "labels": {"tier": "free"}}
        run = {"run_id": f"run-{number}", "time": when}
        tool = f"tool-{service + rng.randrange(TOOLS_A_SERVICE)}" if number else "shred"
        usage = {"model": "gpt-4o-mini", "input_tokens": 900, "output_tokens": 40}
        place = {"service": f"service-{service}", "release": f"r{number * 4 // runs}"}
        return [
            run | who | place | usage | {"type": "model_call", "duration_ms": 700},
            run | {"type": "tool_call", "tool": tool, "duration_ms": rng.lognormvariate(5, 1)},
            run | {"type": "run_finished", "status": status, "time": when + 2},
        ]

    for first in range(0, runs, RUNS_A_REQUEST):
        numbers = range(first, min(runs, first + RUNS_A_REQUEST))
        body = msgspec.json.encode([event for number in numbers for event in events_of(number)])
        reply = server.http.post("/v1/events", content=body, params={"origin": "imported"})
        assert reply.json()["accepted"] == 3 * len(numbers), reply.text
    return statuses["failed"]


def _figures(laps, server, runs, services, failed):
    load = f"{runs:,} runs of {services} services, just imported"
    with laps.time("Summary", "API", load, limit_ms=INSTANT_MS):
        summary = server.summary()
    assert (summary["ended"], summary["outcomes"]["failed"]) == (runs, failed)

    with laps.time("Overview of 30 days", "board", load, limit_ms=INSTANT_MS):
        shown = board.view(server, "?since=30d")
    assert f"{runs - failed:,} of {runs:,} ended runs" in board.Part(shown["tree"]).text

    tools = services * TOOLS_A_SERVICE + 1
    with laps.time("Tools of 30 days", "board", f"{tools:,} tools", limit_ms=INSTANT_MS):
        shown = board.view(server, "tools?since=30d")
    assert f"of {tools:,}." in board.Part(shown["tree"]).named("Tools").text


def _searches(laps, server, runs, failed):
    load = f"1 of {runs:,} runs"
    for name, value in (("agent", "archivist"), ("label", "ticket=T-1"), ("tool", "shred")):
        with laps.time(f"Find a run by its {name}", "API", load):
            found = server.every("/v1/runs", **{name: value})
        assert [run["run_id"] for run in found] == ["run-0"]

    with laps.time("List every run", "API", f"{runs:,} runs"):
        listed = server.every("/v1/runs", limit=1000)
    assert len({run["run_id"] for run in listed}) == runs

    with laps.time("Failed runs as CSV", "board", f"{failed:,} runs"):
        text = server.http.get("/ui/export/runs.csv?since=30d&outcome=failed").text
    assert [row["status"] for row in csv.DictReader(text.splitlines())] == ["failed"] * failed

    with laps.time("Export every run", "CLI", f"{runs:,} runs"):
        printed = command(server, "export")
    assert printed.count("\n") == 3 * runs

    with laps.time("List the latest runs", "CLI", f"{runs:,} runs", limit_ms=COMMAND_MS):
        printed = command(server, "runs", "list")
    assert f"run-{runs - 1} " in printed


def _long_run(laps, server, steps):
    began, load = time.time() - 1000, f"{steps:,} steps"
    calls = [call("long", args=n, duration_ms=20, time=began + n / 50) for n in range(steps)]
    server.send([*calls, finished("long")])

    with laps.time("A long run's page", "board", load, limit_ms=INSTANT_MS):
        shown = board.view(server, "runs/long")
    assert f"{steps:,}" in board.Part(shown["tree"]).named("Steps").text

    with laps.time("A long run's events", "API", load):
        events = server.every("/v1/runs/long/events", limit=1000)
    assert [event.get("args") for event in events] == [*range(steps), None]

    with laps.time("A long run's events", "CLI", load):
        printed = command(server, "runs", "events", "long", "--json")
    assert len(json.loads(printed)) == steps + 1


def _live_services(laps, server, services):
    for number in range(services):
        where = {"agent": f"service-{number}", "release": "r4"}
        server.send(
            [
                *loop(f"loop-{number}", **where),
                *(finished(f"{number}-{n}", **where) for n in range(20)),
            ]
        )
    with laps.time("Rules and coverage", "board", f"{services} live services", limit_ms=INSTANT_MS):
        shown = board.view(server, "rules")
    rules = board.Part(shown["tree"]).named("Rules in force").rows
    assert {r["Rule"].one("a").text: r["Firings"].text for r in rules}["stuck_loop"] == str(
        services
    )
