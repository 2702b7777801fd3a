"""Spans stored per second on the shared fleet, beside MLflow where MLFLOW_VENV names its venv."""

import os
import re
import runpy
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from urllib.parse import urlsplit

import psutil

from benchmarks.support.load import fresh_server
from benchmarks.support.report import Report
from tests.support.client import ADMIN_TOKEN

BENCH = Path(__file__).parents[2] / "shared/bench"
RUNS, LIVE, ROUNDS = 10_000, 1000, 5


def main():
    if not BENCH.exists():
        print("Skipped: there is no shared fleet")
        return 0
    load, venv = runpy.run_path(str(BENCH / "otlp_load.py")), os.environ.get("MLFLOW_VENV")
    bodies = load["fleet"](RUNS, seed=1, live=LIVE)
    own, peer = [], []
    for _ in range(ROUNDS):
        own.append(_own_rates(load, bodies))
        peer += [_peer_rates(venv)] if venv else []

    report = Report()
    _report_rates(report, "OTLP, 1,000 runs live, built-in rules", own)
    if not peer:
        print("Set MLFLOW_VENV to a virtual environment with MLflow to compare")
        return 0
    _report_rates(report, "MLflow", peer)
    ratios = [ours / theirs for (ours, _), (theirs, _) in zip(own, peer, strict=True)]
    report.figure("Keelwatch over MLflow, the median round", median(ratios), "times", at_least=25)
    report.figure("  the worst round", min(ratios), "times")
    report.figure("  the best round", max(ratios), "times")
    return report.missed


def _report_rates(report, name, rounds):
    rates, per_cpu_second = zip(*rounds, strict=True)
    report.figure(name, median(rates), "spans/s")
    report.figure("  for each second of the server's CPU", median(per_cpu_second), "spans")


def _own_rates(load, bodies):
    spans = RUNS * load["SPANS_PER_RUN"]
    with fresh_server() as server:
        server.get("/readyz")
        time.sleep(3)  # As the peer's script does.
        cpu_before, began = _cpu_seconds(server), time.perf_counter()
        headers = {"authorization": f"Bearer {ADMIN_TOKEN}"}
        load["post_all"](urlsplit(server.url).port, bodies, headers)
        took, cpu = time.perf_counter() - began, _cpu_seconds(server) - cpu_before
        summary = server.summary()
        # The root span makes two events: the run's start and its finish.
        assert (summary["ended"], summary["events"]) == (RUNS, spans + RUNS), summary
    return spans / took, spans / cpu


def _cpu_seconds(server):
    process = psutil.Process(server.process.pid)
    return sum(sum(each.cpu_times()[:2]) for each in (process, *process.children(recursive=True)))


def _peer_rates(venv):
    command = [sys.executable, "-B", str(BENCH / "peer_rate.py"), "mlflow", venv]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    rates = re.search(r"(\d+) spans/s; (\d+) spans per CPU-second", printed)
    return int(rates[1]), int(rates[2])
