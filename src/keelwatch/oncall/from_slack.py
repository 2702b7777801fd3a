"""Presses of the buttons on a Slack message, whether they come signed or through Socket Mode."""

import hashlib
import hmac
import logging
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple
from urllib.parse import parse_qs

import httpx
import msgspec
from msgspec import Struct
from sqlmodel import select

from keelwatch.access import audit
from keelwatch.access.callers import Caller
from keelwatch.api.errors import ConflictError, ForbiddenError, RequestError, UndecodableError
from keelwatch.incidents.channels.base import SendError
from keelwatch.incidents.channels.slack import SlackBot
from keelwatch.incidents.channels.slack_blocks import OWN_BUTTONS
from keelwatch.incidents.hooks import Hooks
from keelwatch.incidents.incidents import Incidents
from keelwatch.incidents.outbox import Outbox, SettingsOf, recipients
from keelwatch.oncall.callbacks import SignatureError, actor_name, admit, channels_of_kind
from keelwatch.oncall.silences import NewSilence, Silences
from keelwatch.store.database import Database, Transaction
from keelwatch.store.tables.incidents import Incident
from keelwatch.store.tables.oncall import Callback

log = logging.getLogger(__name__)

MOST_SKEW = 300
_UNKNOWN = "Not done: Keelwatch no longer knows this message. Use the link in it"
_ACTION_ID = re.compile(r"(\w+):([\w.-]+):[0-9]+")
_VALUE = re.compile(r"([0-9a-f]{32}):(.*)", re.DOTALL)

# What is left to do once Slack, which waits for three seconds, has had its reply.
Afterwards = Callable[[], None]


class _Party(Struct):
    id: str = ""
    username: str = ""


class _Action(Struct):
    action_id: str = ""
    value: str = ""
    action_ts: str = ""


class Interaction(Struct):
    type: str = ""
    user: _Party = msgspec.field(default_factory=_Party)
    channel: _Party | None = None
    actions: list[_Action] = []


class Bot(NamedTuple):
    project_id: int
    name: str
    settings: SlackBot


class _Press(NamedTuple):
    id: str  # The same when Slack, or anybody else, sends it again.
    user_id: str
    actor: str
    where: str  # Slack's id of its channel.
    source: str
    action: str
    incident_uid: str
    value: str


def _press_in(interaction: Interaction) -> _Press | None:
    """None for anything but a button that `slack_blocks` drew."""
    if interaction.type != "block_actions" or not interaction.actions:
        return None
    user, pressed = interaction.user, interaction.actions[0]
    button, value = _ACTION_ID.fullmatch(pressed.action_id), _VALUE.fullmatch(pressed.value)
    if not button or not value:
        return None
    identity = f"{user.id} {pressed.action_ts} {pressed.action_id} {pressed.value}"
    return _Press(
        id=hashlib.sha256(identity.encode()).hexdigest(),
        user_id=user.id,
        actor=actor_name(user.username or user.id, "Slack"),
        where=interaction.channel.id if interaction.channel else "",
        source=button[1],
        action=button[2],
        incident_uid=value[1],
        value=value[2],
    )


def is_signed(secret: str, timestamp: str, signature: str, body: bytes, now: float) -> bool:
    if not re.fullmatch(r"[0-9]{1,12}", timestamp) or abs(now - int(timestamp)) > MOST_SKEW:
        return False
    digest = hmac.new(secret.encode(), f"v0:{timestamp}:".encode() + body, "sha256").hexdigest()
    return hmac.compare_digest(signature.encode(), f"v0={digest}".encode())


