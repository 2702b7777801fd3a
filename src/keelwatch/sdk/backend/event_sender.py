"""Sends events in the background, from a bounded buffer that outlasts an outage."""

import logging
import random
import threading
import time
from collections import deque
from collections.abc import Callable

import httpx
import msgspec

from keelwatch.rules.orders import Instruction

log = logging.getLogger("keelwatch")

_LINGER_SECONDS = 0.1
_JSON_LINES = {"content-type": "application/x-ndjson"}
_BATCH_EVENTS = 2000
_BATCH_BYTES = 2**20
_FIRST_RETRY, _LONGEST_RETRY = 0.2, 5.0
_jitter = random.SystemRandom()


class _Rejection(msgspec.Struct):
    reason: str


class _Receipt(msgspec.Struct):
    rejected: list[_Rejection]
    directives: list[Instruction]


def retry_delay(failures: int) -> float:
    return min(_LONGEST_RETRY, _FIRST_RETRY * 2.0 ** min(failures, 10)) * _jitter.uniform(0.5, 1)


def explain(problem: httpx.Response | Exception) -> str:
    if isinstance(problem, Exception):
        return type(problem).__name__
    advice = ": check KEELWATCH_TOKEN" if problem.status_code in (401, 403) else ""
    return f"status {problem.status_code}{advice}"


class EventSender:
    def __init__(
        self,
        http: httpx.Client,
        on_directives: Callable[[list[Instruction]], None],
        capacity: int,
    ) -> None:
        self.dropped = 0
        self._http = http
        self._on_directives = on_directives
        self._capacity = capacity
        self._lines: deque[bytes] = deque()
        self._bytes = 0
        self._batch_events = _BATCH_EVENTS
        # Events are numbered as they come. All up to `_settled` were delivered or dropped.
        self._added = self._settled = 0
        # So are requests. One is hopeless if the server was down, or refused it for good.
        self._tries = self._last_hopeless_try = 0
        self._flushes = self._failures = 0
        self._has_overflowed = self._is_closed = False
        self._lock = threading.Lock()
        self._progress = threading.Condition(self._lock)
        self._has_events, self._is_urgent = threading.Event(), threading.Event()
        threading.Thread(target=self._work, name="keelwatch-send", daemon=True).start()

    @property
    def is_nearly_full(self) -> bool:
        return self._bytes > self._capacity * 3 // 4

    def add(self, line: bytes) -> None:
        with self._lock:
            if not self._lines:
                self._has_events.set()
            self._lines.append(line)
            self._added += 1
            self._bytes += len(line)
            while self._bytes > self._capacity and self._lines:
                self._bytes -= len(self._lines.popleft())
                self.dropped += 1
            is_first_loss = self.dropped and not self._has_overflowed
            self._has_overflowed = bool(self.dropped)
        if is_first_loss:
            log.warning("Keelwatch is dropping events. Client.dropped counts them")

    def send_soon(self) -> None:
        if not self._failures:
            self._is_urgent.set()

    def flush(self, timeout: float, *, is_patient: bool = False) -> bool:
        """Unless patient, it gives up early on a server that is plainly down or refusing."""
        with self._lock:
            wanted, tries, dropped = self._added, self._tries, self.dropped
            self._flushes += 1
            self._is_urgent.set()
            try:
                self._progress.wait_for(
                    lambda: (
                        self._settled >= wanted
                        or (self._last_hopeless_try > tries and not is_patient)
                    ),
                    timeout,
                )
            finally:
                self._flushes -= 1
            return self._settled >= wanted and self.dropped == dropped

    def close(self) -> int:
        """Returns how many events were never sent."""
        with self._lock:
            self._is_closed = True
            self._has_events.set()
            self._is_urgent.set()
            return min(self._added - self._settled, len(self._lines) + self._batch_events)

    @property
    def _has_a_full_batch(self) -> bool:
        return len(self._lines) >= self._batch_events or self._bytes >= _BATCH_BYTES

    def _work(self) -> None:
        while self._has_events.wait() and not self._is_closed:
            if self._failures:
                self._is_urgent.wait(_FIRST_RETRY if self._flushes else retry_delay(self._failures))
            elif not (self._has_a_full_batch or self._flushes):
                self._is_urgent.wait(_LINGER_SECONDS)
            self._is_urgent.clear()
            batch, last = self._take()
            problem = self._send(batch) if batch else None
            self._settle(batch, last, problem)
            if problem is not None and not self._failures:
                log.warning(
                    "Keelwatch is not taking events (%s). They are kept, and rules still act",
                    explain(problem),
                )
            self._failures = 0 if problem is None else self._failures + 1
            if not self._has_a_full_batch:
                time.sleep(0.01)  # Short runs, each urgent as it ends, still share a request.

    def _take(self) -> tuple[list[bytes], int]:
        batch: list[bytes] = []
        size = 0
        with self._lock:
            self._tries += 1
            while self._lines and len(batch) < self._batch_events and size < _BATCH_BYTES:
                batch.append(self._lines.popleft())
                size += len(batch[-1])
            self._bytes -= size
            return batch, self._added - len(self._lines)

    def _send(self, batch: list[bytes]) -> httpx.Response | Exception | None:
        """Returns why the batch has to be sent again."""
        try:
            reply = self._http.post("/v1/events", content=b"\n".join(batch), headers=_JSON_LINES)
            if reply.status_code == 413 and len(batch) == 1:
                self._count_rejected(1, "it is too large for the server or a proxy")
                return None
            if reply.status_code == 413:
                self._batch_events = len(batch) // 2
            if reply.status_code not in (200, 422):
                return reply
            receipt = msgspec.json.decode(reply.content, type=_Receipt)
            if receipt.rejected:
                self._count_rejected(len(receipt.rejected), receipt.rejected[0].reason)
            self._on_directives(receipt.directives)
        except Exception as error:
            return error
        return None

    def _count_rejected(self, events: int, reason: str) -> None:
        log.warning("Keelwatch rejected %d of the events. The first: %s", events, reason)
        with self._lock:
            self.dropped += events

    def _settle(self, batch: list[bytes], last: int, problem: object) -> None:
        with self._lock:
            if problem is None:
                self._settled, self._last_hopeless_try = last, 0
            else:
                self._lines.extendleft(reversed(batch))
                self._bytes += sum(map(len, batch))
                if _is_hopeless(problem):
                    self._last_hopeless_try = self._tries
            if not self._lines and not self._is_closed:
                self._settled = self._added
                self._has_events.clear()
            self._progress.notify_all()


def _is_hopeless(problem: object) -> bool:
    if isinstance(problem, httpx.Response):
        return problem.status_code < 500 and problem.status_code not in (408, 413, 429)
    return isinstance(problem, httpx.ConnectError)
