"""The tables of runs and of incidents, which several pages show."""

from collections.abc import Sequence

from keelwatch.dashboard import forms, words
from keelwatch.dashboard.elements import Node, h
from keelwatch.dashboard.visit import Visit
from keelwatch.dashboard.widgets import (
    Column,
    ago,
    badge,
    clock,
    dotted,
    link,
    place,
    stack,
    status,
    table,
)
from keelwatch.history.views import RunView
from keelwatch.incidents.views import IncidentView

_SHOWN_OF_AN_ID, _SHOWN_OF_A_REASON = 40, 24


def run_state(run: RunView) -> tuple[str, str]:
    """How it counts, and the word for that."""
    state = run.outcome or run.status
    return state, "Completed" if state == "unverified" else words.sentence(state)


def run_table(
    visit: Visit,
    runs: Sequence[RunView],
    *,
    otherwise: Node = None,
    brief: bool = False,
    current: str = "",
) -> Node:
    def name(run: RunView) -> Node:
        is_current = "true" if run.run_id == current else None
        short = words.shortened(run.run_id, _SHOWN_OF_AN_ID)
        opener = link(short, visit.run_url(run.run_id), title=run.run_id, aria_current=is_current)
        return opener, " ", None if run.origin == "live" else badge(run.origin)

    def trouble(run: RunView) -> Node:
        rules = dict.fromkeys((fired["rule"], "shadow" in fired) for fired in run.fired)
        errors = run.tool_errors + run.model_errors
        is_new = run.reason and run.status != "completed" and (run.reason, False) not in rules
        reason = words.shortened(run.reason or "", _SHOWN_OF_A_REASON) if is_new else None
        return h(
            ".badges",
            (badge("shadow" if shadow else "firing", rule) for rule, shadow in rules),
            badge("reason", reason) if reason else None,
            badge("errors", words.plural(errors, "error")) if errors else None,
        )

    service: Column[RunView] = Column("Service", lambda r: place(r.service, r.environment), "extra")
    usage: list[Column[RunView]] = [
        Column("Tokens", lambda r: words.compact(r.input_tokens + r.output_tokens), "num.extra"),
        Column("Cost", lambda r: words.money(r.cost_usd if r.model_calls else None), "num.extra"),
    ]
    return table(
        runs,
        Column("Run", name, "wide"),
        Column("Trouble", trouble, "extra"),
        *([] if brief else [service]),
        Column("Release", lambda r: r.release, "extra"),
        Column("Outcome", lambda r: status(*run_state(r))),
        Column("Steps", lambda r: words.count(r.steps), "num.extra"),
        Column("Duration", lambda r: words.duration(r.duration_ms), "num.extra"),
        *([] if brief else usage),
        Column("Start (UTC)", lambda r: clock(visit, r.started_at), "num"),
        key=lambda run: run.run_id,
        otherwise=otherwise,
    )


def incident_table(
    visit: Visit, incidents: Sequence[IncidentView], *, otherwise: Node = None, brief: bool = False
) -> Node:
    def name(incident: IncidentView) -> Node:
        where = place(incident.service, incident.environment)
        about = dotted(f"#{incident.id}", where, "silenced" if incident.silenced_by else None)
        cause = None if brief else h("span.extra", " · ", words.shortened(incident.cause, 200))
        title = link(incident.title, visit.incident_url(incident.id))
        return stack(title, about, cause, h("span.phone", " · ", incident.status))

    def acknowledge(incident: IncidentView) -> Node:
        if incident.status != "open" or not visit.caller.may("operate"):
            return None
        return forms.action_button("Acknowledge", "acknowledge", style="small", id=incident.id)

    def state(incident: IncidentView) -> Node:
        who = incident.assignee or incident.resolved_by or incident.acknowledged_by
        return stack(status(incident.status), None if brief else who)

    opened: Column[IncidentView] = Column("Opened", lambda i: ago(visit, i.opened_at), "num")
    runs: Column[IncidentView] = Column("Runs", lambda i: words.count(i.run_count), "num.extra")
    return table(
        incidents,
        Column("Severity", lambda i: badge(i.severity)),
        Column("Incident", name, "wide"),
        Column("Status", state, "extra"),
        *([opened] if brief else [runs, opened, Column("", acknowledge, "extra")]),
        key=lambda incident: incident.id,
        otherwise=otherwise,
    )
