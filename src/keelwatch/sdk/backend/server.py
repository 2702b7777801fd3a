"""The backend of an agent that has a server. It connects on first use, and again after a fork."""

import atexit
import logging
import multiprocessing.util
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import httpx

from keelwatch.rules.agent_policy import AgentPolicy
from keelwatch.sdk.backend.base import Backend
from keelwatch.sdk.backend.event_sender import EventSender
from keelwatch.sdk.backend.order_poller import OrderPoller, cache_file
from keelwatch.sdk.http_client import http_client

log = logging.getLogger("keelwatch")

DEFAULT_URL = "http://127.0.0.1:4318"
EXIT_FLUSH_SECONDS = 3.0
_REQUEST_SECONDS = 10.0

# httpx logs each request at INFO, which would fill an agent's log with our own traffic.
logging.getLogger("httpx").addFilter(
    lambda record: record.threadName not in ("keelwatch-send", "keelwatch-listen")
)


@dataclass(frozen=True, kw_only=True)
class ServerSettings:
    url: str
    token: str = field(repr=False)
    service: str
    environment: str
    buffer_bytes: int
    startup_wait: float


class _Connection:
    """The two background threads, which share one HTTP client."""

    def __init__(self, backend: Backend, http: httpx.Client, settings: ServerSettings) -> None:
        self.http = http
        self.sender = EventSender(http, backend.deliver, settings.buffer_bytes)
        audience = {"service": settings.service, "environment": settings.environment}
        cache = partial(cache_file, str(http.base_url), settings.token, *audience.values())
        self.poller = OrderPoller(http, audience, backend.take_orders, cache)
        self.answer_due_at = time.monotonic() + settings.startup_wait


class ServerBackend(Backend):
    reaches_operators = True
    is_ready = False

    def __init__(
        self, own: AgentPolicy | None, clock: Callable[[], float], settings: ServerSettings
    ) -> None:
        super().__init__(own, clock)
        self._settings = settings
        self._unused_http: httpx.Client | None = self._new_http()  # It checks the settings.
        self._connection: _Connection | None = None
        self._connecting = threading.Lock()
        self._dropped_before = 0

    @property
    def dropped(self) -> int:
        connection = self._connection
        return self._dropped_before + (connection.sender.dropped if connection else 0)

    @property
    def is_nearly_full(self) -> bool:
        connection = self._connection
        return connection is not None and connection.sender.is_nearly_full

    def send(self, line: bytes) -> None:
        (self._connection or self._connect()).sender.add(line)

    def send_soon(self) -> None:
        if connection := self._connection:
            connection.sender.send_soon()

    def wait_for_rules(self) -> None:
        """The first run gives the server a moment to say which rules and orders apply."""
        connection = self._connect()
        connection.poller.wait_for_answer(connection.answer_due_at - time.monotonic())
        self.is_ready = True

    def flush(self, timeout: float, *, is_patient: bool) -> bool:
        connection = self._connection
        return connection is None or connection.sender.flush(timeout, is_patient=is_patient)

    def close(self, timeout: float = EXIT_FLUSH_SECONDS) -> None:
        self.flush(timeout, is_patient=False)
        with self._connecting:
            connection, self._connection, self.is_ready = self._connection, None, False
        if connection is None:
            return
        connection.poller.close()
        if unsent := connection.sender.close():
            log.warning("Keelwatch could not deliver the last %d events", unsent)
        self._dropped_before += connection.sender.dropped + unsent
        atexit.unregister(self.close)
        connection.http.close()

    def after_fork(self) -> None:
        super().after_fork()
        self._connection, self._connecting, self.is_ready = None, threading.Lock(), False
        self._dropped_before = 0

    def _connect(self) -> _Connection:
        with self._connecting:
            if self._connection is None:
                http, self._unused_http = self._unused_http or self._new_http(), None
                self._connection = _Connection(self, http, self._settings)
                atexit.register(self.close)
                if multiprocessing.parent_process():  # Such a child leaves without running atexit.
                    multiprocessing.util.Finalize(None, self.close, exitpriority=0)
            return self._connection

    def _new_http(self) -> httpx.Client:
        url, token = self._settings.url or DEFAULT_URL, self._settings.token
        return http_client(url, token, _REQUEST_SECONDS, whose="Keelwatch's")
