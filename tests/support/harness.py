"""A real server on a loopback port, in this process, with a clock that the test moves."""

import asyncio
import threading
import time
from concurrent.futures import Future

import uvicorn

from keelwatch.cli.hosting import address_of, listen
from keelwatch.server import Server
from keelwatch.settings import Settings
from tests.support.client import ADMIN_TOKEN, Client

START = 1_893_499_200.0  # 2030-01-01 12:00 UTC
# A longer jump between two ticks would look like the server's own downtime.
_LONGEST_STEP = 29


class _Host(uvicorn.Server):
    def __init__(self, server):
        super().__init__(uvicorn.Config(server.app, lifespan="on", log_config=None, ws="none"))
        self._server = server
        self.is_up = threading.Event()
        self.stop = Future()

    async def startup(self, sockets=None):
        await super().startup(sockets)
        self.is_up.set()

    # uvicorn looks for its signal every 0.1 s and then rests as long, which adds up.
    async def main_loop(self):
        await asyncio.wrap_future(self.stop)

    async def shutdown(self, sockets=None):
        self._server.control.broadcast.close()
        for listener in self.servers:
            listener.close()
        for connection in list(self.server_state.connections):
            connection.shutdown()
        await asyncio.gather(*self.server_state.tasks)
        await self.lifespan.shutdown()
        for listener in sockets:
            listener.close()


class Harness(Client):
    """With `live=True` it runs on the real clock, and ticks and sends by itself."""

    def __init__(self, folder, config=None, *, live=False, now=START, **settings):
        folder.mkdir(parents=True, exist_ok=True)
        self.now = now
        self._live = live
        self._port = 0
        self.settings = Settings(data_dir=folder / "data", admin_token=ADMIN_TOKEN, **settings)
        self.config_file = None if config is None else folder / "keelwatch.yaml"
        if config is not None:
            self.config_file.write_text(config)

    def __enter__(self):
        listener = listen("127.0.0.1", self._port)
        self._port = listener.getsockname()[1]
        clock = time.time if self._live else lambda: self.now
        self.server = Server(
            self.settings,
            self.config_file,
            address_of(listener),
            clock=clock,
            background=self._live,
        )
        self._host = _Host(self.server)
        self._thread = threading.Thread(target=self._host.run, args=([listener],))
        self._thread.start()
        assert self._host.is_up.wait(30)
        self.connect(address_of(listener))
        if not self._live:
            self.tick()
        return self

    def __exit__(self, *_):
        self.http.close()
        if not self._host.stop.done():
            self._host.stop.set_result(None)
        self._thread.join()

    def restart(self, after=0):
        self.__exit__()
        self.now += after
        self.__enter__()

    def reconfigure(self, config):
        self.config_file.write_text(config)
        self.server.config.reload()

    def tick(self):
        self.server.ticker.tick()
        self.server.ticker.check_windows()
        self.server.ticker.do_duties()
        self.deliver()

    def prune(self):
        self.server.ticker.prune()

    def new_project(self, name):
        return self.using(self.server.projects.new_admin_token(name, "a test"))

    def deliver(self):
        self.server.sender.drain()

    def advance(self, seconds):
        """Let time pass, with the server up and ticking."""
        end = self.now + seconds
        while self.now < end:
            self.now = min(end, self.now + _LONGEST_STEP)
            self.tick()
