"""Runs a server in this process, and turns what can go wrong at start-up into plain messages."""

import asyncio
import errno
import gc
import signal
import socket
import ssl
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import uvicorn

from keelwatch.cli import logs
from keelwatch.cli.output import fail
from keelwatch.cli.startup import read_settings as read_settings
from keelwatch.cli.startup import store_errors
from keelwatch.rules.yaml_file import FileError
from keelwatch.server import Server
from keelwatch.settings import Settings


class Tls(NamedTuple):
    certificate: Path
    key: Path | None

    @classmethod
    def checked(cls, certificate: Path, key: Path | None) -> "Tls":
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
        except OSError as error:
            fail(f"Cannot use {certificate} as a PEM chain with its key: {error.strerror}")
        return cls(certificate, key)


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


def address_of(listener: socket.socket, tls: Tls | None = None) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "localhost", "::": "localhost"}.get(host, host)
    return f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"


def build(settings: Settings, config_file: Path | None, address: str) -> Server:
    try:
        with store_errors(settings):
            return Server(settings, config_file, address)
    except FileError as error:
        fail(str(error))


def on_hangup(react: Callable[[], object]) -> None:
    if hasattr(signal, "SIGHUP"):
        signal.signal(signal.SIGHUP, lambda *_: threading.Thread(target=react).start())


def run_worker(
    config_file: Path | None, address: str, listener: socket.socket, tls: Tls | None
) -> None:
    server = build(read_settings(), config_file, address)
    on_hangup(server.config.reload)
    run(server, listener, lambda: None, tls)


def run(
    server: Server, listener: socket.socket, on_ready: Callable[[], object], tls: Tls | None = None
) -> None:
    """Serve until SIGINT or SIGTERM, and finish what was accepted before returning."""
    logs.set_up(server.settings.log_format)
    _tune_interpreter()
    # uvicorn raises the signal again once it has shut down. That is a clean stop, not a crash.
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    class Host(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            await super().startup(sockets)
            if self.started:
                await asyncio.to_thread(on_ready)

        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            server.control.broadcast.close()
            await super().shutdown(sockets)

    config = uvicorn.Config(
        server.app,
        lifespan="on",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        ssl_certfile=tls.certificate if tls else None,
        ssl_keyfile=tls.key if tls else None,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=10,
    )
    with suppress(KeyboardInterrupt):
        Host(config).run([listener])


def _tune_interpreter() -> None:
    # What start-up made lives for ever, and a batch makes many objects and no cycles.
    gc.freeze()
    gc.set_threshold(25_000, 10, 10)
    # A thread that comes back from the database should not wait 5 ms for its turn.
    sys.setswitchinterval(0.0003)
