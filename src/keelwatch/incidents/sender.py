"""Delivers the outbox: lease a message, send it outside any transaction, then mark it."""

import logging
import random
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import httpx
from sqlalchemy import and_, bindparam, exists, update
from sqlalchemy.orm import aliased
from sqlmodel import col, select

from keelwatch.incidents import channel_state
from keelwatch.incidents.channels.base import (
    RESOLVED,
    Briefing,
    Channel,
    Memo,
    Notice,
    RetryableError,
    SendError,
)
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
    .order_by(col(Message.priority), col(Message.due_at), col(Message.id))
    .limit(bindparam("most"))
)
_waiting = (
    select(Message.project_id, Message.channel)
    .where(MESSAGE_IS_PENDING, col(Message.due_at) <= bindparam("now"))
    .distinct()
    .subquery()
)
_BACKLOGS = select(_waiting.c.project_id, _waiting.c.channel, ChannelState).outerjoin(
    ChannelState,
    and_(
        col(ChannelState.project_id) == _waiting.c.project_id,
        col(ChannelState.channel) == _waiting.c.channel,
    ),
)
_is_chosen = col(Message.id).in_(bindparam("ids", expanding=True))
_CHOSEN = select(Message).where(_is_chosen)
_CLAIM = (
    update(Message)
    .where(_is_chosen, MESSAGE_IS_PENDING, col(Message.due_at) <= bindparam("now"))
    .values(due_at=bindparam("lease_ends_at"), attempts=col(Message.attempts) + 1)
    .returning(col(Message.id))
)


def backoff(attempts: int) -> float:
    return min(LONGEST_BACKOFF, 2.0 ** min(attempts - 1, 20)) * random.uniform(0.8, 1.2)


class _Delivery(NamedTuple):
    message: Message
    memo: Memo
    channel: Channel


_Outcome = Memo | SendError | None


