"""Checks, on a running server, everything that stands between a failing agent and a person."""

import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Protocol, Self, get_args

import httpx
from pydantic import BaseModel, Field
from sqlalchemy import func, or_
from sqlmodel import col, select

from keelwatch.access.callers import Caller
from keelwatch.api.links import Links
from keelwatch.incidents.channels.base import Channel, SendError
from keelwatch.incidents.evidence import affected
from keelwatch.incidents.evidence.words import counted
from keelwatch.incidents.paging.settings import PagingSections
from keelwatch.oncall import findings, from_pagerduty, slack_sockets
from keelwatch.oncall.channel_health import backlogs, states
from keelwatch.oncall.findings import Check, Finding, Place, failed, ok, warning
from keelwatch.oncall.recurring_calls import HEARTBEAT, last_calls
from keelwatch.rules.units import format_duration
from keelwatch.store import bulk
from keelwatch.store.database import Database, StoreUnavailableError, Transaction
from keelwatch.store.tables.access import Token
from keelwatch.store.tables.incidents import Silence
from keelwatch.store.tables.oncall import Callback
from keelwatch.store.tables.runs import RunRow
from keelwatch.store.tables.timers import Duty

_DAY = 86400.0
_LOW_DISK = 2**30
_STALLED_AFTER = 60.0
_QUIET_AFTER = 3600.0
_RUNS_LOOKED_AT = 20_000


class ConfigSource(Protocol):
    def problem(self, project_id: int) -> str | None:
        """Why the configuration file, as it is now, is not in force."""

    def of(self, project_id: int) -> PagingSections: ...


class Diagnosis(BaseModel):
    ok: bool = Field(description="No check failed. There may be warnings.")
    findings: list[Finding]

    @classmethod
    def of(cls, found: list[Finding]) -> Self:
        found = sorted(found, key=lambda finding: get_args(Check).index(finding.check))
        return cls(ok=all(finding.status != "failed" for finding in found), findings=found)


class Doctor:
    def __init__(
        self,
        database: Database,
        config: ConfigSource,
        http: httpx.Client,
        links: Links,
        data_dir: Path,
    ) -> None:
        self._database = database
        self._config = config
        self._http = http
        self._links = links
        self._data_dir = data_dir

    def examine(self, caller: Caller) -> Diagnosis:
        """It asks Slack and PagerDuty about their tokens, and sends no message."""
        caller.require("operate")
        project_id, settings = caller.project_id, self._config.of(caller.project_id)
        found = [*findings.about_settings(settings), findings.about_links(self._links.base)]
        if problem := self._config.problem(project_id):
            found.append(failed("configuration", f"the file is not in force: {problem}"))
        found += self._store()
        with ThreadPoolExecutor() as pool:
            answers = pool.map(self._probe, settings.channels.values())
            refusals = dict(zip(settings.channels, answers, strict=True))
        with self._database.read() as tx:
            found += _tokens(tx, project_id)
            found += _channels(tx, project_id, settings, refusals)
            found += _callbacks(tx, project_id, settings)
            found += findings.about_coverage(settings, _places(tx, project_id))
            found += _silences(tx, project_id)
            found += [_events(tx, project_id), _heartbeat(tx, project_id, settings)]
        return Diagnosis.of(found)

    def _store(self) -> Iterator[Finding]:
        try:
            with self._database.write() as tx:
                ticked_at = tx.exec(select(func.max(Duty.ran_at))).one()
        except StoreUnavailableError as error:
            yield failed("store", f"the store cannot be written: {error}", "See the server's log")
            return
        free = shutil.disk_usage(self._data_dir).free
        if free < _LOW_DISK:
            yield warning("store", f"only {free >> 20:,} MiB of disk are free", "Make room")
        else:
            yield ok("store", f"writable, with {free >> 30:,} GiB of disk free")
        if tx.now - (ticked_at or 0.0) > _STALLED_AFTER:
            yield failed("store", "timers and escalation are not running", "See the server's log")

    def _probe(self, channel: Channel) -> str | None:
        try:
            channel.probe(self._http, self._database.clock())
        except SendError as failure:
            return str(failure)
        return None


def _tokens(tx: Transaction, project_id: int) -> Iterator[Finding]:
    is_valid = or_(col(Token.expires_at).is_(None), col(Token.expires_at) > tx.now)
    issued = select(Token).where(Token.project_id == project_id, col(Token.parent_id).is_(None))
    tokens = tx.exec(issued.where(is_valid)).all()
    if any(token.role == "agent" for token in tokens):
        yield ok("tokens", f"{counted(len(tokens), 'token')} in force")
    else:
        message = "no token has the role agent, so agents must be using an admin's"
        yield warning("tokens", message, "Create one with the role agent")
    for token in tokens:
        if token.expires_at and token.expires_at - tx.now < 7 * _DAY:
            left = format_duration(round(token.expires_at - tx.now))
            yield warning("tokens", f"the token {token.name!r} expires in {left}", "Replace it")


