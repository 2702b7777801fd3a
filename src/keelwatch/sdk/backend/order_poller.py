"""Hears a server's orders through a long poll, and keeps a copy for when it is down."""

import logging
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile

import httpx
import msgspec
from xxhash import xxh3_128_hexdigest

from keelwatch.rules.agent_policy import AgentPolicy
from keelwatch.rules.orders import Orders
from keelwatch.rules.yaml_file import from_document
from keelwatch.sdk.backend.event_sender import explain, retry_delay

log = logging.getLogger("keelwatch")

_POLL_SECONDS, _GRACE_SECONDS = 20, 10
# Whatever answers at once, such as a proxy's cache, must not be asked in a tight loop.
_SHORTEST_GAP = 0.05


def cache_file(*whose: str) -> Path:
    folder = os.environ.get("XDG_CACHE_HOME") or Path("~/.cache").expanduser()
    return Path(folder, "keelwatch", f"{xxh3_128_hexdigest(msgspec.json.encode(whose))}.json")


class OrderPoller:
    def __init__(
        self,
        http: httpx.Client,
        audience: dict[str, str],
        on_orders: Callable[[Orders, AgentPolicy | None], None],
        cache: Callable[[], Path],
    ) -> None:
        self._http, self._audience = http, audience
        self._is_answered, self._has_tried = False, threading.Event()
        self._on_orders = on_orders
        self._cache = cache
        self._kept = Orders()
        self._version = ""
        self._closed = threading.Event()
        with suppress(OSError, ValueError, RuntimeError):
            kept = msgspec.json.decode(cache().read_bytes(), type=Orders)
            on_orders(kept, self._new_policy(kept))
            self._kept = kept
        threading.Thread(target=self._work, name="keelwatch-listen", daemon=True).start()

    def wait_for_answer(self, timeout: float) -> None:
        """The time limit is on the network. Rules that came in time are read to the end."""
        if not self._has_tried.wait(timeout) and self._is_answered:
            self._has_tried.wait()

    def close(self) -> None:
        self._closed.set()

    def _work(self) -> None:
        failures = 0
        while True:
            problem = self._poll()
            self._has_tried.set()
            if problem is not None and not failures and not self._closed.is_set():
                log.warning(
                    "Keelwatch gave no rules or orders (%s). The rules at hand still act",
                    explain(problem),
                )
            failures = 0 if problem is None else failures + 1
            if self._closed.wait(retry_delay(min(failures, 3)) if failures else _SHORTEST_GAP):
                return

    def _poll(self) -> httpx.Response | Exception | None:
        try:
            query = self._audience | {"version": self._version, "wait": str(_POLL_SECONDS)}
            reply = self._http.get(
                "/v1/orders", params=query, timeout=_POLL_SECONDS + _GRACE_SECONDS
            )
            self._is_answered = True
            if reply.status_code != 200:
                return None if reply.status_code == 204 else reply
            orders = msgspec.json.decode(reply.content, type=Orders)
            self._version = orders.version
            self._take(orders)
        except Exception as error:
            return error
        return None

    def _take(self, orders: Orders) -> None:
        try:
            policy = self._new_policy(orders)
        except ValueError as error:
            log.error("This SDK cannot read the server's rules, and keeps its last: %s", error)
            policy = orders.policy = None
        document = self._kept.policy if orders.policy is None else orders.policy
        kept = Orders(suspended=orders.suspended, policy=document)
        if kept != self._kept:
            self._kept = kept
            with suppress(OSError, RuntimeError):  # An agent may have no disk to write to.
                _replace(self._cache(), msgspec.json.encode(kept))
        self._on_orders(orders, policy)

    def _new_policy(self, orders: Orders) -> AgentPolicy | None:
        if orders.policy is None or orders.policy == self._kept.policy:
            return None
        return from_document(orders.policy, AgentPolicy)


def _replace(path: Path, content: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with NamedTemporaryFile(dir=path.parent, delete=False) as draft:
        draft.write(content)
    Path(draft.name).replace(path)
