"""Whether each channel works: its state, a test message, and a report when it fails."""

from collections.abc import Mapping
from typing import Literal, Self

import httpx
from pydantic import BaseModel, Field
from sqlalchemy import func
from sqlmodel import col, select

from keelwatch.access import audit
from keelwatch.access.callers import Caller
from keelwatch.api.errors import NotFoundError
from keelwatch.api.links import Links
from keelwatch.api.times import Moment
from keelwatch.incidents import channel_state
from keelwatch.incidents.channels.base import TEST, Briefing, Channel, Notice, SendError
from keelwatch.incidents.lifecycle import (
    Cause,
    Description,
    Lifecycle,
    new_incident,
    open_without_rule,
)
from keelwatch.incidents.outbox import SettingsOf
from keelwatch.incidents.views import IncidentView
from keelwatch.rules.sections import SeverityName
from keelwatch.rules.spelling import suggest
from keelwatch.runs.state import DEFAULT_ENVIRONMENT
from keelwatch.store.database import Database, Transaction
from keelwatch.store.tables.incidents import INCIDENT_IS_UNRESOLVED, Incident
from keelwatch.store.tables.outbox import MESSAGE_IS_PENDING, ChannelState, Message

FAILING_RULE = "channel_failing"
OWN_SERVICE = "keelwatch"


class ChannelView(BaseModel):
    name: str
    type: str
    severity_threshold: SeverityName
    status: Literal["untried", "working", "failing"]
    error: str | None
    failing_since: Moment | None
    sent_at: Moment | None = Field(description="Its last message that arrived.")
    pending: int = Field(description="Messages that are waiting to be sent or retried.")


class TestResult(BaseModel):
    channel: str
    ok: bool
    error: str | None

    @classmethod
    def of(cls, channel: str, failure: SendError | None) -> Self:
        return cls(channel=channel, ok=not failure, error=str(failure) if failure else None)


def find_channel(channels: Mapping[str, Channel], name: str) -> Channel:
    if name not in channels:
        raise NotFoundError(f"there is no channel {name[:100]!r}. {suggest(name[:100], channels)}")
    return channels[name]


def states(tx: Transaction, project_id: int) -> dict[str, ChannelState]:
    found = tx.exec(select(ChannelState).where(ChannelState.project_id == project_id))
    return {state.channel: state for state in found}


def backlogs(tx: Transaction, project_id: int) -> dict[str, int]:
    pending = select(Message.channel, func.count()).where(
        MESSAGE_IS_PENDING, Message.project_id == project_id
    )
    return dict(tx.exec(pending.group_by(col(Message.channel))).all())


def send_test(
    channel: Channel, http: httpx.Client, links: Links, sender: str, now: float
) -> SendError | None:
    """A made-up incident, sent the way a real one is."""
    cause = Cause("test", OWN_SERVICE, DEFAULT_ENVIRONMENT)
    detail = f"{sender} is checking that pages arrive here. Nothing is wrong"
    row = new_incident(
        0, cause, Description("manual", "major", "Test message from Keelwatch", detail), now
    )
    row.id = 0
    incident = IncidentView.of(row, links, url=links.board)
    data = incident.model_dump(mode="json")
    notice = Notice(f"msg_{row.uid}", TEST, now, data, lambda: Briefing(incident))
    outcome = channel.attempt(notice, http, now)
    return outcome if isinstance(outcome, SendError) else None


class Channels:
    def __init__(
        self,
        database: Database,
        settings_of: SettingsOf,
        lifecycle: Lifecycle,
        http: httpx.Client,
        links: Links,
    ) -> None:
        self._database = database
        self._settings_of = settings_of
        self._lifecycle = lifecycle
        self._http = http
        self._links = links

    def list(self, project_id: int) -> list[ChannelView]:
        with self._database.read() as tx:
            known, pending = states(tx, project_id), backlogs(tx, project_id)
        return [
            _view(name, channel, known.get(name), pending.get(name, 0))
            for name, channel in self._settings_of(project_id).channels.items()
        ]

    def test(self, caller: Caller, name: str) -> TestResult:
        """It waits for the channel's answer."""
        caller.require("operate")
        channel = find_channel(self._settings_of(caller.project_id).channels, name)
        failure = send_test(channel, self._http, self._links, caller.name, self._database.clock())
        with self._database.write() as tx:
            state = channel_state.for_update(tx, caller.project_id, name)
            # Whoever is testing sees a failure, and nobody else need be paged for it.
            needs_report = state.needs_report
            channel_state.note_attempt(state, channel.pace, failure, tx.now)
            state.needs_report &= needs_report
            audit.record(tx, caller.project_id, caller.name, "channel.test", name, ok=not failure)
        return TestResult.of(name, failure)

    def report_failing(self, project_id: int) -> None:
        """A failing channel is an incident, which the other channels hear of."""
        configured = self._settings_of(project_id).channels
        reports = select(Incident.subject, Incident.id).where(
            INCIDENT_IS_UNRESOLVED,
            Incident.project_id == project_id,
            Incident.rule == FAILING_RULE,
            Incident.kind == "channel",
        )
        with self._database.read() as tx:
            known = {name: s for name, s in states(tx, project_id).items() if name in configured}
            mended = [
                incident_id
                for name, incident_id in tx.exec(reports)
                if name not in known or known[name].failing_since is None
            ]
        broken = [name for name, state in known.items() if state.needs_report]
        if mended or broken:
            with self._database.write() as tx:
                for incident_id in mended:
                    self._lifecycle.resolve(tx, tx.get_one(Incident, incident_id), "recovered")
                for name in broken:
                    self._report(tx, channel_state.for_update(tx, project_id, name))

    def _report(self, tx: Transaction, state: ChannelState) -> None:
        if not state.needs_report:
            return
        state.needs_report = False
        incident, is_new = open_without_rule(
            tx,
            state.project_id,
            Cause(FAILING_RULE, OWN_SERVICE, DEFAULT_ENVIRONMENT, state.channel),
            severity="major",
            title=f"Pages are not reaching the channel {state.channel}",
            detail=str(state.error),
            kind="channel",
            lasting=True,
        )
        if is_new:
            self._lifecycle.announce(tx, incident)


def _view(name: str, channel: Channel, state: ChannelState | None, pending: int) -> ChannelView:
    state = state or ChannelState(channel=name)
    status = "failing" if state.failing_since else "working" if state.sent_at else "untried"
    more = {"name": name, "status": status, "pending": pending}
    more |= {"type": channel.type, "severity_threshold": channel.severity_threshold}
    return ChannelView.model_validate(state.model_dump() | more)
