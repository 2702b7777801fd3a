"""Slack: an incoming webhook, or a bot that keeps one message for each incident up to date."""

import re
from typing import Annotated, Any, ClassVar, Literal

import httpx
from msgspec import Struct
from pydantic import AfterValidator, Field, SecretStr

from keelwatch.incidents.channels import slack_blocks
from keelwatch.incidents.channels.base import (
    OPENED,
    PAGES,
    TEST,
    UPDATED,
    Memo,
    Notice,
    Pace,
    PermanentError,
    RetryableError,
    WithDigests,
    WithFacts,
)
from keelwatch.incidents.channels.calls import call
from keelwatch.incidents.channels.fields import Credential, Interval, SecretUrl
from keelwatch.incidents.views import IncidentView
from keelwatch.rules.sections import AnyCase, Listed

_ERROR_CODE = re.compile(r"[a-z_]{1,60}")
_BAD_BLOCKS = {"invalid_blocks", "invalid_blocks_format", "msg_blocks_too_long", "invalid_payload"}
_MESSAGE_IS_GONE = {"message_not_found", "cant_update_message", "edit_window_closed"}
# Any other error may pass, and is tried again.
_FIXES = {
    "channel_not_found": "check the channel, and invite the bot to it",
    "not_in_channel": "invite the bot to the channel",
    "is_archived": "choose a channel that is not archived",
    "missing_scope": "give the app the scope chat:write",
    "restricted_action": "ask an admin to let the bot post there",
    **dict.fromkeys(
        ("not_authed", "invalid_auth", "token_revoked", "token_expired", "account_inactive"),
        "check the token",
    ),
    **dict.fromkeys(_BAD_BLOCKS | _MESSAGE_IS_GONE | {"msg_too_long"}, "it refused the message"),
}


class _RefusedError(PermanentError):
    def __init__(self, code: str, fix: str) -> None:
        super().__init__(f"Slack answered {code}: {fix}")
        self.code = code


class _Answer(Struct):
    ok: bool
    error: str = ""
    channel: str = ""
    ts: str = ""


def _user_id(text: str) -> str:
    if not re.fullmatch(r"[UW][A-Z0-9]+", text.strip().upper()):
        raise ValueError(
            f"{text!r} is not a Slack member ID such as U024BE7LH. Copy it from their profile"
        )
    return text.strip().upper()


class _Slack(WithDigests, WithFacts):
    # Slack takes about one post a second, and 50 edits a minute.
    pace: ClassVar[Pace] = Pace(interval=1.2, burst=1)

    type: Annotated[Literal["slack"], AnyCase]


class SlackWebhook(_Slack):
    url: SecretUrl
    """An incoming webhook."""

    def send(self, notice: Notice, http: httpx.Client, now: float) -> None:
        if notice.type in (*PAGES, UPDATED, TEST):
            briefing = notice.brief()
            message = slack_blocks.card(
                briefing, self.facts(briefing), notice.news, has_buttons=False
            )
        else:
            incident = IncidentView.model_validate(notice.incident)
            title = slack_blocks.headline(incident)
            message = slack_blocks.line(f"{notice.news}: {title} {incident.url}")
        try:
            self._post(http, now, message)
        except _RefusedError as refusal:
            self._post(http, now, _without_blocks(message, refusal))

    def _post(self, http: httpx.Client, now: float, message: dict[str, Any]) -> None:
        reply = call(http, "Slack", "POST", self.url.get_secret_value(), now, json=message)
        if not reply.is_success:
            code = _code(reply.body.decode(errors="replace"), str(reply.status))
            raise _RefusedError(code, "check this channel's url")


