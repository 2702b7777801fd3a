"""Tells a dead man's switch that Keelwatch could page if it had to."""

import httpx

from keelwatch.incidents.channel_state import FAILING_AFTER
from keelwatch.incidents.channels.base import RetryableError
from keelwatch.incidents.channels.calls import call
from keelwatch.incidents.outbox import SettingsOf
from keelwatch.oncall.channel_health import states
from keelwatch.oncall.recurring_calls import HEARTBEAT, run_when_due
from keelwatch.store.database import Database


def send_heartbeat(
    database: Database, settings_of: SettingsOf, http: httpx.Client, project_id: int
) -> None:
    settings = settings_of(project_id)
    if (heartbeat := settings.heartbeat) is None:
        return

    def send() -> None:
        with database.read() as tx:
            failing = {
                name
                for name, state in states(tx, project_id).items()
                if state.failing_since and tx.now - state.failing_since >= FAILING_AFTER
            }
        if settings.channels and failing.issuperset(settings.channels):
            # The switch is then the only way left to reach a person.
            raise RetryableError("withheld, because every channel is failing")
        url = heartbeat.url.get_secret_value()
        reply = call(http, "the heartbeat's address", "GET", url, tx.now, wants_body=False)
        if not reply.is_success:
            raise RetryableError(f"the heartbeat's address answered {reply.status}")

    run_when_due(database, project_id, HEARTBEAT, heartbeat.every, send)
