"""Channels, silences and tokens."""

from typing import get_args

from pydantic import BaseModel

from keelwatch.access.callers import Role
from keelwatch.access.routes import TokenRequest
from keelwatch.access.tokens import TokenView
from keelwatch.api.errors import ConflictError
from keelwatch.dashboard import forms, words
from keelwatch.dashboard.actions import ById, Done, NoFields, action
from keelwatch.dashboard.cards.silences import silences_card
from keelwatch.dashboard.elements import Node, h
from keelwatch.dashboard.pages.welcome import variables
from keelwatch.dashboard.visit import Screen, Visit
from keelwatch.dashboard.widgets import (
    Column,
    ago,
    card,
    code,
    csv_link,
    dotted,
    empty,
    muted,
    notice,
    snippet,
    stack,
    status,
    table,
)
from keelwatch.oncall.channel_health import ChannelView

_LIFETIMES = {
    "": "Never",
    "1d": "In a day",
    "30d": "In 30 days",
    "90d": "In 90 days",
    "365d": "In a year",
}
_ROLES = (
    "An agent sends events. A viewer reads. An operator also acts on incidents, runs and "
    "releases. An admin also manages tokens."
)


class _Named(BaseModel):
    name: str


def page(visit: Visit) -> Screen:
    body = h(
        ".column.narrow",
        _channels(visit),
        silences_card(visit),
        _tokens_card(visit),
        _check_up(visit),
    )
    return Screen("Settings", body, refresh=10)


def _channels(visit: Visit) -> Node:
    def name(channel: ChannelView) -> Node:
        waiting = f"{channel.pending:,} waiting" if channel.pending else None
        return stack(
            channel.name,
            dotted(channel.type, f"{channel.severity_threshold} and up", waiting, channel.error),
        )

    def testing(channel: ChannelView) -> Node:
        if not visit.caller.may("operate"):
            return None
        return forms.action_button("Send a test", "test_channel", style="small", name=channel.name)

    rows = table(
        visit.backend.on_call.channels.list(visit.project),
        Column("Channel", name, "wide"),
        Column("Status", lambda channel: status(channel.status)),
        Column(
            "Last message",
            lambda c: ago(visit, c.sent_at) if c.sent_at else words.UNKNOWN,
            "num.extra",
        ),
        Column("", testing),
        key=lambda channel: channel.name,
        otherwise=empty(
            "No channels, so nobody is paged",
            "Add a webhook, PagerDuty or Slack under ",
            code("channels:"),
            " in the configuration file.",
        ),
    )
    return card("Channels", rows, tools=csv_link(visit, "channels"))


def tokens(visit: Visit) -> list[TokenView]:
    visit.caller.require("administer")
    return visit.backend.tokens.list(visit.caller)


def _tokens_card(visit: Visit) -> Node:
    if not visit.caller.may("administer"):
        return card("Tokens", h("p.muted", "Only an admin can see and create tokens."))

    def revoking(token: TokenView) -> Node:
        question = f"Whatever uses the token “{token.name}” loses its access at once."
        return forms.action_button(
            "Revoke", "revoke_token", style="small.danger", confirm=question, id=token.id
        )

    rows = table(
        tokens(visit),
        Column("Name", lambda token: token.name, "wide"),
        Column("Role", lambda token: words.sentence(token.role)),
        Column("Created", lambda token: ago(visit, token.created_at), "num.extra"),
        Column(
            "Expires",
            lambda t: ago(visit, t.expires_at) if t.expires_at else muted("Never"),
            "num.extra",
        ),
        Column("", revoking),
        key=lambda token: token.id,
    )
    form = forms.action_form(
        "create_token",
        forms.field("Name", forms.text("name", required=True)),
        forms.field("Role", forms.choice("role", forms.options(get_args(Role)), "agent")),
        forms.field("Expires", forms.choice("expires_in", _LIFETIMES)),
        forms.submit("Create", "primary"),
    )
    return card(
        "Tokens",
        h(".body", forms.result_of("create_token")),
        rows,
        tools=(csv_link(visit, "tokens"), forms.popover("New token", form, style="button.small")),
        about=_ROLES,
    )


def _check_up(visit: Visit) -> Node:
    if not visit.caller.may("operate"):
        return None
    purpose = muted(
        "Checks the configuration, store, tokens, channels and links, and that events arrive."
    )
    return card(
        "Check-up",
        h(".body", forms.result_of("check_up", purpose)),
        tools=forms.action_button("Run the checks", "check_up", style="small"),
    )


@action("operate", _Named)
def test_channel(visit: Visit, form: _Named) -> Done:
    result = visit.backend.on_call.channels.test(visit.caller, form.name)
    if not result.ok:
        raise ConflictError(f"the test did not reach {form.name}: {result.error}")
    return Done(f"The test reached {form.name}")


@action("administer", TokenRequest)
def create_token(visit: Visit, form: TokenRequest) -> Done:
    made = visit.backend.tokens.create(visit.caller, form.name, form.role, form.expires_in)
    text = variables(visit, made.token) if made.role == "agent" else made.token
    warning = notice("note", f"Copy the token “{made.name}” now. It is not shown again.")
    return Done("The token is ready", h(".body", warning, snippet(text)))


@action("administer", ById)
def revoke_token(visit: Visit, form: ById) -> Done:
    visit.backend.tokens.revoke(visit.caller, form.id)
    return Done("The token is revoked")


@action("operate", NoFields)
def check_up(visit: Visit, _: NoFields) -> Done:
    findings = visit.backend.on_call.doctor.examine(visit.caller).findings
    entries = (
        h(
            "li",
            stack(words.capitalised(found.message), found.fix),
            status(found.status, "OK" if found.status == "ok" else None),
        )
        for found in findings
    )
    return Done("", h("ul.list", entries))
