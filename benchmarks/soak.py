"""Ten minutes of steady load with retention at work: memory and disk must level off."""

import asyncio

from benchmarks.support.fleet import Fleet
from benchmarks.support.load import disk, fresh_server, memory, post_all
from benchmarks.support.report import Report

EVENTS_PER_SECOND = 8000
RETENTION = "retention: {content: {keep: 1m}, events: {keep: 2m}, runs: {keep: 2m}}"


def main():
    report, fleet, minutes = Report(), Fleet(seed=12), []
    with fresh_server(RETENTION) as server:
        for _ in range(10):
            bodies = (fleet.batch(500) for _ in range(60 * EVENTS_PER_SECOND // 500))
            took = asyncio.run(post_all(server, bodies, 4, interval=500 / EVENTS_PER_SECOND))
            minutes.append((memory(server), disk(server) / 1e6, 60 * EVENTS_PER_SECOND / took))
    (memory_before, disk_before, _), (memory_after, disk_after, _) = minutes[3], minutes[-1]
    report.figure("The slowest minute", min(speed for *_, speed in minutes), "events/s")
    report.figure("Memory after 4 minutes", memory_before, "MiB")
    report.figure(
        "  and after 10, as a share of that", 100 * memory_after / memory_before, "%", under=110
    )
    report.figure("Disk after 4 minutes", disk_before, "MB")
    report.figure(
        "  and after 10, as a share of that", 100 * disk_after / disk_before, "%", under=110
    )
    return report.missed
