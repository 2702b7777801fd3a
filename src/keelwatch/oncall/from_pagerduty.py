"""Brings acknowledgements and resolutions back from PagerDuty, by V3 webhook or by polling."""

import hmac
from collections.abc import Iterable
from datetime import datetime
from functools import partial
from typing import Annotated, NamedTuple

import httpx
import msgspec
from msgspec import Meta, Struct
from sqlalchemy import func
from sqlmodel import col, select

from keelwatch.incidents.channels.base import PermanentError, RetryableError
from keelwatch.incidents.channels.pagerduty import PagerDuty, Reference, dedup_key, parse_dedup_key
from keelwatch.incidents.incidents import Incidents
from keelwatch.incidents.outbox import SettingsOf
from keelwatch.oncall.callbacks import Outcome, SignatureError, actor_name, admit, channels_of_kind
from keelwatch.oncall.recurring_calls import run_when_due
from keelwatch.store.database import Database, Transaction
from keelwatch.store.tables.incidents import INCIDENT_IS_UNRESOLVED, Incident
from keelwatch.store.tables.oncall import Callback
from keelwatch.store.tables.outbox import Recipient

# PagerDuty retries an event for two days.
STALE_AFTER = 3 * 86400.0
_ACTIONS = ("acknowledged", "resolved")
_LOOK_UP_EVERY = 5.0
_LOOK_UP_FOR = 3600.0
# PagerDuty allows 960 requests a minute for each key.
_MOST_POLLED, _MOST_LOOK_UPS = 200, 50

_Id = Annotated[str, Meta(min_length=1, max_length=255, pattern=r"^[ -~]+\Z")]


class _Data(Struct):
    id: _Id
    incident_key: str | None = None


class _Event(Struct):
    id: _Id
    event_type: str
    data: _Data
    occurred_at: Annotated[datetime, Meta(tz=True)] | None = None
    agent: Reference | None = None


class _Webhook(Struct):
    event: _Event


class _Change(NamedTuple):
    project_id: int
    action: str
    actor: str


def is_signed(secret: str, header: str, body: bytes) -> bool:
    expected = b"v1=" + hmac.new(secret.encode(), body, "sha256").hexdigest().encode()
    return any(hmac.compare_digest(given.strip().encode(), expected) for given in header.split(","))


def call_name(channel: str) -> str:
    return f"asking PagerDuty about the channel {channel}"


