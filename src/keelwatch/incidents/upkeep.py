"""What happens to incidents and directives as time passes."""

from typing import Literal, NamedTuple, cast

from sqlalchemy import bindparam, or_, select
from sqlmodel import col

from keelwatch.incidents import directives
from keelwatch.incidents.lifecycle import Lifecycle, raise_severity
from keelwatch.incidents.rows import change_each
from keelwatch.incidents.unhandled import find_unhandled
from keelwatch.incidents.views import Resolution
from keelwatch.rules.actions import KILL
from keelwatch.rules.rule import RUN_INCIDENT_QUIET_PERIOD
from keelwatch.rules.rulebook import Rulebook
from keelwatch.rules.sections import is_at_least
from keelwatch.store import bulk
from keelwatch.store.database import Database, Transaction
from keelwatch.store.duties import Downtime
from keelwatch.store.tables.incidents import INCIDENT_IS_UNRESOLVED, Incident

# The tick has other work, and must renew its lease.
_CHANGES_PER_TICK = 1000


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
    cleared_as: str | None


_OUTLINES = select(*(getattr(Incident, name) for name in _Outline._fields)).where(
    INCIDENT_IS_UNRESOLVED,
    or_(~col(Incident.lasting), col(Incident.cleared_as).is_not(None)),
    col(Incident.project_id) == bindparam("project_id"),
)


def advance_incidents(
    database: Database,
    lifecycle: Lifecycle,
    project_id: int,
    rulebook: Rulebook,
    downtime: Downtime,
) -> None:
    """Page for held incidents that need a person, and close those that are over."""
    with database.read() as tx:
        unhandled = find_unhandled(tx, project_id)
        outlines = map(_Outline._make, bulk.fetch(tx, _OUTLINES, project_id=project_id))
        due = [one.id for one in outlines if _change_due(one, rulebook, downtime, tx.now)]

    def advance(tx: Transaction, incident: Incident) -> None:
        if incident.id in unhandled and incident.held and incident.status == "open":
            lifecycle.announce(tx, incident, unhandled[incident.id])
        # Asked again, because the rule may have fired since the reading.
        match _change_due(incident, rulebook, downtime, tx.now):
            case "rule_removed":
                lifecycle.resolve(tx, incident, "rule_removed")
            case "cleared":
                lifecycle.resolve(tx, incident, cast(Resolution, incident.cleared_as))
            case "more_severe":
                raise_severity(tx, incident, rulebook.window_rules[incident.rule].severity)
            case "quiet":
                lifecycle.clear(tx, incident, "quiet")

    change_each(database, list(dict.fromkeys([*unhandled, *due]))[:_CHANGES_PER_TICK], advance)


def _change_due(
    incident: Incident | _Outline, rulebook: Rulebook, downtime: Downtime, now: float
) -> Literal["rule_removed", "cleared", "more_severe", "quiet"] | None:
    if incident.status == "resolved":
        return None
    rules = rulebook.window_rules if incident.kind == "window" else rulebook.run_rules
    rule = rules.get(incident.rule)
    place = incident.service, incident.environment
    if rule and (rule.is_shadow or not rule.match.covers_service(*place)):
        rule = None
    if rule is None and incident.kind in ("run", "window"):
        return "rule_removed"
    if incident.cleared_as:
        return "cleared" if incident.status == "acknowledged" else None
    if rule and incident.kind == "window":
        # It is firing all the while, so a new severity need not wait for the next firing.
        return None if is_at_least(incident.severity, rule.severity) else "more_severe"
    quiet_for = now - max(incident.last_fired_at, downtime.end)
    closes_after = rule.closes_after if rule else RUN_INCIDENT_QUIET_PERIOD
    return "quiet" if quiet_for >= closes_after else None


def expire_directives(tx: Transaction, lifecycle: Lifecycle) -> None:
    for incident_id, action in set(directives.expire(tx)):
        if action == KILL and incident_id:
            incident = tx.get_one(Incident, incident_id)
            lifecycle.escalate(tx, incident, "an agent never answered a kill")
