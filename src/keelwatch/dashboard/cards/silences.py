"""Silences: the list of them, and the forms that start and end one."""

from typing import Any

from pydantic import model_validator

from keelwatch.api.queries import Page
from keelwatch.dashboard import forms
from keelwatch.dashboard.actions import ById, Done, action
from keelwatch.dashboard.elements import Node
from keelwatch.dashboard.visit import Visit
from keelwatch.dashboard.widgets import (
    Column,
    ago,
    card,
    csv_link,
    dotted,
    empty,
    stack,
    status,
    table,
)
from keelwatch.oncall.silences import NewSilence, SilenceQuery, SilenceView

LENGTHS = {"30m": "30 minutes", "1h": "1 hour", "4h": "4 hours", "1d": "1 day", "7d": "1 week"}
_MATCHED = ("rule", "service", "environment", "subject")


class _SilenceForm(NewSilence):
    label: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _read_label(cls, fields: dict[str, Any]) -> dict[str, Any]:
        if "label" not in fields:
            return fields
        name, has_value, value = fields["label"].partition("=")
        if not has_value:
            raise ValueError("write the label as NAME=VALUE")
        return fields | {"labels": {name.strip(): value.strip()}}


def current(visit: Visit, **paging: Any) -> Page[SilenceView]:
    wanted = SilenceQuery(status="current", **paging)
    return visit.backend.on_call.silences.search(visit.project, wanted)


def silences_card(visit: Visit) -> Node:
    may_change = visit.caller.may("operate")

    def covers(of: SilenceView) -> Node:
        matched = (f"{name} {value}" for name in _MATCHED if (value := getattr(of, name)))
        labels = (f"label {name}={value}" for name, value in of.labels.items())
        return stack(dotted(*matched, *labels), dotted(of.reason, of.author))

    def ending(of: SilenceView) -> Node:
        return (
            forms.action_button("End", "end_silence", style="small", id=of.id)
            if may_change
            else None
        )

    rows = table(
        current(visit, limit=1000).items,
        Column("Covers", covers, "wide"),
        Column("Status", lambda of: status(of.status), "extra"),
        Column("Ends", lambda of: ago(visit, of.ends_at), "num"),
        Column("", ending),
        key=lambda of: of.id,
        otherwise=empty("Nothing is silenced"),
    )
    form = forms.action_form(
        "silence",
        forms.field("Rule", forms.text("rule", placeholder="Any")),
        forms.field("Service", forms.text("service", placeholder="Any")),
        forms.field("Environment", forms.text("environment", placeholder="Any")),
        forms.field("Label", forms.text("label", placeholder="tier=free")),
        forms.field("For", forms.choice("duration", LENGTHS, "1h")),
        forms.field("Reason", forms.text("reason", required=True)),
        forms.submit("Start the silence", "primary"),
    )
    starting = forms.popover("New silence", form, style="button.small")
    return card(
        "Silences",
        rows,
        tools=(csv_link(visit, "silences"), starting if may_change else None),
        about="A silence stops messages, not actions. Names may use * as a wildcard.",
    )


@action("operate", _SilenceForm)
def silence(visit: Visit, form: _SilenceForm) -> Done:
    started = visit.backend.on_call.silences.create(visit.caller, form)
    return Done(f"Silenced until {started.ends_at:%Y-%m-%d %H:%M} UTC")


@action("operate", ById)
def end_silence(visit: Visit, form: ById) -> Done:
    visit.backend.on_call.silences.end(visit.caller, form.id)
    return Done("The silence has ended")
