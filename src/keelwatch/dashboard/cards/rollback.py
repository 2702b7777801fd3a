"""Rolling a release back, and what came of it."""

from keelwatch.dashboard import forms
from keelwatch.dashboard.actions import Done, action
from keelwatch.dashboard.elements import Element, Node, h
from keelwatch.dashboard.visit import Visit
from keelwatch.dashboard.widgets import ago, badge, card, dotted, facts, link, muted
from keelwatch.releases.rollbacks import RollbackRequest
from keelwatch.releases.views import RollbackPlan

_STATUSES = {
    "pending": "Being sent",
    "sent": "Accepted by the deployer",
    "failed": "Failed",
    "unclear": "Unclear: check the deployer",
}


def rollback_card(visit: Visit, plan: RollbackPlan, *, links_to_release: bool = False) -> Element:
    done, after = plan.rollback, plan.aftermath
    told: dict[str, Node] = {}
    if done:
        told["Ordered"] = dotted(
            f"{done.release} to {done.target}", f"by {done.actor}", ago(visit, done.created_at)
        )
        told["Status"] = (badge(done.status, _STATUSES[done.status]), " ", done.detail)
    if after and (done or after.traffic_moved):
        told["Since then" if done else "Now"] = (
            badge("ok", "Recovered") if after.recovered else None,
            " ",
            after.summary,
        )
    comparison = visit.release_url(plan.service, plan.environment, plan.release)
    return card(
        "Rollback",
        facts(told) if told else None,
        h(".body", _offer(visit, plan)),
        tools=link("Compare the releases", comparison) if links_to_release else None,
    )


def _offer(visit: Visit, plan: RollbackPlan) -> Node:
    if plan.obstacle:
        is_under_way = plan.rollback and plan.rollback.status in ("pending", "sent")
        return (
            None if is_under_way else muted(f"It cannot be rolled back from here: {plan.obstacle}.")
        )
    if not visit.caller.may("operate"):
        return muted(f"An operator can roll {plan.release} back to {plan.target}.")
    return forms.action_button(
        f"Roll back to {plan.target}",
        "roll_back",
        style="danger.solid",
        confirm=f"Your deployer will be told to replace {plan.release} with {plan.target} "
        f"for {plan.service} in {plan.environment}.",
        **plan.model_dump(include={"service", "environment", "release", "target"}),
    )


@action("operate", RollbackRequest)
def roll_back(visit: Visit, form: RollbackRequest) -> Done:
    rollback = visit.backend.releases.rollbacks.request(visit.caller, form)
    return Done(f"Rolling {rollback.release} back to {rollback.target}")
