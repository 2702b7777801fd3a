"""The backend to a server. It connects on first use, and again in a forked child."""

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
from keelwatch.sdk.backend.order_poller import POLL_SECONDS, OrderPoller, cache_file

log = logging.getLogger("keelwatch")

DEFAULT_URL = "http://127.0.0.1:4318"
EXIT_FLUSH_SECONDS = 3.0
_REQUEST_SECONDS = 10.0

# httpx logs each request at INFO, which would fill an agent's log with our own traffic.
logging.getLogger("httpx").addFilter(
    lambda record: record.threadName not in ("keelwatch-send", "keelwatch-listen")
)


@dataclass(frozen=True, kw_only=True)
class Connection:
    url: str
    token: str = field(repr=False)
    service: str
    environment: str
    buffer_bytes: int
    startup_wait: float

    def __post_init__(self) -> None:
        if not (self.token.isascii() and self.token.isprintable()):
            raise ValueError("a Keelwatch token is made of printable ASCII characters")
        try:
            with _http_client(self) as http:
                is_valid = http.base_url.scheme in ("http", "https") and http.base_url.host
        except httpx.InvalidURL:
            is_valid = False
        if not is_valid:
            raise ValueError(f"KEELWATCH_URL must be an address such as {DEFAULT_URL}")


class ServerBackend(Backend):
    reaches_operators = True

    def __init__(self, own: AgentPolicy | None, clock: Callable[[], float], to: Connection) -> None:
        super().__init__(own, clock)
        self._to = to
        self._lost = 0
        self._disconnect()

    @property
    def dropped(self) -> int:
        return self._lost + (self._sender.dropped if self._sender else 0)

    def send(self, line: bytes) -> None:
        (self._sender or self._connect()).add(line)

    def send_soon(self) -> None:
        if self._sender:
            self._sender.send_soon()

    @property
    def is_ready(self) -> bool:
        return self._poller is not None and (
            self._poller.has_tried.is_set() or time.monotonic() >= self._ready_by
        )

    def wait_for_rules(self) -> None:
        """The first run gives the server a moment to say which rules and orders apply."""
        self._connect()
        if self._poller:
            self._poller.has_tried.wait(self._ready_by - time.monotonic())

    def flush(self, timeout: float, *, is_patient: bool) -> bool:
        return self._sender is None or self._sender.flush(timeout, is_patient=is_patient)

    def close(self, timeout: float = EXIT_FLUSH_SECONDS) -> None:
        with self._connecting:
            sender, poller = self._sender, self._poller
        if sender is None or poller is None:
            return
        sender.flush(timeout)
        poller.close()
        if unsent := sender.close():
            log.warning("Keelwatch could not deliver the last %d events", unsent)
        self._lost += sender.dropped + unsent
        atexit.unregister(self.close)
        self._disconnect()
        self._http.close()

    def after_fork(self) -> None:
        super().after_fork()
        self._lost = 0
        self._disconnect()

    def _disconnect(self) -> None:
        self._connecting = threading.Lock()
        self._sender: EventSender | None = None
        self._poller: OrderPoller | None = None

    def _connect(self) -> EventSender:
        with self._connecting:
            if self._sender:
                return self._sender
            to = self._to
            self._http = http = _http_client(to)
            self._ready_by = time.monotonic() + to.startup_wait
            cache = partial(cache_file, to.url, to.token, to.service, to.environment)
            self._sender = EventSender(partial(_post, http), self.deliver, to.buffer_bytes)
            self._poller = OrderPoller(partial(_ask, http, to), self.take_orders, cache)
            atexit.register(self.close)
            if multiprocessing.parent_process():  # Such a child leaves without running atexit.
                multiprocessing.util.Finalize(None, self.close, exitpriority=0)
            return self._sender


def _http_client(to: Connection) -> httpx.Client:
    headers = {"authorization": f"Bearer {to.token}"} if to.token else {}
    return httpx.Client(base_url=to.url, headers=headers, timeout=_REQUEST_SECONDS)


def _post(http: httpx.Client, body: bytes) -> httpx.Response:
    return http.post("/v1/events", content=body, headers={"content-type": "application/x-ndjson"})


def _ask(http: httpx.Client, to: Connection, version: str) -> httpx.Response:
    query = {"service": to.service, "environment": to.environment, "version": version}
    return http.get(
        "/v1/orders",
        params=query | {"wait": str(POLL_SECONDS)},
        timeout=POLL_SECONDS + _REQUEST_SECONDS,
    )
