"""Start-up, memory, ingest rate and disk use, with the built-in rules on."""

import time
from statistics import median

from benchmarks.support.fleet import Fleet
from benchmarks.support.load import disk, fresh_server, memory, rate
from benchmarks.support.report import Report

SAMPLE = 500_000
STORED = 5_000_000


def main():
    report = Report()
    began = time.perf_counter()
    with fresh_server() as server:
        server.get("/readyz")
        report.figure("Ready, on a new store", time.perf_counter() - began, "s", under=3)
        time.sleep(3)
        report.figure("Memory when idle", memory(server), "MiB", under=250)
        singles = rate(server, Fleet(seed=1), 50_000, batch=1, senders=32)
        report.figure("Single events, 32 clients", singles, "requests/s", at_least=2500)

    with fresh_server() as server:
        wide = rate(server, Fleet(seed=2, services=200, tools=20), SAMPLE)
        report.figure("Batches of 500, 200 services of 20 tools", wide, "events/s")

    with fresh_server() as server:
        fleet = Fleet(seed=3)
        report.figure("An event on the wire", len(Fleet(seed=3).batch(10_000)) / 10_000, "bytes")
        empty = rate(server, fleet, SAMPLE)
        report.figure("Batches of 500, 4 senders, empty store", empty, "events/s", at_least=20_000)
        rate(server, fleet, STORED - SAMPLE)
        # Taking turns with an empty store, so that a busy spell of the machine falls on both.
        with fresh_server() as other:
            others, part = Fleet(seed=3), SAMPLE // 5
            pairs = [(rate(other, others, part), rate(server, fleet, part)) for _ in range(5)]
        full = median(full for _, full in pairs)
        report.figure("The same with 5 million events stored", full, "events/s")
        share = median(100 * full / empty for empty, full in pairs)
        report.figure("  as a share of an empty store's rate", share, "%", at_least=85)
        report.figure("Memory after that", memory(server), "MiB")
        server.stop()
        report.figure("An event on disk", disk(server) / (STORED + SAMPLE), "bytes", under=1000)
    return report.missed
