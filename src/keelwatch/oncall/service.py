"""Puts together everything between an incident and the people on call."""

from collections.abc import Callable
from pathlib import Path

from fastapi import APIRouter

from keelwatch.api.links import Links
from keelwatch.incidents import routes as incident_routes
from keelwatch.incidents.channels.calls import new_client
from keelwatch.incidents.courier import Courier
from keelwatch.incidents.desk import Desk
from keelwatch.incidents.evidence.investigator import Investigator
from keelwatch.incidents.hooks import Hooks
from keelwatch.incidents.lifecycle import Lifecycle
from keelwatch.incidents.outbox import Outbox
from keelwatch.incidents.paging.pager import Pager
from keelwatch.incidents.paging.rounds import Rounds
from keelwatch.incidents.sender import Sender
from keelwatch.incidents.statistics import Statistics
from keelwatch.oncall import routes
from keelwatch.oncall.callbacks import CallbackLog
from keelwatch.oncall.channel_health import Channels
from keelwatch.oncall.deliveries import Deliveries
from keelwatch.oncall.doctor import ConfigSource, Doctor
from keelwatch.oncall.from_pagerduty import FromPagerDuty
from keelwatch.oncall.from_slack import FromSlack
from keelwatch.oncall.heartbeat import Pulse
from keelwatch.oncall.silences import Silences
from keelwatch.oncall.slack_sockets import SlackSockets
from keelwatch.store.database import Database


class OnCall:
    def __init__(
        self, database: Database, config: ConfigSource, links: Links, data_dir: Path
    ) -> None:
        settings_of, http = config.of, new_client()
        self.hooks = hooks = Hooks()
        investigator = Investigator(database, links, hooks)
        self.sender = Sender(
            database, settings_of, Courier(database, http, investigator, hooks, links)
        )
        outbox = Outbox(settings_of, links, self.sender.wake)
        pager = Pager(settings_of, outbox)
        self.lifecycle = Lifecycle(outbox, pager)

        self.desk = desk = Desk(database, self.lifecycle, investigator, links)
        self.statistics = Statistics(database)
        self.silences = Silences(database)
        self.deliveries = Deliveries(database, settings_of, outbox)
        self.channels = Channels(database, settings_of, self.lifecycle, http, links)
        self.doctor = Doctor(database, config, http, links, data_dir)

        self._callbacks = CallbackLog(database)
        self._pagerduty = FromPagerDuty(database, settings_of, desk, http)
        self._slack = FromSlack(database, settings_of, desk, self.silences, outbox, hooks, http)
        self._sockets = SlackSockets(database, settings_of, self._slack)

        # Each is called every second with a project's id, by the node that holds the lease.
        self.duties: dict[str, Callable[[int], None]] = {
            "hear from PagerDuty": self._pagerduty.listen,
            "stay connected to Slack": self._sockets.tend,
            "gather evidence": investigator.study,
            "escalate incidents": Rounds(database, settings_of, pager).make,
            "report failing channels": self.channels.report_failing,
            "send the heartbeat": Pulse(database, settings_of, http).beat,
        }

    def router(self) -> APIRouter:
        everything = APIRouter()
        everything.include_router(incident_routes.router(self.desk, self.statistics))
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
