"""Acting on live runs: approvals and kills."""

from pydantic import BaseModel

from keelwatch.control.views import ApprovalQuery, ApprovalView, OrderView
from keelwatch.dashboard import forms, words
from keelwatch.dashboard.actions import ById, Done, action
from keelwatch.dashboard.elements import Element, Node, h
from keelwatch.dashboard.visit import Visit
from keelwatch.dashboard.widgets import ago, dotted, link, notice
from keelwatch.history.views import RunView
from keelwatch.incidents.views import IncidentDetail

_MOST_APPROVALS = 10


class _OfRun(BaseModel):
    run_id: str


class _Decision(_OfRun):
    approval_id: str
    approve: bool


def approvals(visit: Visit, wanted: ApprovalQuery) -> Node:
    found = visit.backend.control.runs.approvals(
        visit.project, wanted.model_copy(update={"limit": _MOST_APPROVALS})
    )
    if not found.items:
        return None
    more = (
        h("p.muted", "More runs are waiting. They appear as you answer these.")
        if found.next
        else None
    )
    return h(".column", (_approval(visit, asked) for asked in found.items), more)


def _approval(visit: Visit, asked: ApprovalView) -> Element:
    which = {"run_id": asked.run_id, "approval_id": asked.id}
    question = f"It goes ahead at once. {words.shortened(asked.question or asked.reason, 500)}"
    buttons = h(
        ".buttons",
        forms.action_button(
            "Approve", "decide", style="primary", confirm=question, approve=True, **which
        ),
        forms.action_button("Deny", "decide", approve=False, **which),
    )
    return notice(
        "warn",
        h("strong", f"{asked.service} is waiting: {asked.reason}"),
        h(
            ".sub",
            dotted(link(asked.run_id, visit.run_url(asked.run_id)), ago(visit, asked.asked_at)),
        ),
        asked.question and h("pre", asked.question),
        buttons if visit.caller.may("operate") else None,
    )


def kill_button(visit: Visit, run: RunView) -> Node:
    if run.status not in ("running", "waiting") or not visit.caller.may("operate"):
        return None
    question = "The agent is told to stop this run and its child runs. It cannot be resumed."
    return h(
        ".buttons",
        forms.action_button(
            "Kill this run", "kill_run", style="danger", confirm=question, run_id=run.run_id
        ),
    )


def kill_all_button(incident: IncidentDetail) -> Node:
    if not any(incident.evidence.statuses.get(status) for status in ("running", "waiting")):
        return None
    question = (
        "Every run of this incident that is still live is told to stop. They cannot be resumed."
    )
    return forms.action_button(
        "Kill its live runs", "kill_affected", style="danger", confirm=question, id=incident.id
    )


@action("operate", _Decision)
def decide(visit: Visit, form: _Decision) -> Done:
    visit.backend.control.runs.decide(
        visit.caller, form.run_id, approve=form.approve, approval_id=form.approval_id
    )
    return Done("Approved" if form.approve else "Denied")


@action("operate", _OfRun)
def kill_run(visit: Visit, form: _OfRun) -> Done:
    return _report([visit.backend.control.runs.kill(visit.caller, form.run_id)])


@action("operate", ById)
def kill_affected(visit: Visit, form: ById) -> Done:
    return _report(visit.backend.control.runs.kill_affected(visit.caller, form.id))


def _report(orders: list[OrderView]) -> Done:
    """Never "killed": only the agent can say that."""
    if unreachable := [order for order in orders if order.status == "undeliverable"]:
        told = f"{len(unreachable):,} of {words.plural(len(orders), 'run')} cannot be reached"
        return Done(f"{told}: {unreachable[0].detail}", ok=False)
    return Done(f"Asked {words.plural(len(orders), 'run')} to stop")
