"""Socket Mode: button presses over a connection that Keelwatch opens, so it needs no public URL."""

import logging
from functools import partial
from typing import TYPE_CHECKING, Any

import msgspec

from keelwatch.incidents.channels.base import RetryableError
from keelwatch.incidents.channels.calls import TIMEOUT
from keelwatch.incidents.channels.slack import SlackBot
from keelwatch.incidents.outbox import SettingsOf
from keelwatch.oncall.from_slack import FromSlack, Interaction
from keelwatch.oncall.recurring_calls import run_when_due
from keelwatch.store.database import Database

if TYPE_CHECKING:
    from slack_sdk.socket_mode.builtin import SocketModeClient

log = logging.getLogger(__name__)

_RECONNECT_EVERY = 10.0
_PING_EVERY = 2.0
_REFUSED = "Slack refused the app_token. It needs connections:write"
_App = tuple[str, str]  # Its app token and the API's address.


def call_name(channel: str) -> str:
    return f"Socket Mode for the channel {channel}"


def _app_of(bot: SlackBot) -> _App | None:
    return (bot.app_token.get_secret_value(), bot.base_url) if bot.app_token else None


def _check_connection(client: "SocketModeClient") -> bool:
    """The library spins on a connection that was cut until five pings fail. One is enough."""
    if client.current_session and client.current_session.consecutive_check_state_error_count:
        client.disconnect()
    return client.is_connected()


class SlackSockets:
    def __init__(self, database: Database, settings_of: SettingsOf, presses: FromSlack) -> None:
        self._database = database
        self._settings_of = settings_of
        self._presses = presses
        # Slack hands a press to any one connection of the app, so each serves every project.
        self._clients: dict[_App, SocketModeClient] = {}
        self._wanted: dict[int, set[_App]] = {}

    def stay_connected(self, project_id: int) -> None:
        """Keep one connection open for each app in the configuration."""
        apps = {
            app: name
            for name, channel in self._settings_of(project_id).channels.items()
            if isinstance(channel, SlackBot) and (app := _app_of(channel))
        }
        self._wanted[project_id] = set(apps)
        for app in set(self._clients).difference(*self._wanted.values()):
            self._clients.pop(app).close()
        for app, name in apps.items():
            if app not in self._clients or not _check_connection(self._clients[app]):
                connect = partial(self._connect, app)
                run_when_due(self._database, project_id, call_name(name), _RECONNECT_EVERY, connect)

    def close(self) -> None:
        while self._clients:
            self._clients.popitem()[1].close()

    def _connect(self, app: _App) -> None:
        from slack_sdk import WebClient
        from slack_sdk.errors import SlackApiError
        from slack_sdk.socket_mode.builtin import SocketModeClient

        if app not in self._clients:
            # The library's log quotes the connection's address, which holds a ticket.
            silent_log = logging.Logger("slack_sdk", logging.CRITICAL)
            web = WebClient(base_url=app[1], timeout=int(TIMEOUT), logger=silent_log)
            # It is reconnected from here alone, so that `keelwatch doctor` knows how that went.
            client = SocketModeClient(
                app[0],
                silent_log,
                web,
                auto_reconnect_enabled=False,
                ping_interval=_PING_EVERY,
                concurrency=2,
            )
            client.socket_mode_request_listeners.append(partial(self._on_request, app))
            self._clients[app] = client
        try:
            self._clients[app].connect_to_new_endpoint()
        except SlackApiError as error:
            status = error.response.status_code
            why = _REFUSED if status == 200 else f"Slack answered {status}"
            raise RetryableError(why) from None
        except Exception as error:
            raise RetryableError(f"could not reach Slack ({type(error).__name__})") from None
        if not self._clients[app].is_connected():
            raise RetryableError("could not open a WebSocket to Slack")

    def _on_request(self, app: _App, client: Any, request: Any) -> None:
        afterwards = None
        try:
            if request.type == "interactive":
                bots = [bot for bot in self._presses.bots() if _app_of(bot.settings) == app]
                afterwards = self._presses.handle(
                    bots, msgspec.convert(request.payload, Interaction)
                )
        except Exception:
            # With no acknowledgement, Slack tells the user that the press failed.
            log.exception("could not handle a press of a Slack button")
            return
        client.send_socket_mode_response({"envelope_id": request.envelope_id})
        if afterwards:
            afterwards()
