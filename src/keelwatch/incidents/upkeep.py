"""What happens to incidents and directives as time passes."""

from functools import partial
from typing import NamedTuple

from sqlalchemy import bindparam, or_, select
from sqlmodel import col

from keelwatch.incidents import directives
from keelwatch.incidents.lifecycle import Lifecycle, raise_severity
from keelwatch.incidents.unhandled import review_held
from keelwatch.incidents.views import Resolution
from keelwatch.rules.actions import KILL
from keelwatch.rules.rule import RUN_INCIDENT_QUIET_PERIOD, Rule
from keelwatch.rules.rulebook import Rulebook
from keelwatch.rules.sections import is_at_least
from keelwatch.store import bulk
from keelwatch.store.database import Transaction
from keelwatch.store.duties import Downtime
from keelwatch.store.tables.incidents import INCIDENT_IS_UNRESOLVED, Incident


class _Outline(NamedTuple):
    """Enough to tell that an incident needs nothing, without making an object of its row."""

    id: int
    rule: str
    kind: str
    service: str
    environment: str
    severity: str
    status: str
    last_fired_at: float
    cleared_as: Resolution | None


_OUTLINES = select(*(getattr(Incident, name) for name in _Outline._fields)).where(
    INCIDENT_IS_UNRESOLVED,
    or_(~col(Incident.lasting), col(Incident.cleared_as).is_not(None)),
    col(Incident.project_id) == bindparam("project_id"),
)


def tend_incidents(
    tx: Transaction, lifecycle: Lifecycle, project_id: int, rulebook: Rulebook, downtime: Downtime
) -> None:
    review_held(tx, lifecycle, project_id)
    tx.flush()
    for outline in map(_Outline._make, bulk.fetch(tx, _OUTLINES, project_id=project_id)):
        rule = _rule_behind(outline, rulebook)
        quiet_for = tx.now - max(outline.last_fired_at, downtime.end)
        load = partial(tx.get_one, Incident, outline.id)
        if rule is None and outline.kind in ("run", "window"):
            lifecycle.resolve(tx, load(), "rule_removed")
        elif outline.cleared_as:
            if outline.status == "acknowledged":
                lifecycle.resolve(tx, load(), outline.cleared_as)
        elif outline.kind == "window":
            # It is firing all the while, so a new severity need not wait for the next firing.
            if rule and not is_at_least(outline.severity, rule.severity):
                raise_severity(tx, load(), rule.severity)
        elif quiet_for >= (rule.closes_after if rule else RUN_INCIDENT_QUIET_PERIOD):
            lifecycle.clear(tx, load(), "quiet")


def _rule_behind(incident: _Outline, rulebook: Rulebook) -> Rule | None:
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
