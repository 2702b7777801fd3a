"""Posts bodies to a server on loopback, with a client too small to compete with it for the CPU."""

import asyncio
import os
import re
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

import psutil

from tests.support.client import ADMIN_TOKEN
from tests.support.commands import at
from tests.support.process import KEELWATCH, ServerProcess

_HEAD = (
    f"POST /v1/events HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {ADMIN_TOKEN}\r\n"
    "content-type: application/json\r\ncontent-length: %d\r\n\r\n"
).encode()
_LENGTH = re.compile(rb"content-length: (\d+)")


@contextmanager
def fresh_server(config=None, **options):
    with TemporaryDirectory() as folder, ServerProcess(Path(folder), config, **options) as server:
        yield server


def command(server, *words, exit_code=0, **variables):
    """Runs `keelwatch` against the server, as its own process, and returns what it printed."""
    own = {"KEELWATCH_DATA_DIR": str(server.data_dir), "GITHUB_STEP_SUMMARY": ""}
    environment = os.environ | at(server) | own | variables
    words = [*KEELWATCH, *map(str, words)]
    done = subprocess.run(words, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == exit_code, done.stderr[-2000:]
    return done.stdout


def memory(server):
    """Resident MiB, with the server's worker processes."""
    main = psutil.Process(server.process.pid)
    return (
        sum(process.memory_info().rss for process in [main, *main.children(recursive=True)]) / 2**20
    )


def disk(server):
    return sum(file.stat().st_size for file in server.data_dir.iterdir())


class Connection:
    async def open(self, server):
        self._reader, self._writer = await asyncio.open_connection(
            "127.0.0.1", urlsplit(server.url).port
        )
        return self

    async def post(self, body):
        self._writer.write(_HEAD % len(body) + body)
        headers = await self._reader.readuntil(b"\r\n\r\n")
        reply = await self._reader.readexactly(int(_LENGTH.search(headers)[1]))
        assert b'"duplicates":0,"rejected":[]' in reply, reply[:300]

    def close(self):
        self._writer.close()


async def post_all(server, bodies, senders, interval=0.0):
    """Returns the seconds taken. With `interval`, bodies start on that schedule."""
    numbered = enumerate(bodies)
    connections = [await Connection().open(server) for _ in range(senders)]
    began = time.perf_counter()

    async def send(connection):
        for number, body in numbered:
            if interval:
                await asyncio.sleep(began + number * interval - time.perf_counter())
            await connection.post(body)
        connection.close()

    await asyncio.gather(*map(send, connections))
    return time.perf_counter() - began


def rate(server, fleet, events, *, batch=500, senders=4):
    """Acknowledged events per second. The server's own count must agree."""
    before = server.summary()["events"]
    bodies = (fleet.batch(batch) for _ in range(events // batch))
    took = asyncio.run(post_all(server, bodies, senders))
    assert server.summary()["events"] - before == events
    return events / took
