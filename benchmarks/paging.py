"""From sending the event that breaches a rule to its webhook's arrival."""

import asyncio
import json
import random
import time
from itertools import takewhile

from benchmarks.support.fleet import Fleet
from benchmarks.support.load import Connection, fresh_server, post_all, rate
from benchmarks.support.report import Report, percentile
from tests.support.events import THREE_RULES, call, loop
from tests.support.receiver import Receiver

PAGES = 300


def main():
    report = Report()
    with Receiver() as receiver, fresh_server(THREE_RULES + receiver.as_channel()) as server:
        idle = asyncio.run(_waits(server, receiver, "idle"))
        report.figure("Idle, median", percentile(idle, 50), "ms")
        report.figure("Idle, p99", percentile(idle, 99), "ms", under=25)

        fleet = Fleet(seed=4)
        half = rate(server, fleet, 300_000) / 2
        loaded = asyncio.run(_under_load(server, receiver, fleet, half))
        report.figure(f"Beside {half:,.0f} events/s, median", percentile(loaded, 50), "ms")
        report.figure(f"Beside {half:,.0f} events/s, p99", percentile(loaded, 99), "ms", under=150)
    return report.missed


async def _waits(server, receiver, name):
    connection = await Connection().open(server)
    waits, rng = [], random.Random(5)
    for number in range(PAGES):
        # A service of its own each time, so that each breach opens an incident.
        run = {"run_id": f"{name}-{number}", "service": f"{name}-{number}"}
        await connection.post(json.dumps(loop(times=6, **run)).encode())
        await asyncio.sleep(rng.uniform(0.01, 0.06))
        seen, began = len(receiver.requests), time.perf_counter()
        await connection.post(json.dumps(call(**run)).encode())
        await asyncio.to_thread(
            receiver.wait_until, lambda seen=seen: len(receiver.requests) > seen
        )
        assert receiver.requests[seen].body["data"]["service"] == run["service"]
        waits.append((receiver.requests[seen].arrived_at - began) * 1000)
    connection.close()
    return waits


async def _under_load(server, receiver, fleet, events_per_second):
    probe = asyncio.create_task(_waits(server, receiver, "loaded"))
    bodies = takewhile(lambda _: not probe.done(), (fleet.batch(500) for _ in range(20_000)))
    await post_all(server, bodies, senders=4, interval=500 / events_per_second)
    return await probe