class FromSlack:
    def __init__(
        self,
        database: Database,
        settings_of: SettingsOf,
        incidents: Incidents,
        silences: Silences,
        outbox: Outbox,
        hooks: Hooks,
        http: httpx.Client,
    ) -> None:
        self._database = database
        self._settings_of = settings_of
        self._incidents = incidents
        self._silences = silences
        self._outbox = outbox
        self._hooks = hooks
        self._http = http

    def bots(self) -> list[Bot]:
        return list(map(Bot._make, channels_of_kind(self._database, self._settings_of, SlackBot)))

    def receive(self, timestamp: str, signature: str, body: bytes) -> Afterwards | None:
        now = self._database.clock()
        signers = [
            bot
            for bot in self.bots()
            if (secret := bot.settings.signing_secret)
            and is_signed(secret.get_secret_value(), timestamp, signature, body, now)
        ]
        if not signers:
            raise SignatureError(
                "X-Slack-Signature fits no channel's signing_secret, "
                f"or its timestamp is more than {MOST_SKEW} seconds off"
            )
        try:
            payload = parse_qs(body.decode()).get("payload", ["{}"])[0]
            interaction = msgspec.json.decode(payload, type=Interaction)
        except (ValueError, RecursionError):
            raise UndecodableError("the form's payload is not a Slack interaction") from None
        return self.handle(signers, interaction)

    def handle(self, bots: Sequence[Bot], interaction: Interaction) -> Afterwards | None:
        """`bots` are the channels of the app that the interaction is known to come from."""
        if (press := _press_in(interaction)) is None or not bots:
            return None
        with self._database.write() as tx:
            incident = tx.exec(select(Incident).where(Incident.uid == press.incident_uid)).first()
            bot = _poster(tx, bots, incident, press.where) if incident else None
            if not incident or not bot:
                return partial(self._tell_user, bots[0], press, _UNKNOWN)
            callback = Callback(
                project_id=bot.project_id,
                source="slack",
                event_id=press.id,
                channel=bot.name,
                action=press.action,
                actor=press.actor,
                reference=f"incident {incident.id}",
                outcome="refused",
            )
            if not admit(tx, callback):
                return None

        try:
            said = self._carry_out(bot, press, incident.id)
        except RequestError as refusal:
            return partial(self._tell_user, bot, press, f"Not done: {refusal}")
        with self._database.write() as tx:
            tx.get_one(Callback, callback.id).outcome = "applied"
            if said:
                self._outbox.redraw(tx, tx.get_one(Incident, incident.id))
        return partial(self._tell_user, bot, press, said) if said else None

    def _carry_out(self, bot: Bot, press: _Press, incident_id: int) -> str | None:
        """Says what was done, unless the thread will say so. Raises RequestError."""
        caller = Caller(0, bot.project_id, press.actor, "operator")
        if press.source in self._hooks.buttons:
            self._check_operator(bot, press, incident_id)
            source = self._hooks.buttons[press.source]
            return source.press(caller, incident_id, press.action, press.value)
        if press.source != OWN_BUTTONS or press.action not in ("acknowledge", "resolve", "silence"):
            raise RequestError("this button is no longer offered")
        if press.action == "silence":
            wanted = {"incident_id": incident_id, "duration": "1h", "reason": "Pressed in Slack"}
            silence = self._silences.create(caller, NewSilence.model_validate(wanted))
            return f"Silenced for an hour. To end it sooner: keelwatch silences end {silence.id}"
        with self._database.write() as tx:
            incident = tx.get_one(Incident, incident_id)
            if incident.status in ("resolved", f"{press.action}d"):
                actor = incident.resolved_by if incident.resolved_at else incident.acknowledged_by
                by_whom = f" by {actor}" if actor else ""
                raise ConflictError(f"it is already {incident.status}{by_whom}")
            if press.action == "acknowledge":
                self._incidents.acknowledge_in(tx, incident, caller.name)
            else:
                self._incidents.resolve_in(tx, incident, caller.name)
        return None

    def _check_operator(self, bot: Bot, press: _Press, incident_id: int) -> None:
        if press.user_id not in bot.settings.operators:
            with self._database.write() as tx:
                audit.record(
                    tx,
                    bot.project_id,
                    press.actor,
                    "slack.refuse",
                    incident_id,
                    button=press.action,
                )
            raise ForbiddenError(
                f"only those listed under 'operators' of the channel {bot.name} may do this. "
                f"Your member ID is {press.user_id}"
            )

    def _tell_user(self, bot: Bot, press: _Press, text: str) -> None:
        now = self._database.clock()
        try:
            bot.settings.tell_user(self._http, now, press.where, press.user_id, text)
        except SendError as failure:
            log.warning("channel %s could not answer a button: %s", bot.name, failure)


def _poster(tx: Transaction, bots: Sequence[Bot], incident: Incident, where: str) -> Bot | None:
    """The channel whose message was pressed. Several can share an app, each with its own list."""
    told = recipients(tx, incident)
    for bot in bots:
        recipient = told.get(bot.name) if bot.project_id == incident.project_id else None
        if recipient and recipient.memo.get("channel", where) == where:
            return bot
    return None