def _channels(
    tx: Transaction, project_id: int, settings: PagingSections, refusals: dict[str, str | None]
) -> Iterator[Finding]:
    known, pending = states(tx, project_id), backlogs(tx, project_id)
    for name in settings.channels:
        state, test = known.get(name), f"keelwatch channels test {name}"
        if error := refusals[name] or (state and state.error):
            waiting = f" ({counted(pending[name], 'message')} waiting)" if name in pending else ""
            yield failed("channels", f"{name}: {error}{waiting}", f"Mend it, then run: {test}")
        elif state and state.sent_at:
            yield ok("channels", f"{name}: its last message arrived {_ago(tx, state.sent_at)}")
        else:
            yield warning("channels", f"{name}: nothing has been sent to it yet", f"Run: {test}")
    for name in sorted(pending.keys() - settings.channels.keys()):
        message = (
            f"{name} is not configured any more, with {counted(pending[name], 'message')} waiting"
        )
        yield warning("channels", message, "Put it back under that name until they are sent")


def _callbacks(tx: Transaction, project_id: int, settings: PagingSections) -> Iterator[Finding]:
    known = last_calls(tx, project_id)
    for channel in settings.channels:
        for name in (from_pagerduty.call_name(channel), slack_sockets.call_name(channel)):
            # One that has not been needed since it failed says nothing about now.
            if name in known and known[name].error and tx.now - known[name].tried_at < _QUIET_AFTER:
                yield failed(
                    "channels", f"{name}: {known[name].error}", "Check its keys and addresses"
                )
    unmatched = select(func.count()).where(
        Callback.project_id == project_id,
        Callback.outcome == "unmatched",
        Callback.received_at > tx.now - _DAY,
    )
    if count := tx.exec(unmatched).one():
        message = f"{counted(count, 'event')} from PagerDuty in the last day matched no incident"
        yield warning("channels", message, "See: keelwatch channels callbacks --outcome unmatched")


def _silences(tx: Transaction, project_id: int) -> Iterator[Finding]:
    lasting = select(Silence).where(
        Silence.project_id == project_id,
        Silence.starts_at <= tx.now,
        Silence.ends_at > tx.now + _DAY,
    )
    for silence in tx.exec(lasting):
        left = format_duration(round(silence.ends_at - tx.now))
        message = f"silence {silence.id} by {silence.author} holds back pages for another {left}"
        yield warning(
            "coverage", message, f"If it is not needed: keelwatch silences end {silence.id}"
        )


def _latest_live_runs(tx: Transaction, project_id: int, most: int) -> list[list[Any]]:
    runs = select(RunRow.key, RunRow.service, RunRow.environment).where(
        RunRow.project_id == project_id, RunRow.origin == "live"
    )
    return bulk.fetch(tx, runs.order_by(col(RunRow.started_at).desc()).limit(most))


def _places(tx: Transaction, project_id: int) -> set[Place]:
    runs = _latest_live_runs(tx, project_id, _RUNS_LOOKED_AT)
    return {(service, environment) for _, service, environment in runs}


def _events(tx: Transaction, project_id: int) -> Finding:
    keys = [key for key, *_ in _latest_live_runs(tx, project_id, 200)]
    heard_at = max((found.run.heard_at for found in affected.load(tx, keys)), default=None)
    fix = "Check the agents' KEELWATCH_URL and KEELWATCH_TOKEN, or their OTLP endpoint"
    if heard_at is None:
        return warning("events", "no agent has sent an event yet", fix)
    message = f"the last event arrived {_ago(tx, heard_at)}"
    is_quiet = tx.now - heard_at > _QUIET_AFTER
    return warning("events", message, fix) if is_quiet else ok("events", message)


def _heartbeat(tx: Transaction, project_id: int, settings: PagingSections) -> Finding:
    if settings.heartbeat is None:
        message = "nobody would notice if Keelwatch itself stopped"
        return warning("heartbeat", message, "Set heartbeat to the URL of a dead man's switch")
    last = last_calls(tx, project_id).get(HEARTBEAT)
    if last is None:
        return warning("heartbeat", "none has been sent yet", "Check again in a moment")
    if last.error:
        return failed("heartbeat", last.error, "Check the heartbeat's url and the channels")
    return ok("heartbeat", f"the last one was sent {_ago(tx, last.tried_at)}")


def _ago(tx: Transaction, moment: float) -> str:
    return f"{format_duration(max(0, round(tx.now - moment)))} ago"
