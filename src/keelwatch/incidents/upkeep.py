"""What happens to incidents and directives as time passes."""

from typing import cast

from sqlmodel import select

from keelwatch.incidents import directives
from keelwatch.incidents.lifecycle import Lifecycle
from keelwatch.incidents.unhandled import review_held
from keelwatch.incidents.views import Resolution
from keelwatch.rules.actions import KILL
from keelwatch.rules.rule import RUN_INCIDENT_QUIET_PERIOD, Rule
from keelwatch.rules.rulebook import Rulebook
from keelwatch.store.database import Transaction
from keelwatch.store.duties import Downtime
from keelwatch.store.tables.incidents import INCIDENT_IS_UNRESOLVED, Incident


def tend_incidents(
    tx: Transaction, lifecycle: Lifecycle, project_id: int, rulebook: Rulebook, downtime: Downtime
) -> None:
    review_held(tx, lifecycle, project_id)
    unresolved = select(Incident).where(INCIDENT_IS_UNRESOLVED, Incident.project_id == project_id)
    for incident in tx.exec(unresolved).all():
        rule = _rule_behind(incident, rulebook)
        quiet_for = tx.now - max(incident.last_fired_at, downtime.end)
        if rule is None and incident.kind != "reported":
            lifecycle.resolve(tx, incident, "rule_removed")
        elif incident.cleared_as:
            lifecycle.clear(tx, incident, cast(Resolution, incident.cleared_as))
        elif incident.kind != "window" and quiet_for >= (
            rule.closes_after if rule else RUN_INCIDENT_QUIET_PERIOD
        ):
            lifecycle.clear(tx, incident, "quiet")


def _rule_behind(incident: Incident, rulebook: Rulebook) -> Rule | None:
    rules = rulebook.window_rules if incident.kind == "window" else rulebook.run_rules
    rule = rules.get(incident.rule)
    if (
        rule
        and not rule.is_shadow
        and rule.match.covers_service(incident.service, incident.environment)
    ):
        return rule
    return None


def expire_directives(tx: Transaction, lifecycle: Lifecycle) -> None:
    for incident_id, action in set(directives.expire(tx)):
        if action == KILL and incident_id:
            lifecycle.escalate(
                tx, tx.get_one(Incident, incident_id), "an agent never answered a kill"
            )
