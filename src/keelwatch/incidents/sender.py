"""Delivers the outbox: lease a message, send it outside any transaction, then mark it."""

import logging
import random
import threading
import time
from typing import NamedTuple

from sqlalchemy import and_, bindparam, exists, update
from sqlalchemy.orm import aliased
from sqlmodel import col, select

from keelwatch.incidents import channel_state
from keelwatch.incidents.channel_state import Failure
from keelwatch.incidents.channels.base import PAGES, RESOLVED, Channel, Memo, RetryableError
from keelwatch.incidents.courier import Courier
from keelwatch.incidents.outbox import SettingsOf
from keelwatch.store.database import Database, StoreUnavailableError, Transaction
from keelwatch.store.tables.outbox import MESSAGE_IS_PENDING, ChannelState, Message, Recipient

log = logging.getLogger(__name__)

LEASE = 20.0
GIVE_UP_AFTER = 3 * 86400.0
LONGEST_BACKOFF = 300.0
# Each channel has slots of its own, so a dead one delays no other.
_SLOTS_PER_CHANNEL = 8
_POLL_SECONDS = 0.25
_FAILURES_KEPT = 10

_earlier = aliased(Message)
_DUE = (
    select(Message, Recipient)
    .join(
        Recipient,
        and_(
            col(Recipient.incident_id) == Message.incident_id,
            col(Recipient.channel) == Message.channel,
        ),
    )
    .where(
        MESSAGE_IS_PENDING,
        col(Message.project_id) == bindparam("project_id"),
        col(Message.channel) == bindparam("channel"),
        col(Message.due_at) <= bindparam("now"),
        ~exists().where(
            col(_earlier.incident_id) == Message.incident_id,
            col(_earlier.channel) == Message.channel,
            col(_earlier.status) == "pending",
            col(_earlier.id) < Message.id,
        ),
    )
    # Under a rate limit, a page does not wait behind other incidents' follow-ups.
    .order_by(col(Message.type).not_in(PAGES), col(Message.due_at), col(Message.id))
    .limit(bindparam("most"))
)
_BACKLOGS = (
    select(Message.project_id, Message.channel, ChannelState)
    .outerjoin(
        ChannelState,
        and_(
            col(ChannelState.project_id) == Message.project_id,
            col(ChannelState.channel) == Message.channel,
        ),
    )
    .where(MESSAGE_IS_PENDING, col(Message.due_at) <= bindparam("now"))
    .distinct()
)


def backoff(attempts: int) -> float:
    return min(LONGEST_BACKOFF, 2.0 ** min(attempts - 1, 20)) * random.uniform(0.8, 1.2)


class _Delivery(NamedTuple):
    message: Message
    memo: Memo
    channel: Channel


class Sender:
    def __init__(self, database: Database, settings_of: SettingsOf, courier: Courier) -> None:
        self._database = database
        self._settings_of = settings_of
        self._courier = courier
        self._in_flight: dict[threading.Thread, Message] = {}
        self._last_used: dict[tuple[int, str], Channel] = {}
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
        threads = []
        for delivery in self._lease(self._find_due()):
            thread = threading.Thread(target=self._deliver, args=delivery, daemon=True)
            self._in_flight[thread] = delivery.message
            thread.start()
            threads.append(thread)
        return threads

    def _find_due(self) -> list[list[_Delivery]]:
        """A list for each channel."""
        in_flight = self._in_flight.copy().values()
        due = []
        with self._database.read() as tx:
            for project_id, name, state in tx.exec(_BACKLOGS, params={"now": tx.now}).all():
                busy = {m.id for m in in_flight if (m.project_id, m.channel) == (project_id, name)}
                if found := self._due_for(tx, project_id, name, state, busy):
                    due.append(found)
        return due

    def _due_for(
        self,
        tx: Transaction,
        project_id: int,
        name: str,
        state: ChannelState | None,
        busy: set[int],
    ) -> list[_Delivery]:
        query = _DUE
        channel = self._settings_of(project_id).channels.get(name)
        if channel is None:
            # It left the configuration. It still gets its resolves; the rest wait for its return.
            query = query.where(Message.type == RESOLVED)
            channel = self._last_used.get((project_id, name))
        if channel is None:
            return []
        self._last_used[project_id, name] = channel
        slots = min(_SLOTS_PER_CHANNEL, channel.pace.burst if channel.pace else _SLOTS_PER_CHANNEL)
        free = channel_state.allowance(state, channel.pace, tx.now, slots - len(busy))
        if free <= 0:
            return []
        asked = {"project_id": project_id, "channel": name, "now": tx.now, "most": free}
        return [
            _Delivery(message, recipient.memo, channel)
            for message, recipient in tx.exec(query, params=asked)
            # Sending it twice at once could put a trigger after its resolve.
            if message.id not in busy
        ]

    def _lease(self, due: list[list[_Delivery]]) -> list[_Delivery]:
        if not due:
            return []
        with self._database.write() as tx:
            allowed = [delivery for some in due for delivery in _within_pace(tx, some)]
            claim = (
                update(Message)
                .where(col(Message.id).in_([delivery.message.id for delivery in allowed]))
                .where(MESSAGE_IS_PENDING, col(Message.due_at) <= tx.now)
                .values(due_at=tx.now + LEASE, attempts=col(Message.attempts) + 1)
            )
            leased = set(tx.connection().scalars(claim.returning(col(Message.id))))
        return [delivery for delivery in allowed if delivery.message.id in leased]

    def _deliver(self, message: Message, memo: Memo, channel: Channel) -> None:
        try:
            outcome = self._courier.carry(message, memo, channel)
            with self._database.write() as tx:
                _mark(tx, tx.get_one(Message, message.id), channel, outcome)
            if isinstance(outcome, Failure):
                log.warning(
                    "channel %s, attempt %d: %s", message.channel, message.attempts + 1, outcome
                )
        except StoreUnavailableError as error:
            log.warning("cannot mark message %s, so it will be sent again: %s", message.uid, error)
        finally:
            del self._in_flight[threading.current_thread()]
            self.wake()


def _within_pace(tx: Transaction, due: list[_Delivery]) -> list[_Delivery]:
    message, _, channel = due[0]
    if channel.pace is None:
        return due
    state = channel_state.for_update(tx, message.project_id, message.channel)
    allowed = channel_state.allowance(state, channel.pace, tx.now, len(due))
    channel_state.spend(state, channel.pace, tx.now, allowed)
    return due[:allowed]


def _mark(
    tx: Transaction, message: Message, channel: Channel, outcome: Memo | Failure | None
) -> None:
    state = channel_state.for_update(tx, message.project_id, message.channel)
    if channel.pace:  # The service counts from when the message arrived, not from its lease.
        state.rested_at = max(state.rested_at, tx.now + channel.pace.interval)
    if not isinstance(outcome, Failure):
        channel_state.note_outcome(state, None, tx.now)
        message.status, message.sent_at, message.error = "sent", tx.now, None
        if outcome is not None:
            tx.get_one(Recipient, (message.incident_id, message.channel)).memo = dict(outcome)
        return

    channel_state.note_outcome(state, outcome, tx.now)
    message.error = str(outcome)
    failures = [*message.failures, {"at": tx.now, "error": message.error}]
    message.failures = failures[-_FAILURES_KEPT:]
    if isinstance(outcome, RetryableError) and tx.now - message.queued_at < GIVE_UP_AFTER:
        message.due_at = tx.now + backoff(message.attempts)
    elif message.status == "pending":
        message.status = "failed"
