"""What the SDK costs an agent, and how soon an operator's order reaches one."""

import asyncio
import logging
import socket
import subprocess
import sys
import time
from statistics import median
from tempfile import TemporaryDirectory
from unittest.mock import patch
from urllib.parse import urlsplit

import psutil

import keelwatch
from benchmarks.support.load import fresh_server
from benchmarks.support.report import Report, percentile
from tests.support.client import ADMIN_TOKEN

RUNS, CALLS_PER_RUN = 200, 25
KILLS = 20
LISTENERS = 2000
CONSTRAINTS = """
constraints:
  known_tools: {match: {service: constrained}, allow: [lookup_order]}
  sane: {match: {service: constrained}, require: "page >= 0 and length(order_id) < 20"}
"""


def main():
    report = Report()
    logging.getLogger("keelwatch").setLevel(logging.ERROR)
    report.figure("import keelwatch", _seconds_to("import keelwatch") * 1000, "ms", under=150)
    ready = _seconds_to("import keelwatch; keelwatch.Client('a', offline=True)")
    report.figure("  and make a Client", ready * 1000, "ms")

    with TemporaryDirectory() as cache, patch.dict("os.environ", XDG_CACHE_HOME=cache):
        with socket.create_server(("127.0.0.1", 0)) as silent:
            url = f"http://127.0.0.1:{silent.getsockname()[1]}"
            _added_time(report, "server never answers", url)
        _added_time(report, "server down", url)
        with fresh_server(CONSTRAINTS) as server:
            _added_time(report, "server up", server.url)
            _added_time(report, "async", server.url, is_async=True)
            _added_time(report, "two constraints", server.url, agent="constrained")
            _added_time(report, "sync with a timeout", server.url, timeout=10)
            asyncio.run(_orders(report, server))
    return report.missed


def _seconds_to(statement):
    script = f"import time; t = time.perf_counter(); {statement}; print(time.perf_counter() - t)"
    return median(float(subprocess.check_output([sys.executable, "-c", script])) for _ in range(5))


def lookup_order(order_id, page):
    return {"order_id": order_id, "page": page, "total": 42.5, "items": ["a lamp", "two bulbs"]}


async def lookup_order_async(order_id, page):
    return lookup_order(order_id, page)


def _added_time(report, name, url, *, agent="refund", is_async=False, timeout=None):
    watch = keelwatch.Client(agent, url=url, token=ADMIN_TOKEN)
    bare = lookup_order_async if is_async else lookup_order
    guarded = watch.tool(name="lookup_order", timeout=timeout)(bare)

    async def microseconds(tool):
        times = []
        for _ in range(RUNS):
            async with watch.run():
                for page in range(CALLS_PER_RUN):
                    began = time.perf_counter()
                    await tool("A-1001", page) if is_async else tool("A-1001", page)
                    times.append((time.perf_counter() - began) * 1e6)
        return median(times)

    added = asyncio.run(microseconds(guarded)) - asyncio.run(microseconds(bare))
    watch.close(1)
    report.figure(f"Added to a tool call at the median, {name}", added, "µs", under=100)


async def _orders(report, server):
    """Kills a run that sends nothing, while the agents of another service hold polls open."""
    version = server.get("/v1/orders", service="others")["version"]
    polls = [await _open_poll(server, version) for _ in range(LISTENERS)]
    await asyncio.sleep(2)
    process = psutil.Process(server.process.pid)
    process.cpu_percent()
    await asyncio.sleep(5)
    report.figure(f"Server CPU with {LISTENERS:,} agents listening", process.cpu_percent(), "%")

    with keelwatch.Client("refund", url=server.url, token=ADMIN_TOKEN) as watch:
        delays = [await _time_a_kill(watch, server, number) for number in range(KILLS)]
    report.figure("From an operator's kill to the agent, median", median(delays), "ms")
    report.figure("  at worst", percentile(delays, 100), "ms", under=1000)

    began = time.perf_counter()
    await asyncio.to_thread(server.post, "/v1/holds", {"kind": "pause", "service": "others"})
    for reader, writer in polls:
        assert b" 200 " in await reader.readline()
        writer.close()
    everyone = (time.perf_counter() - began) * 1000
    report.figure(f"From a pause to all {LISTENERS:,} of its agents", everyone, "ms", under=1000)


async def _open_poll(server, version):
    address = urlsplit(server.url)
    reader, writer = await asyncio.open_connection(address.hostname, address.port)
    writer.write(
        f"GET /v1/orders?service=others&wait=30&version={version} HTTP/1.1\r\n"
        f"host: localhost\r\nauthorization: Bearer {ADMIN_TOKEN}\r\n\r\n".encode()
    )
    return reader, writer


async def _time_a_kill(watch, server, number):
    try:
        async with watch.run() as run:
            # Past the first heartbeat, whose reply could bring the kill, and off the polls' beat.
            await asyncio.sleep(0.45 + number * 0.013)
            await asyncio.to_thread(watch.flush)
            began = time.perf_counter()
            await asyncio.to_thread(server.post, f"/v1/runs/{run.id}/kill")
            await asyncio.sleep(30)
    except keelwatch.RunKilled:
        pass
    return (time.perf_counter() - began) * 1000