class Sender:
    """One thread does all the work on the store, and each attempt gets a thread of its own."""

    def __init__(
        self,
        database: Database,
        settings_of: SettingsOf,
        http: httpx.Client,
        brief: Callable[[Message], Briefing],
    ) -> None:
        self._database = database
        self._settings_of = settings_of
        self._http = http
        self._brief = brief
        # By message id, from its lease until its outcome is stored.
        self._in_flight: dict[int, tuple[Message, threading.Thread]] = {}
        self._finished: deque[tuple[_Delivery, _Outcome]] = deque()
        self._last_known: dict[tuple[int, str], Channel] = {}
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
        for _, thread in self._in_flight.values():
            thread.join(max(0.0, deadline - time.monotonic()))
        self._mark_finished()

    def drain(self) -> None:
        """Send all that is due, and wait for it. For callers that did not `start` the sender."""
        while threads := self._dispatch():
            for thread in threads:
                thread.join()

    def remember_channels(self, project_id: int) -> None:
        """So that one which then leaves the configuration can still be sent its resolves."""
        for name, channel in self._settings_of(project_id).channels.items():
            self._last_known[project_id, name] = channel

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
        self._mark_finished()
        threads = []
        for delivery in self._lease(self._find_due()):
            thread = threading.Thread(target=self._attempt, args=[delivery], daemon=True)
            self._in_flight[delivery.message.id] = delivery.message, thread
            thread.start()
            threads.append(thread)
        return threads

    def _find_due(self) -> list[list[_Delivery]]:
        """A list for each channel."""
        with self._database.read() as tx:
            backlogs = tx.exec(_BACKLOGS, params={"now": tx.now}).all()
            return [due for backlog in backlogs if (due := self._due_for(tx, *backlog))]

    def _due_for(
        self, tx: Transaction, project_id: int, name: str, state: ChannelState | None
    ) -> list[_Delivery]:
        query = _DUE
        channel = self._settings_of(project_id).channels.get(name)
        if channel is None:
            # It left the configuration. It still gets its resolves; the rest wait for its return.
            query = query.where(Message.type == RESOLVED)
            channel = self._last_known.get((project_id, name))
        if channel is None:
            return []
        slots = min(_SLOTS_PER_CHANNEL, channel.pace.burst if channel.pace else _SLOTS_PER_CHANNEL)
        busy = sum(
            (m.project_id, m.channel) == (project_id, name) for m, _ in self._in_flight.values()
        )
        free = channel_state.allowance(state, channel.pace, tx.now, slots - busy)
        if free <= 0:
            return []
        asked = {"project_id": project_id, "channel": name, "now": tx.now, "most": free}
        return [
            _Delivery(message, recipient.memo, channel)
            for message, recipient in tx.exec(query, params=asked)
            # Sending it twice at once could put a trigger after its resolve.
            if message.id not in self._in_flight
        ]

    def _lease(self, due: list[list[_Delivery]]) -> list[_Delivery]:
        if not due:
            return []
        with self._database.write() as tx:
            allowed = [delivery for some in due for delivery in _within_pace(tx, some)]
            ids = [delivery.message.id for delivery in allowed]
            asked = {"ids": ids, "now": tx.now, "lease_ends_at": tx.now + LEASE}
            leased = set(tx.connection().scalars(_CLAIM, asked))
        return [delivery for delivery in allowed if delivery.message.id in leased]

    def _attempt(self, delivery: _Delivery) -> None:
        message, memo, channel = delivery
        notice = Notice(
            id=message.uid,
            type=message.type,
            created_at=message.created_at,
            incident=message.data,
            brief=partial(self._brief, message),
            page=message.page,
            text=message.text,
            memo=memo,
        )
        outcome = channel.attempt(notice, self._http, self._database.clock())
        if isinstance(outcome, SendError):
            log.warning(
                "channel %s, attempt %d: %s", message.channel, message.attempts + 1, outcome
            )
        self._finished.append((delivery, outcome))
        self.wake()

    def _mark_finished(self) -> None:
        """The attempts that ended during one commit share the next."""
        finished = [self._finished.popleft() for _ in range(len(self._finished))]
        if not finished:
            return
        ids = [delivery.message.id for delivery, _ in finished]
        for message_id in ids:
            del self._in_flight[message_id]
        try:
            with self._database.write() as tx, tx.no_autoflush:
                stored = {message.id: message for message in tx.exec(_CHOSEN, params={"ids": ids})}
                places = {(message.project_id, message.channel) for message in stored.values()}
                states = {place: channel_state.for_update(tx, *place) for place in places}
                for delivery, outcome in finished:
                    if message := stored.get(delivery.message.id):
                        state = states[message.project_id, message.channel]
                        channel_state.note_attempt(state, delivery.channel.pace, outcome, tx.now)
                        _mark(tx, message, outcome)
        except StoreUnavailableError as error:
            log.warning("cannot mark %d messages, so they will be sent again: %s", len(ids), error)


def _within_pace(tx: Transaction, due: list[_Delivery]) -> list[_Delivery]:
    message, _, channel = due[0]
    if channel.pace is None:
        return due
    state = channel_state.for_update(tx, message.project_id, message.channel)
    allowed = channel_state.allowance(state, channel.pace, tx.now, len(due))
    channel_state.spend(state, channel.pace, tx.now, allowed)
    return due[:allowed]


def _mark(tx: Transaction, message: Message, outcome: _Outcome) -> None:
    if not isinstance(outcome, SendError):
        message.status, message.sent_at, message.error = "sent", tx.now, None
        if outcome is not None:
            tx.get_one(Recipient, (message.incident_id, message.channel)).memo = dict(outcome)
        return

    message.error = str(outcome)
    failures = [*message.failures, {"at": tx.now, "error": message.error}]
    message.failures = failures[-_FAILURES_KEPT:]
    if isinstance(outcome, RetryableError) and tx.now - message.queued_at < GIVE_UP_AFTER:
        message.due_at = tx.now + backoff(message.attempts)
    elif message.status == "pending":
        message.status = "failed"
