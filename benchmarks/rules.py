"""What rules cost: at ingest, in a tick, and in a backtest."""

import asyncio
import random
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.support.fleet import Fleet
from benchmarks.support.load import fresh_server, post_all, rate
from benchmarks.support.report import Report
from keelwatch.cli.hosting import _tune_interpreter
from keelwatch.rules.rulebook import builtin_rules, builtin_text
from tests.support.harness import Harness

SAMPLE = 200_000


def main():
    report = Report()
    _ingest(report)
    _backtests(report)
    _tick(report)
    return report.missed


def hundred_rules():
    """The built-in ones, and more of every shape that a healthy fleet does not trip."""
    rng = random.Random(0)
    shapes = [
        "steps > {n}",
        "tokens > {n}k",
        "cost > ${n}",
        "duration > {n}m",
        "idle_time > {n}m",
        'calls("tool_{small}") > {n}',
        "errors > {n} or error_streak > {n}",
        "steps > 3 and num_steps_without_progress > {n}",
        'score("faithfulness") < 0.{n}',
        "tool_errors / steps > 90% and steps > {n}",
        'label("tier") == "gold" and cost > ${n}',
        "tool_latency_p95 > {n}s",
        "task_completion_rate < 1.{n}%",
    ]
    rules = "".join(
        f"  extra_{number}:\n    severity: warning\n    condition: '"
        + shapes[number % len(shapes)].format(n=rng.randint(30, 99), small=rng.randrange(9))
        + "'\n"
        for number in range(100 - len(builtin_rules()))
    )
    return builtin_text().replace("\nincidents:\n", f"\nincidents:\n{rules}")


def _ingest(report):
    """Taking turns, so that a busy spell of the machine falls on both."""
    with fresh_server() as few, fresh_server(hundred_rules()) as many:
        fleets = Fleet(seed=6), Fleet(seed=6)
        pairs = [
            (rate(few, fleets[0], SAMPLE // 2), rate(many, fleets[1], SAMPLE // 2))
            for _ in range(5)
        ]
    report.figure("Ingest with 100 rules", median(many for _, many in pairs), "events/s")
    share = median(100 * many / few for few, many in pairs)
    report.figure("  as a share of the rate with the built-in rules", share, "%", at_least=70)


def _backtests(report):
    for name, events, seconds in (("an hour", 1_000_000, 3600), ("30 days", 1_000_000, 30 * 86400)):
        with fresh_server() as server:
            fleet, batches, start = Fleet(seed=7, live=100), events // 500, time.time() - seconds
            step = seconds / events
            asyncio.run(
                post_all(
                    server,
                    (fleet.batch(500, start + n * 500 * step, step) for n in range(batches)),
                    1,
                )
            )
            time.sleep(5)
            began = time.perf_counter()
            server.http.timeout = 600
            result = server.post("/v1/rules/backtest", {"since": "31d"})
            speed = result["events"] / (time.perf_counter() - began)
        assert result["events"] == events
        report.figure(f"Backtest, a million events over {name}", speed, "events/s", at_least=50_000)


def _tick(report):
    with TemporaryDirectory() as folder, Harness(Path(folder)) as server:
        fleet, ticks = Fleet(seed=8, services=200, tools=20), []
        # As `keelwatch serve` does. Otherwise each full collection walks every imported module.
        _tune_interpreter()
        # Six minutes of 3,000 events a second fill every tool's window, and every service's.
        for _ in range(180):
            server.now += 2
            server.http.post("/v1/events", content=fleet.batch(6000, server.now)).raise_for_status()
            began = time.perf_counter()
            server.tick()
            ticks.append(time.perf_counter() - began)
    report.figure(
        "A tick over 200 services of 20 tools, worst of the last 30", max(ticks[-30:]), "s", under=1
    )
