"""An incident's evidence as a person reads it, in a page, a terminal or a post-mortem."""

from collections import defaultdict

from keelwatch.incidents.hooks import ReleaseChange
from keelwatch.incidents.views import Difference, Evidence, IncidentView
from keelwatch.rules.actions import ESCALATE, ROLLBACK_RELEASE
from keelwatch.rules.units import Kind, format_duration, format_value


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def facts(incident: IncidentView, evidence: Evidence, *, error_text: bool) -> dict[str, str]:
    """What broke, for whom, what was done and what changed. Only what is known is listed."""
    differences = [_difference(found, error_text) for found in evidence.differences]
    said = {
        "Cause": incident.cause,
        "Affected": _affected(incident, evidence),
        "Keelwatch did": _done(incident, evidence),
        "Lost": _lost(incident, evidence),
        "Last release": evidence.release_change and _change(incident, evidence.release_change),
        "Sets them apart": "; ".join(differences),
        "Runbook": incident.runbook,
    }
    return {heading: text for heading, text in said.items() if text}


def state_in_words(incident: IncidentView) -> str:
    """Such as "Acknowledged by ana, assigned to bo"."""
    actor = incident.resolved_by if incident.status == "resolved" else incident.acknowledged_by
    words = incident.status.capitalize() + (f" by {actor}" if actor else "")
    if incident.resolution and not actor:
        words += f" ({incident.resolution.replace('_', ' ')})"
    if incident.seconds_to_resolve is not None:
        return f"{words} after {format_duration(incident.seconds_to_resolve)}"
    if incident.assignee:
        words += f", assigned to {incident.assignee}"
    if incident.silenced_by:
        words += ", silenced"
    if incident.inhibited_by:
        words += f", inhibited by incident {incident.inhibited_by}"
    return words + (", held while its action may deal with it" if incident.held else "")


def _affected(incident: IncidentView, evidence: Evidence) -> str:
    where = f"{incident.service} in {incident.environment}"
    if not incident.run_count:
        return where
    statuses = ", ".join(f"{n:,} {status}" for status, n in sorted(evidence.statuses.items()))
    if evidence.runs != incident.run_count:
        statuses = f"of {evidence.runs:,} looked at, {statuses or 'none is kept'}"
    return f"{counted(incident.run_count, 'run')} of {where} ({statuses})"


def _done(incident: IncidentView, evidence: Evidence) -> str:
    results = defaultdict(list)
    for tally in evidence.actions:
        results[tally.action].append(f"{tally.count:,} {tally.status}")
    done = [f"{action}: {', '.join(counts)}" for action, counts in results.items()]
    if evidence.rollback:
        done.append(evidence.rollback)
    if done:
        return "; ".join(done)
    if ROLLBACK_RELEASE in incident.actions:
        return "nothing yet: the rule asks for a rollback"
    asked = " + ".join(action for action in incident.actions if action != ESCALATE)
    if incident.kind not in ("run", "window"):
        return asked and f"the agent reports {asked}"
    return f"nothing yet: {asked} has reached no live run" if asked else "no automatic action"


def _lost(incident: IncidentView, evidence: Evidence) -> str:
    is_partial = evidence.runs < incident.run_count
    parts = [counted(evidence.tokens_lost, "token")] if evidence.tokens_lost else []
    if evidence.cost_lost_usd:
        bound = "at least " if evidence.has_unpriced_calls and not is_partial else ""
        parts.append(bound + format_value(evidence.cost_lost_usd, Kind.MONEY))
    amounts = ("at least " if is_partial else "") + " and ".join(parts)
    return f"{amounts} in runs that have not completed" if parts else ""


def _change(incident: IncidentView, change: ReleaseChange) -> str:
    gap = (incident.opened_at - change.at).total_seconds()
    unit = 60 if abs(gap) > 120 else 1
    length = format_duration(round(abs(gap) / unit) * unit)
    when = f"{length} {'before' if gap >= 0 else 'after'} this began"
    versions = f"{change.previous} → {change.release}" if change.previous else change.release
    return f"{versions}, {when}" + (f" ({'; '.join(change.changes)})" if change.changes else "")


def _difference(found: Difference, error_text: bool) -> str:
    trait = f"{found.kind} {found.value}"
    if found.kind == "error":
        trait = f'error "{found.value}"' if error_text else "one error text"
    return f"{trait} in {found.affected_share:.0%} of them and {found.other_share:.0%} of the rest"
