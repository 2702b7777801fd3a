"""Puts together everything between an incident and the people on call."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from fastapi import APIRouter

from keelwatch.api.links import Links
from keelwatch.incidents import routes as incident_routes
from keelwatch.incidents.briefing import read_briefing
from keelwatch.incidents.channels.calls import new_client
from keelwatch.incidents.evidence.gatherer import Gatherer
from keelwatch.incidents.hooks import Hooks
from keelwatch.incidents.incidents import Incidents
from keelwatch.incidents.lifecycle import Lifecycle
from keelwatch.incidents.outbox import Outbox
from keelwatch.incidents.paging.pager import Pager
from keelwatch.incidents.paging.reviews import Reviews
from keelwatch.incidents.sender import Sender
from keelwatch.incidents.statistics import Statistics
from keelwatch.oncall import routes
from keelwatch.oncall.callbacks import CallbackLog
from keelwatch.oncall.channel_health import Channels
from keelwatch.oncall.deliveries import Deliveries
from keelwatch.oncall.doctor import ConfigSource, Doctor
from keelwatch.oncall.from_pagerduty import FromPagerDuty
from keelwatch.oncall.from_slack import FromSlack
from keelwatch.oncall.heartbeat import send_heartbeat
from keelwatch.oncall.silences import Silences
from keelwatch.oncall.slack_sockets import SlackSockets
from keelwatch.store.database import Database


class OnCall:
    def __init__(
        self, database: Database, config: ConfigSource, links: Links, data_dir: Path
    ) -> None:
        settings_of, http = config.of, new_client()
        self.hooks = hooks = Hooks()
        gatherer = Gatherer(database, links, hooks)
        brief = partial(read_briefing, database, gatherer, hooks, links)
        self.sender = Sender(database, settings_of, http, brief)
        outbox = Outbox(settings_of, links, self.sender.wake)
        pager = Pager(settings_of, outbox)
        self.lifecycle = Lifecycle(outbox, pager)

        self.incidents = incidents = Incidents(database, self.lifecycle, gatherer, links)
        self.statistics = Statistics(database)
        self.silences = Silences(database)
        self.deliveries = Deliveries(database, settings_of, outbox)
        self.channels = Channels(database, settings_of, self.lifecycle, http, links)
        self.doctor = Doctor(database, config, http, links, data_dir)

        self._callbacks = CallbackLog(database)
        self._pagerduty = FromPagerDuty(database, settings_of, incidents, http)
        self._slack = FromSlack(
            database, settings_of, incidents, self.silences, outbox, hooks, http
        )
        self._sockets = SlackSockets(database, settings_of, self._slack)

        # Each is called regularly with a project's id, by the node that holds the lease.
        self.duties: dict[str, Callable[[int], None]] = {
            "hear from PagerDuty": self._pagerduty.ask,
            "stay connected to Slack": self._sockets.stay_connected,
            "gather evidence": gatherer.refresh,
            "escalate incidents": Reviews(database, settings_of, pager).review_due,
            "report failing channels": self.channels.report_failing,
            "remember the channels": self.sender.remember_channels,
            "send the heartbeat": partial(send_heartbeat, database, settings_of, http),
        }

    def router(self) -> APIRouter:
        everything = APIRouter()
        everything.include_router(incident_routes.router(self.incidents, self.statistics))
        everything.include_router(routes.silence_routes(self.silences))
        everything.include_router(
            routes.channel_routes(self.channels, self.deliveries, self.doctor)
        )
        everything.include_router(
            routes.callback_routes(self._callbacks, self._pagerduty, self._slack)
        )
        return everything

    def stop(self) -> None:
        self._sockets.close()
        self.sender.stop()
