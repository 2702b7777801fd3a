"""Holds agents' long polls until their orders change.

Each node reads the store a few times a second while anybody waits, so it makes no difference
which node took an operator's command, and a waiting agent costs no query.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Any

from keelwatch.control.orders import Audience, OrderReader
from keelwatch.store.database import StoreUnavailableError

log = logging.getLogger(__name__)

READ_EVERY = 0.25


class Broadcast:
    def __init__(self, reader: OrderReader) -> None:
        self._reader = reader
        self._waiting: dict[asyncio.Future[bytes | None], tuple[Audience, str]] = {}
        self._reading: asyncio.Task[None] | None = None
        self._is_closed = False

    async def next_orders(
        self, audience: Audience, version: str, wait: float, hung_up: Callable[[], Awaitable[None]]
    ) -> bytes | None:
        """The orders, once they differ from `version`. None if they did not within `wait`."""
        if self._is_closed:
            raise StoreUnavailableError("it is shutting down")
        if not version or wait < 4 * READ_EVERY:
            orders = (await asyncio.to_thread(self._reader.read, [audience]))[audience]
            if orders.version != version:
                return orders.body_for(version)
        answer: asyncio.Future[bytes | None] = asyncio.get_running_loop().create_future()
        self._waiting[answer] = (audience, version)
        if self._reading is None or self._reading.done():
            self._reading = asyncio.create_task(self._keep_reading())
        gone = asyncio.ensure_future(hung_up())
        either: list[asyncio.Future[Any]] = [answer, gone]
        try:
            await asyncio.wait(either, timeout=wait, return_when=asyncio.FIRST_COMPLETED)
        finally:
            del self._waiting[answer]
            gone.cancel()
        return answer.result() if answer.done() else None

    def close(self) -> None:
        """Call it on the event loop as shutdown begins, or the server waits for every poll."""
        self._is_closed = True
        for answer in self._waiting:
            if not answer.done():
                answer.set_result(None)

    async def _keep_reading(self) -> None:
        while self._waiting:
            # Whoever comes during the reading may already know more than it shows.
            waiting = self._waiting.copy()
            try:
                audiences = {audience for audience, _ in waiting.values()}
                latest = await asyncio.to_thread(self._reader.read, audiences)
            except StoreUnavailableError:
                pass  # The ticker logs that. Agents go on with the orders that they have.
            except Exception:
                log.exception("Keelwatch could not read the agents' orders")
            else:
                for answer, (audience, version) in waiting.items():
                    if latest[audience].version != version and not answer.done():
                        answer.set_result(latest[audience].body_for(version))
            await asyncio.sleep(READ_EVERY)