class SlackBot(_Slack):
    edits_in_place: ClassVar[bool] = True

    token: Credential
    """A bot token with the scope chat:write."""
    channel: str = Field(min_length=1)
    """Its ID, or its name in quotes."""
    api_url: SecretUrl = SecretStr("https://slack.com/api")
    signing_secret: Credential | None = None
    """Turns on buttons, for an app whose request URL is /v1/callbacks/slack."""
    app_token: Credential | None = None
    """Turns on buttons through Socket Mode, which needs no public address."""
    operators: Annotated[tuple[Annotated[str, AfterValidator(_user_id)], ...], Listed] = ()
    """The member IDs of those who may kill, approve or roll back."""
    digest_every: Interval = 30.0
    """While an incident changes, its message is edited at most this often."""

    @property
    def has_buttons(self) -> bool:
        return bool(self.signing_secret or self.app_token)

    @property
    def base_url(self) -> str:
        return self.api_url.get_secret_value().rstrip("/") + "/"

    def hears(self, message_type: str) -> bool:
        return True

    def send(self, notice: Notice, http: httpx.Client, now: float) -> Memo:
        briefing = notice.brief()
        has_buttons = self.has_buttons and notice.type != TEST
        thread = dict(notice.memo) if "ts" in notice.memo else None
        card = slack_blocks.card(
            briefing, self.facts(briefing), None if thread else notice.news, has_buttons=has_buttons
        )
        if thread is None or not self._edit(http, now, card | thread):
            posted = self._send_card(
                http, now, "chat.postMessage", card | {"channel": self.channel}
            )
            return {"channel": posted.channel, "ts": posted.ts}

        if notice.type != UPDATED:
            # An edit notifies nobody, so whatever must be noticed is also said in the thread.
            is_a_page = notice.type in PAGES
            news = "Sent again" if notice.type == OPENED else notice.news
            text = f"{news}: {slack_blocks.headline(briefing.incident)}" if is_a_page else str(news)
            reply = {"channel": thread["channel"], "thread_ts": thread["ts"]}
            reply |= {"reply_broadcast": is_a_page}
            self._call(http, now, "chat.postMessage", slack_blocks.line(text) | reply)
        return thread

    def probe(self, http: httpx.Client, now: float) -> None:
        self._call(http, now, "auth.test", {})

    def tell_user(self, http: httpx.Client, now: float, channel: str, user: str, text: str) -> None:
        """A message that only this user sees."""
        message = slack_blocks.line(text) | {"channel": channel, "user": user}
        self._call(http, now, "chat.postEphemeral", message)

    def _edit(self, http: httpx.Client, now: float, card: dict[str, Any]) -> bool:
        try:
            self._send_card(http, now, "chat.update", card)
        except _RefusedError as refusal:
            if refusal.code in _MESSAGE_IS_GONE:
                return False
            raise
        return True

    def _send_card(
        self, http: httpx.Client, now: float, method: str, card: dict[str, Any]
    ) -> _Answer:
        try:
            return self._call(http, now, method, card)
        except _RefusedError as refusal:
            return self._call(http, now, method, _without_blocks(card, refusal))

    def _call(self, http: httpx.Client, now: float, method: str, body: dict[str, Any]) -> _Answer:
        headers = {
            "authorization": f"Bearer {self.token.get_secret_value()}",
            "content-type": "application/json; charset=utf-8",
        }
        reply = call(http, "Slack", "POST", self.base_url + method, now, json=body, headers=headers)
        answer = reply.parsed(_Answer)
        if answer.ok:
            return answer
        if answer.error in _FIXES:
            raise _RefusedError(answer.error, _FIXES[answer.error])
        code = _code(answer.error, "with an error")
        raise RetryableError(f"Slack answered {code}", reply.retry_after)


def _without_blocks(message: dict[str, Any], refusal: _RefusedError) -> dict[str, Any]:
    """A plain page is better than none. Any other refusal stands."""
    if refusal.code not in _BAD_BLOCKS or not message.get("blocks"):
        raise refusal
    return message | {"blocks": []}


def _code(text: str, otherwise: str) -> str:
    """A proxy's error page may quote the address, so only Slack's own codes are repeated."""
    return text if _ERROR_CODE.fullmatch(text) else otherwise
