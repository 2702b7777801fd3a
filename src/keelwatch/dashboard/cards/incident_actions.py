"""What a person can do about an incident."""

from keelwatch.dashboard import forms
from keelwatch.dashboard.actions import ById, Done, action
from keelwatch.dashboard.cards.run_actions import kill_all_button
from keelwatch.dashboard.cards.silences import LENGTHS
from keelwatch.dashboard.elements import Node, h
from keelwatch.dashboard.visit import Visit
from keelwatch.incidents.forms import Assignment, Line, NewIncident, Note
from keelwatch.incidents.views import IncidentDetail
from keelwatch.rules.sections import SEVERITIES


class _Assigning(ById, Assignment):
    assignee: Line | None = None


class _Noting(ById, Note):
    pass


def buttons(visit: Visit, incident: IncidentDetail) -> Node:
    if not visit.caller.may("operate") or incident.status == "resolved":
        return None
    assignee = forms.text("assignee", incident.assignee or visit.caller.name, placeholder="Nobody")
    assigning = forms.action_form(
        "assign", forms.field("Assignee", assignee), forms.submit("Save", "primary"), id=incident.id
    )
    silencing = forms.action_form(
        "silence",
        forms.field("For", forms.choice("duration", LENGTHS, "1h")),
        forms.field("Reason", forms.text("reason", required=True)),
        forms.submit("Start the silence", "primary"),
        incident_id=incident.id,
    )
    return h(
        ".buttons",
        forms.action_button("Acknowledge", "acknowledge", style="primary", id=incident.id)
        if incident.status == "open"
        else None,
        forms.action_button("Resolve", "resolve", id=incident.id),
        forms.popover("Assign", assigning),
        None if incident.silenced_by else forms.popover("Silence", silencing),
        kill_all_button(incident),
    )


def note_form(visit: Visit, incident: IncidentDetail) -> Node:
    if not visit.caller.may("operate"):
        return None
    text = forms.text(
        "text", placeholder="Add a note", aria_label="Note", required=True, spellCheck=True
    )
    return forms.action_form("add_note", text, forms.submit("Add"), id=incident.id)


def new_incident_button(visit: Visit) -> Node:
    if not visit.caller.may("operate"):
        return None
    form = forms.action_form(
        "declare_incident",
        forms.field("What is wrong", forms.text("title", required=True)),
        forms.field(
            "Service", forms.text("service", visit.params.get("service", ""), required=True)
        ),
        forms.field(
            "Environment",
            forms.text("environment", visit.params.get("environment", ""), placeholder="default"),
        ),
        forms.field("Severity", forms.choice("severity", forms.options(SEVERITIES), "major")),
        forms.submit("Open and page", "primary"),
    )
    return forms.popover("New incident", form)


@action("operate", ById)
def acknowledge(visit: Visit, form: ById) -> Done:
    visit.backend.on_call.incidents.acknowledge(visit.caller, form.id)
    return Done(f"Incident #{form.id} is acknowledged")


@action("operate", ById)
def resolve(visit: Visit, form: ById) -> Done:
    visit.backend.on_call.incidents.resolve(visit.caller, form.id)
    return Done(f"Incident #{form.id} is resolved")


@action("operate", _Assigning)
def assign(visit: Visit, form: _Assigning) -> Done:
    visit.backend.on_call.incidents.assign(visit.caller, form.id, form)
    return Done(f"Assigned to {form.assignee or 'nobody'}")


@action("operate", _Noting)
def add_note(visit: Visit, form: _Noting) -> Done:
    visit.backend.on_call.incidents.add_note(visit.caller, form.id, form)
    return Done("The note is on the timeline")


@action("operate", NewIncident)
def declare_incident(visit: Visit, form: NewIncident) -> Done:
    incident = visit.backend.on_call.incidents.open(visit.caller, form)
    return Done(f"Incident #{incident.id} is open", go_to=visit.incident_url(incident.id))


@action("operate", ById)
def redeliver(visit: Visit, form: ById) -> Done:
    visit.backend.on_call.deliveries.redeliver(visit.caller, form.id)
    return Done("It will be sent again")
