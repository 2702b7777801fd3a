"""Spans stored per second on the shared fleet, beside MLflow where MLFLOW_VENV names its venv."""

import os
import re
import runpy
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from benchmarks.support.load import fresh_server
from benchmarks.support.report import Report
from tests.support.client import ADMIN_TOKEN

BENCH = Path(__file__).parents[2] / "shared/bench"
RUNS, LIVE = 10_000, 1000


def main():
    if not BENCH.exists():
        print("Skipped: there is no shared fleet")
        return 0
    report = Report()
    rate, per_cpu_second = _own_rates(runpy.run_path(str(BENCH / "otlp_load.py")))
    report.figure("OTLP, 1,000 runs live, built-in rules", rate, "spans/s")
    report.figure("  for each second of the server's CPU", per_cpu_second, "spans")
    if venv := os.environ.get("MLFLOW_VENV"):
        peer_rate, peer_per_cpu_second = _peer_rates(venv)
        report.figure("MLflow", peer_rate, "spans/s")
        report.figure("  for each second of its CPU", peer_per_cpu_second, "spans")
        report.figure("Keelwatch over MLflow", rate / peer_rate, "times", at_least=25)
    else:
        print("Set MLFLOW_VENV to a virtual environment with MLflow to compare")
    return report.missed


def _own_rates(load):
    """From a new server's first request, so starting its worker processes is included."""
    bodies, spans = load["fleet"](RUNS, seed=1, live=LIVE), RUNS * load["SPANS_PER_RUN"]
    with fresh_server() as server:
        server.get("/readyz")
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
