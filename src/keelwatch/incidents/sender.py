"""Delivers the outbox: lease a message, send it outside any transaction, then mark it."""

import logging
import random
import threading
import time
from collections import Counter

import httpx
from sqlalchemy import exists, update
from sqlalchemy.orm import aliased
from sqlmodel import col, select

from keelwatch import __version__
from keelwatch.incidents.channels.base import (
    TIMEOUT,
    Channel,
    Notice,
    PermanentError,
    RetryableError,
)
from keelwatch.incidents.outbox import ChannelsOf
from keelwatch.store.database import Database, StoreUnavailableError
from keelwatch.store.tables.outbox import MESSAGE_IS_PENDING, Message

log = logging.getLogger(__name__)

LEASE = TIMEOUT + 5
GIVE_UP_AFTER = 3 * 86400.0
LONGEST_BACKOFF = 300.0
LONGEST_RETRY_AFTER = 3600.0
# Each channel has slots of its own, so a dead one delays no other.
_SLOTS_PER_CHANNEL = 8
_POLL_SECONDS = 0.5

_earlier = aliased(Message)
_DUE = (
    select(Message)
    .where(
        MESSAGE_IS_PENDING,
        ~exists().where(
            col(_earlier.incident_id) == Message.incident_id,
            col(_earlier.channel) == Message.channel,
            col(_earlier.status) == "pending",
            col(_earlier.id) < Message.id,
        ),
    )
    .order_by(col(Message.due_at))
)
_BACKLOGS = select(Message.project_id, Message.channel).where(MESSAGE_IS_PENDING).distinct()


def backoff(attempts: int) -> float:
    return min(LONGEST_BACKOFF, 2.0 ** min(attempts - 1, 20)) * random.uniform(0.8, 1.2)


class Sender:
    def __init__(self, database: Database, channels_of: ChannelsOf) -> None:
        self._database = database
        self._channels_of = channels_of
        self._http = httpx.Client(
            timeout=TIMEOUT, headers={"user-agent": f"Keelwatch/{__version__}"}
        )
        self._in_flight: dict[threading.Thread, tuple[int, str]] = {}
        self._woken = threading.Event()
        self._stopping = False
        self._dispatcher = threading.Thread(target=self._run, name="sender", daemon=True)

    def start(self) -> None:
        self._dispatcher.start()

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        """What is still being sent a few seconds on is sent again after the next start."""
        self._stopping = True
        self.wake()
        if self._dispatcher.is_alive():
            self._dispatcher.join()
        deadline = time.monotonic() + 3
        for delivery in list(self._in_flight):
            delivery.join(max(0.0, deadline - time.monotonic()))

    def drain(self) -> None:
        """Send all that is due, and wait for it. For callers that did not `start` the sender."""
        while deliveries := self._dispatch():
            for delivery in deliveries:
                delivery.join()

    def _run(self) -> None:
        while not self._stopping:
            self._woken.clear()
            try:
                self._dispatch()
            except StoreUnavailableError as error:
                log.warning("cannot read the outbox: %s", error)
            except Exception:
                log.exception("cannot dispatch messages")
            self._woken.wait(_POLL_SECONDS)

    def _dispatch(self) -> list[threading.Thread]:
        deliveries = []
        for message, channel in self._lease(self._find_due()):
            delivery = threading.Thread(target=self._deliver, args=(message, channel), daemon=True)
            self._in_flight[delivery] = (message.project_id, message.channel)
            delivery.start()
            deliveries.append(delivery)
        return deliveries

    def _find_due(self) -> list[tuple[Message, Channel]]:
        busy = Counter(self._in_flight.copy().values())
        due: list[tuple[Message, Channel]] = []
        with self._database.read() as tx:
            for project_id, name in tx.exec(_BACKLOGS).all():
                # Messages for a channel that left the configuration wait for it to come back.
                if channel := self._channels_of(project_id).get(name):
                    query = _DUE.where(
                        Message.project_id == project_id,
                        Message.channel == name,
                        Message.due_at <= tx.now,
                    )
                    free = _SLOTS_PER_CHANNEL - busy[project_id, name]
                    due += [(message, channel) for message in tx.exec(query.limit(free))]
        return due

    def _lease(self, due: list[tuple[Message, Channel]]) -> list[tuple[Message, Channel]]:
        if not due:
            return []
        with self._database.write() as tx:
            claim = (
                update(Message)
                .where(col(Message.id).in_([message.id for message, _ in due]))
                .where(MESSAGE_IS_PENDING, col(Message.due_at) <= tx.now)
                .values(due_at=tx.now + LEASE, attempts=col(Message.attempts) + 1)
            )
            leased = set(tx.connection().scalars(claim.returning(col(Message.id))))
        return [(message, channel) for message, channel in due if message.id in leased]

    def _deliver(self, message: Message, channel: Channel) -> None:
        try:
            self._mark(message, self._attempt(message, channel))
        except StoreUnavailableError as error:
            log.warning("cannot mark message %s, so it will be sent again: %s", message.uid, error)
        finally:
            del self._in_flight[threading.current_thread()]
            self.wake()

    def _attempt(
        self, message: Message, channel: Channel
    ) -> RetryableError | PermanentError | None:
        notice = Notice(message.uid, message.type, message.created_at, message.data)
        try:
            channel.send(notice, self._http, self._database.clock())
        except (RetryableError, PermanentError) as failure:
            return failure
        except Exception as error:  # Its text could quote the channel's address.
            return RetryableError(f"could not send ({type(error).__name__})")
        return None

    def _mark(self, message: Message, failure: RetryableError | PermanentError | None) -> None:
        with self._database.write() as tx:
            stored = tx.get_one(Message, message.id)
            if failure is None:
                stored.status, stored.sent_at, stored.error = "sent", tx.now, None
                return
            stored.error = str(failure)
            if isinstance(failure, RetryableError) and tx.now - stored.created_at < GIVE_UP_AFTER:
                asked = min(failure.after or 0.0, LONGEST_RETRY_AFTER)
                stored.due_at = tx.now + max(asked, backoff(stored.attempts))
            elif stored.status == "pending":
                stored.status = "failed"
        log.warning("channel %s, attempt %d: %s", message.channel, stored.attempts, failure)