class FromPagerDuty:
    def __init__(
        self, database: Database, settings_of: SettingsOf, incidents: Incidents, http: httpx.Client
    ) -> None:
        self._database = database
        self._settings_of = settings_of
        self._incidents = incidents
        self._http = http

    def receive(self, signature: str, body: bytes) -> None:
        """All that is signed is accepted: PagerDuty turns off a subscription that refuses some."""
        signers: dict[int, dict[str, PagerDuty]] = {}
        channels = channels_of_kind(self._database, self._settings_of, PagerDuty)
        for project_id, name, channel in channels:
            secret = channel.webhook_secret
            if secret and is_signed(secret.get_secret_value(), signature, body):
                signers.setdefault(project_id, {})[name] = channel
        if not signers:
            raise SignatureError("X-PagerDuty-Signature fits no channel's webhook_secret")
        try:
            event = msgspec.json.decode(body, type=_Webhook).event
        except (ValueError, RecursionError):
            return
        action = event.event_type.removeprefix("incident.")
        age = self._database.clock() - event.occurred_at.timestamp() if event.occurred_at else 0.0
        if action in _ACTIONS and age < STALE_AFTER:
            for project_id, signed in signers.items():
                self._take(project_id, signed, event, action)

    def ask(self, project_id: int) -> None:
        """Look up the alerts of events that came with no key, or else poll."""
        for name, channel in self._settings_of(project_id).channels.items():
            if not isinstance(channel, PagerDuty) or not channel.api_key:
                continue
            run = partial(run_when_due, self._database, project_id, call_name(name))
            if waiting := self._awaiting_look_up(project_id, name):
                run(_LOOK_UP_EVERY, partial(self._look_up, channel, waiting))
            elif channel.poll_interval:
                run(channel.poll_interval, partial(self._poll, project_id, name, channel))

    def _take(
        self, project_id: int, channels: dict[str, PagerDuty], event: _Event, action: str
    ) -> None:
        with_api = [name for name, channel in channels.items() if channel.api_key]
        callback = Callback(
            project_id=project_id,
            source="pagerduty",
            event_id=event.id,
            channel=next(iter(with_api or channels)),
            action=action,
            actor=_actor(event.agent),
            reference=event.data.id,
            # An incident made of alerts has no key of its own, so its alerts must be asked for.
            outcome="pending" if with_api else "unmatched",
        )
        with self._database.write() as tx:
            if admit(tx, callback) and parse_dedup_key(event.data.incident_key):
                callback.outcome = self._apply(tx, callback, [event.data.incident_key])

    def _awaiting_look_up(self, project_id: int, name: str) -> list[Callback]:
        pending = select(Callback).filter_by(project_id=project_id, outcome="pending", channel=name)
        with self._database.read() as tx:
            return list(tx.exec(pending.order_by(col(Callback.id)).limit(_MOST_LOOK_UPS)))

    def _look_up(self, channel: PagerDuty, waiting: list[Callback]) -> None:
        for callback in waiting:
            now, keys = self._database.clock(), []
            try:
                keys = channel.alert_keys(self._http, now, callback.reference)
            except PermanentError:
                self._settle(callback, [])
                raise
            except RetryableError:
                if now - callback.received_at < _LOOK_UP_FOR:
                    raise
            self._settle(callback, keys)

    def _settle(self, callback: Callback, keys: list[str]) -> None:
        with self._database.write() as tx:
            tx.get_one(Callback, callback.id).outcome = self._apply(tx, callback, keys)

    def _poll(self, project_id: int, name: str, channel: PagerDuty) -> None:
        paged = (
            select(Incident.uid, Incident.status, Recipient.page)
            .join(Recipient)
            .where(INCIDENT_IS_UNRESOLVED, Incident.project_id == project_id)
            .where(Recipient.channel == name)
            # Those that are still escalating come first. Past the limit, chance gives each a turn.
            .order_by(col(Incident.status) != "open", func.random())
        )
        with self._database.read() as tx:
            rows = tx.exec(paged.limit(_MOST_POLLED)).all()
        for uid, status, page in rows:
            key = dedup_key(uid, page)
            found = channel.find_incidents(self._http, self._database.clock(), key)
            remote = min(found, key=lambda one: one.status == "resolved", default=None)
            if remote and remote.status in _ACTIONS and remote.status != status:
                change = _Change(project_id, remote.status, _actor(remote.last_status_change_by))
                with self._database.write() as tx:
                    self._apply(tx, change, [key])

    def _apply(
        self, tx: Transaction, change: _Change | Callback, keys: Iterable[str | None]
    ) -> Outcome:
        outcomes: set[Outcome] = set()
        for uid, page in filter(None, map(parse_dedup_key, keys)):
            ours = select(Incident).filter_by(project_id=change.project_id, uid=uid)
            # A test message has a key like ours and no incident, and that is no cause for concern.
            incident = tx.exec(ours).first()
            outcomes.add(self._apply_to(tx, change, incident, page) if incident else "ignored")
        return "applied" if "applied" in outcomes else "ignored" if outcomes else "unmatched"

    def _apply_to(
        self, tx: Transaction, change: _Change | Callback, incident: Incident, page: int
    ) -> Outcome:
        channels = self._settings_of(incident.project_id).channels
        paged = tx.exec(select(Recipient.channel).filter_by(incident_id=incident.id, page=page))
        holders = [name for name in paged if isinstance(channels.get(name), PagerDuty)]
        # An alert that a later page replaced says nothing: it was Keelwatch that resolved it.
        if not holders or incident.status in (change.action, "resolved"):
            return "ignored"
        # With several services paged, the event does not say which of them knows already.
        origin = holders[0] if len(holders) == 1 else None
        if change.action == "resolved":
            self._incidents.resolve_in(tx, incident, change.actor, origin)
        elif page == incident.page:
            self._incidents.acknowledge_in(tx, incident, change.actor, origin)
        else:
            return "ignored"
        return "applied"


def _actor(agent: Reference | None) -> str:
    return actor_name(agent.summary if agent else None, "PagerDuty")
