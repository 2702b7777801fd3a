"""How long a comparison takes in a large store, and what watching many services costs a tick."""

import json
import time
from pathlib import Path
from random import Random
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.support.report import Report
from tests.support.events import event, finished
from tests.support.harness import Harness


def main(runs=400_000, services=200):
    report = Report()
    with TemporaryDirectory() as folder, Harness(Path(folder)) as server:
        _compare(report, server, runs)
    with TemporaryDirectory() as folder, Harness(Path(folder)) as server:
        _watch(report, server, services)
    return report.missed


def _run(random, run_id, at, **fields):
    is_good = random.random() < 0.89
    verdict = random.random() < 0.9 if random.random() < 0.3 else None
    return [
        event("model_call", run_id, time=at, model="gpt-4o", input_tokens=900, **fields),
        finished(run_id, "completed" if is_good else "failed", time=at, user_verified=verdict),
    ]


def _send(server, events):
    server.http.post("/v1/events", content=json.dumps(events)).raise_for_status()


def _compare(report, server, runs):
    """The worst case: all runs are of one service, with feedback, and a 2% canary among them."""
    random, began = Random(1), server.now - runs / 10
    for start in range(0, runs, 5000):
        events = []
        for n in range(start, min(runs, start + 5000)):
            release = "v2" if n > runs / 10 and random.random() < 0.02 else "v1"
            events += _run(random, f"run-{n}", began + n / 10, release=release)
        _send(server, events)
        server.server.ticker.check_windows()
    waits = []
    for _ in range(9):
        asked = time.perf_counter()
        server.get("/v1/releases/compare", service="refund", baseline="v1", candidate="v2")
        waits.append((time.perf_counter() - asked) * 1000)
    report.figure(f"A comparison among {runs:,} runs, median", median(waits), "ms", under=300)
    report.figure(f"A comparison among {runs:,} runs, slowest", max(waits), "ms")


def _watch(report, server, services):
    random = Random(2)

    def second(release, runs):
        server.now += 1
        events = []
        for service in range(services):
            for n in range(runs):
                names = {"service": f"service-{service}", "release": release}
                events += _run(random, f"{service}/{server.now}/{n}", server.now, **names)
        _send(server, events)
        server.server.ticker.tick()
        server.server.ticker.check_windows()
        used = time.thread_time()
        server.server.ticker.do_duties(*server.server.releases.duties)
        return (time.thread_time() - used) * 1000

    for _ in range(10):
        second("v1", 10)
    steady = [second("v1", 1) for _ in range(30)]
    report.figure(f"{services} busy services, CPU a tick", sum(steady) / 30, "ms", under=50)
    deploying = [second("v2", 1) for _ in range(30)]
    report.figure(f"{services} releases at once, CPU a tick", sum(deploying) / 30, "ms", under=200)
