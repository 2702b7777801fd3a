"""Paused services and suspended actions."""

from keelwatch.control.views import HoldQuery, HoldView, NewHold
from keelwatch.dashboard import forms
from keelwatch.dashboard.actions import ById, Done, action
from keelwatch.dashboard.cards.silences import LENGTHS
from keelwatch.dashboard.elements import Node, h
from keelwatch.dashboard.visit import Visit
from keelwatch.dashboard.widgets import ago, dotted, notice

_KINDS = {"suspension": "Suspend automatic actions", "pause": "Pause a service's runs"}


def holds_in_force(visit: Visit) -> Node:
    wanted = HoldQuery(**visit.place)
    holds = visit.backend.control.holds.search(visit.project, wanted).items
    return h(".column", (_hold(visit, hold) for hold in holds)) if holds else None


def _hold(visit: Visit, hold: HoldView) -> Node:
    scope = " in ".join(filter(None, (hold.rule, hold.service, hold.environment)))
    what = (
        f"Runs of {scope} are paused"
        if hold.kind == "pause"
        else f"Automatic actions of {scope} are suspended"
    )
    until = ("ends ", ago(visit, hold.until)) if hold.until else "until it is lifted"
    lifting = forms.action_button("Lift", "lift_hold", style="small", id=hold.id)
    return notice(
        "warn",
        h("strong", what),
        h(".sub", dotted(hold.reason, f"by {hold.placed_by}", until)),
        lifting if visit.caller.may("operate") else None,
    )


def hold_button(visit: Visit) -> Node:
    if not visit.caller.may("operate"):
        return None
    form = forms.action_form(
        "place_hold",
        forms.field("What to do", forms.choice("kind", _KINDS, "suspension")),
        forms.field("Rule, for a suspension", forms.text("rule", visit.params.get("rule", ""))),
        forms.field("Service", forms.text("service", visit.params.get("service", ""))),
        forms.field("For", forms.choice("duration", LENGTHS | {"": "Until it is lifted"}, "1h")),
        forms.field("Reason", forms.text("reason")),
        forms.submit("Put on hold", "danger"),
        confirm="A suspension lets runs go on that a rule would stop. A pause holds every run "
        "of the service before its next step.",
    )
    return forms.popover("Suspend or pause", form)


@action("operate", NewHold)
def place_hold(visit: Visit, form: NewHold) -> Done:
    hold = visit.backend.control.holds.place(visit.caller, form)
    return Done(f"The {hold.kind} is in force" + (f", but {hold.warning}" if hold.warning else ""))


@action("operate", ById)
def lift_hold(visit: Visit, form: ById) -> Done:
    visit.backend.control.holds.lift(visit.caller, form.id)
    return Done("The hold is lifted")
