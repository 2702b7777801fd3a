"""One incident: what broke, what Keelwatch did about it, and what sets its runs apart."""

from keelwatch.control.views import ApprovalQuery
from keelwatch.dashboard import forms, words
from keelwatch.dashboard.actions import ById
from keelwatch.dashboard.cards import incident_actions, run_actions
from keelwatch.dashboard.cards.rollback import rollback_card
from keelwatch.dashboard.cards.signal import signal_card
from keelwatch.dashboard.elements import Element, Node, h
from keelwatch.dashboard.tables import run_table
from keelwatch.dashboard.visit import Screen, Visit, validated
from keelwatch.dashboard.widgets import (
    Column,
    ago,
    badge,
    card,
    clock,
    code,
    csv_link,
    dotted,
    empty,
    facts,
    icon,
    link,
    muted,
    notice,
    place,
    stack,
    status,
    table,
)
from keelwatch.history.search import RunQuery
from keelwatch.incidents.evidence.words import state_in_words
from keelwatch.incidents.views import DeliveryView, IncidentDetail

_MOST_RUNS = 8
_MOST_ENTRIES = 100
_MOST_DELIVERIES = 20


def page(visit: Visit) -> Screen:
    backend = visit.backend
    incident = backend.on_call.incidents.get(
        visit.project, validated(ById, {"id": visit.subject}).id
    )
    plan = backend.releases.rollbacks.plan_for(visit.project, incident.id)
    main = (
        plan and rollback_card(visit, plan, links_to_release=True),
        _evidence(incident),
        signal_card(visit, incident),
        _actions(visit, incident),
        _runs(visit, incident),
    )
    aside = (_timeline(visit, incident), _deliveries(visit, incident), _details(visit, incident))
    body = (
        _headline(visit, incident),
        _why_quiet(visit, incident),
        run_actions.approvals(visit, ApprovalQuery(incident=incident.id)),
        h(".columns.with-aside", h(".column", main), h(".column", aside)),
    )
    return Screen(
        f"#{incident.id} {incident.rule}", body, parent=("Incidents", "incidents"), refresh=5
    )


def _headline(visit: Visit, incident: IncidentDetail) -> Element:
    about = dotted(
        place(incident.service, incident.environment),
        ("opened ", ago(visit, incident.opened_at)),
        None if state_in_words(incident) == "Open" else state_in_words(incident),
    )
    return h(
        ".headline",
        h(".badges", badge(incident.severity), badge(incident.status), muted(about)),
        h("h1", incident.title),
        h("p.lead", incident.cause),
        incident_actions.buttons(visit, incident),
    )


def _why_quiet(visit: Visit, incident: IncidentDetail) -> Node:
    if incident.status == "resolved":
        return None
    if incident.silenced_by:
        text = "Its messages are held back by a silence. Its actions still run. "
        return notice("note", text, link("Silences", visit.url("settings")))
    if other := incident.inhibited_by:
        return notice(
            "note", link(f"Incident #{other}", visit.incident_url(other)), " pages in its place."
        )
    return notice("warn", f"Paged again: {incident.page_reason}") if incident.page_reason else None


def _evidence(incident: IncidentDetail) -> Node:
    told: dict[str, Node] = {name: text for name, text in incident.facts.items() if name != "Cause"}
    runbook = incident.runbook or ""
    if runbook.startswith(("https://", "http://")) and " " not in runbook:
        told["Runbook"] = link(runbook, runbook, rel="noreferrer", target="_blank")
    return card("Evidence", facts(told))


def _actions(visit: Visit, incident: IncidentDetail) -> Node:
    rows = table(
        incident.directives,
        Column("Action", lambda tally: code(tally.action), "wide"),
        Column("Result", lambda tally: status(tally.status)),
        Column("Times", lambda tally: words.count(tally.count), "num"),
        Column("First (UTC)", lambda tally: clock(visit, tally.first_at), "num.extra"),
    )
    about = "An action counts as applied only once the agent has said so."
    return rows and card(
        "Actions", rows, about=about, tools=csv_link(visit, "actions", id=incident.id)
    )


def _runs(visit: Visit, incident: IncidentDetail) -> Node:
    if not incident.run_count:
        return None
    wanted = RunQuery(incident=incident.id, limit=_MOST_RUNS)
    found = visit.backend.history.search(visit.project, wanted)
    affected = {"incident": incident.id, "service": None, "environment": None}
    every = link(f"View all ({incident.run_count:,})", visit.url("runs", **affected))
    return card(
        "Affected runs",
        run_table(visit, found.items, brief=True, otherwise=empty("Its runs are no longer kept")),
        tools=(every if found.next else None, csv_link(visit, "runs", **affected)),
    )


def _timeline(visit: Visit, incident: IncidentDetail) -> Node:
    entries = (
        h("li", h("p", entry.text), h(".sub", dotted(clock(visit, entry.at), entry.actor)))
        for entry in incident.timeline[-_MOST_ENTRIES:]
    )
    is_cut = len(incident.timeline) > _MOST_ENTRIES
    return card(
        "Timeline",
        h(".body", h("ol.timeline", entries), incident_actions.note_form(visit, incident)),
        tools=muted(f"The latest {_MOST_ENTRIES}, UTC" if is_cut else "UTC"),
    )


def _deliveries(visit: Visit, incident: IncidentDetail) -> Node:
    def entry(delivery: DeliveryView) -> Element:
        about = dotted(
            delivery.type.removeprefix("incident."),
            clock(visit, delivery.sent_at or delivery.created_at),
            words.plural(delivery.attempts, "attempt") if delivery.attempts > 1 else None,
            None if delivery.status == "sent" else delivery.error,
        )
        again = None
        if delivery.status == "failed" and visit.caller.may("operate"):
            again = forms.action_button("Send again", "redeliver", style="small", id=delivery.id)
        return h("li", stack(delivery.channel, about), status(delivery.status), again)

    entries = [entry(delivery) for delivery in incident.deliveries[-_MOST_DELIVERIES:]]
    nobody = (
        "Nobody is paged while its action may deal with it."
        if incident.held
        else "No channel was told."
    )
    return card("Deliveries", h(".body", h("ul.list", entries) if entries else muted(nobody)))


def _details(visit: Visit, incident: IncidentDetail) -> Node:
    is_ruled = incident.kind in ("run", "window")
    answered = incident.seconds_to_acknowledge
    draft = f"{visit.backend.links.prefix}/v1/incidents/{incident.id}/postmortem"
    details = {
        "Rule": link(incident.rule, visit.url("rules", rule=incident.rule))
        if is_ruled
        else incident.rule,
        "Condition": incident.condition and code(incident.condition),
        "Actions": " + ".join(incident.actions),
        "Service": link(incident.service, visit.url("", service=incident.service)),
        "Assignee": incident.assignee,
        "Last fired": ago(visit, incident.last_fired_at),
        "Acknowledged": None if answered is None else f"after {words.duration(answered * 1000)}",
    }
    download = h(
        "a.quiet",
        icon("download"),
        "Post-mortem",
        href=draft,
        download=f"incident-{incident.id}.md",
    )
    return card("Details", facts(details), tools=download)
