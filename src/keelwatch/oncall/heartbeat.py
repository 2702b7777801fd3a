"""Tells a dead man's switch that Keelwatch could page if it had to."""

from functools import partial

import httpx

from keelwatch.incidents.channel_state import FAILING_AFTER
from keelwatch.incidents.channels.base import RetryableError
from keelwatch.incidents.channels.calls import call
from keelwatch.incidents.outbox import SettingsOf
from keelwatch.oncall.channel_health import states
from keelwatch.oncall.errands import HEARTBEAT, run_when_due
from keelwatch.store.database import Database


class Pulse:
    def __init__(self, database: Database, settings_of: SettingsOf, http: httpx.Client) -> None:
        self._database = database
        self._settings_of = settings_of
        self._http = http

    def beat(self, project_id: int) -> None:
        if heartbeat := self._settings_of(project_id).heartbeat:
            send = partial(self._send, project_id, heartbeat.url.get_secret_value())
            run_when_due(self._database, project_id, HEARTBEAT, heartbeat.every, send)

    def _send(self, project_id: int, url: str) -> None:
        channels = self._settings_of(project_id).channels
        with self._database.read() as tx:
            failing = {
                name
                for name, state in states(tx, project_id).items()
                if state.failing_since and tx.now - state.failing_since >= FAILING_AFTER
            }
        if channels and failing.issuperset(channels):
            # The switch is then the only way left to reach a person.
            raise RetryableError("withheld, because every channel is failing")
        reply = call(self._http, "the heartbeat's address", "GET", url, tx.now, wants_body=False)
        if not reply.is_success:
            raise RetryableError(f"the heartbeat's address answered {reply.status}")
