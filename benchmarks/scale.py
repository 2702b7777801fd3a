"""PostgreSQL beside SQLite, and memory with many runs and with one long run."""

import asyncio
import json
from statistics import median

from benchmarks.support.fleet import Fleet
from benchmarks.support.load import fresh_server, memory, post_all, rate
from benchmarks.support.report import Report
from tests.support.events import call
from tests.support.postgres import Postgres, find_postgres


def main():
    report = Report()
    _postgres(report)
    with fresh_server() as server:
        rate(server, Fleet(seed=9, live=10_000), 200_000)
        before = memory(server)
        speed = rate(server, Fleet(seed=10, live=100_000), 400_000)
        assert server.summary()["running"] >= 100_000
        report.figure("Ingest with 100,000 live runs", speed, "events/s")
        report.figure("Memory with 10,000 live runs", before, "MiB")
        report.figure(
            "  and with 100,000, as a share of that", 100 * memory(server) / before, "%", under=120
        )

    with fresh_server() as server:
        asyncio.run(post_all(server, _steps(0, 20_000), 1))
        before = memory(server)
        took = asyncio.run(post_all(server, _steps(20_000, 100_000), 1))
        assert server.run()["steps"] == 100_000
        report.figure("One run, from one sender", 80_000 / took, "steps/s")
        report.figure("Memory at its step 20,000", before, "MiB")
        report.figure(
            "  and at 100,000, as a share of that", 100 * memory(server) / before, "%", under=120
        )
    return report.missed


def _postgres(report):
    programs = find_postgres()
    if programs is None:
        print("PostgreSQL is not installed, so it is not measured.")
        return
    with (
        Postgres(programs, durable=True) as cluster,
        fresh_server() as lite,
        fresh_server(KEELWATCH_DATABASE_URL=cluster.new_database()) as full,
    ):
        fleets = Fleet(seed=11), Fleet(seed=11)
        pairs = [(rate(lite, fleets[0], 100_000), rate(full, fleets[1], 100_000)) for _ in range(5)]
    report.figure("Batches of 500 on PostgreSQL", median(pg for _, pg in pairs), "events/s")
    share = median(100 * pg / sqlite for sqlite, pg in pairs)
    report.figure("  as a share of SQLite's rate in the same run", share, "%", at_least=50)


def _steps(first, last):
    for start in range(first, last, 500):
        steps = (
            call(id=n, args={"page": n}, result=f"{n:0700}") for n in range(start, start + 500)
        )
        yield json.dumps(list(steps)).encode()
