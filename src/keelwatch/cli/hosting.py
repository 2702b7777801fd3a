"""Runs a server in this process, and turns what can go wrong at start-up into plain messages."""

import asyncio
import errno
import gc
import logging
import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import uvicorn
from pydantic import ValidationError
from sqlalchemy.exc import DatabaseError

from keelwatch.cli.output import fail
from keelwatch.config import Settings
from keelwatch.rules.yaml_file import FileError
from keelwatch.server import Server
from keelwatch.store.database import StoreUnavailableError
from keelwatch.store.migrate import UnknownSchemaError


def read_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        problems = (f"KEELWATCH_{str(e['loc'][0]).upper()}: {e['msg']}" for e in error.errors())
        fail("\n".join(problems).replace("Value error, ", ""))


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        fix = (
            ". Stop what uses it, or choose another with --port"
            if error.errno == errno.EADDRINUSE
            else ""
        )
        fail(f"Cannot listen on {host}:{port}: {error.strerror}{fix}")
    return listener


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "localhost", "::": "localhost"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def build(settings: Settings, config_file: Path | None, address: str) -> Server:
    try:
        return Server(settings, config_file, address)
    except FileError as error:
        fail(str(error))
    except (OSError, StoreUnavailableError, UnknownSchemaError, DatabaseError) as error:
        cause = error.orig if isinstance(error, DatabaseError) else error
        fail(f"Cannot open the store in {settings.data_dir} (KEELWATCH_DATA_DIR): {cause}")


def run(server: Server, listener: socket.socket, on_ready: Callable[[], object]) -> None:
    """Serve until SIGINT or SIGTERM, and finish what was accepted before returning."""
    _set_up_logging()
    _tune_interpreter()
    if hasattr(signal, "SIGHUP"):
        signal.signal(
            signal.SIGHUP, lambda *_: threading.Thread(target=server.config.reload).start()
        )
    # uvicorn raises the signal again once it has shut down. That is a clean stop, not a crash.
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    class Host(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            await super().startup(sockets)
            if self.started:
                await asyncio.to_thread(on_ready)

    config = uvicorn.Config(
        server.app,
        lifespan="on",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=10,
    )
    with suppress(KeyboardInterrupt):
        Host(config).run([listener])


def _set_up_logging() -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("keelwatch").setLevel(logging.INFO)
    # It warns whenever a tick is still running when the next is due, which is by design.
    logging.getLogger("apscheduler").setLevel(logging.ERROR)


def _tune_interpreter() -> None:
    # What start-up made lives for ever, and a batch makes many objects and no cycles.
    gc.freeze()
    gc.set_threshold(50_000, 10, 10)
    # A thread that comes back from the database should not wait 5 ms for its turn.
    sys.setswitchinterval(0.0005)
