"""Silences and inhibition. They stop pages, and never actions, acknowledgements or resolves."""

from math import inf
from typing import Any

from sqlalchemy import ColumnElement, bindparam, exists, or_, update
from sqlmodel import col, select

from keelwatch.incidents.timeline import record
from keelwatch.rules.rule import Inhibition, matches
from keelwatch.rules.rulebook import Rulebook
from keelwatch.store.database import Transaction
from keelwatch.store.tables.incidents import INCIDENT_IS_UNRESOLVED, Incident, Silence
from keelwatch.store.tables.outbox import Recipient

MATCHED_FIELDS = ("rule", "service", "environment", "subject")
_ACTIVE = (
    select(Silence)
    .where(
        col(Silence.project_id) == bindparam("project_id"),
        col(Silence.starts_at) <= bindparam("now"),
        col(Silence.ends_at) > bindparam("now"),
    )
    .order_by(col(Silence.ends_at).desc())
    .execution_options(autoflush=False)
)


def covers(silence: Silence, incident: Incident) -> bool:
    patterns = ((getattr(incident, name), getattr(silence, name)) for name in MATCHED_FIELDS)
    return all(matches(value, [pattern]) for value, pattern in patterns if pattern)


def muted_until(tx: Transaction, rulebook: Rulebook, incident: Incident) -> float | None:
    """Notes on the incident what mutes it. Infinity means until something asks for a review."""
    ends = [_silenced_until(tx, incident), _inhibited_until(tx, rulebook, incident)]
    return min((end for end in ends if end is not None), default=None)


def ask_for_review(tx: Transaction, project_id: int, *which: ColumnElement[bool] | Any) -> None:
    """Have the next tick look again at who should hear of these incidents."""
    unresolved = update(Incident).where(
        INCIDENT_IS_UNRESOLVED, col(Incident.project_id) == project_id
    )
    tx.exec(unresolved.where(*which).values(review_at=tx.now))


def _silenced_until(tx: Transaction, incident: Incident) -> float | None:
    silences = tx.exec(_ACTIVE, params={"project_id": incident.project_id, "now": tx.now}).all()
    silence = next((silence for silence in silences if covers(silence, incident)), None)
    if silence and silence.id != incident.silenced_by:
        record(tx, incident, "silenced", f"Silenced: {silence.reason}", silence.author)
        incident.silenced_by, incident.changed_at = silence.id, tx.now
    elif not silence and incident.silenced_by:
        record(tx, incident, "unsilenced", "The silence ended")
        incident.silenced_by, incident.changed_at = None, tx.now
    return silence.ends_at if silence else None


def _inhibited_until(tx: Transaction, rulebook: Rulebook, incident: Incident) -> float | None:
    rule = rulebook.incidents.get(incident.rule)
    inhibition = rule.inhibited_by if rule and incident.paged_at is None else None
    if inhibition and (inhibitor := _find_inhibitor(tx, inhibition, incident)):
        if inhibitor.id != incident.inhibited_by:
            text = f"Not paging: incident {inhibitor.id} ({inhibitor.rule}) covers it"
            record(tx, incident, "inhibited", text)
            incident.inhibited_by = inhibitor.id
        return inf
    if incident.inhibited_by:
        record(tx, incident, "uninhibited", f"Incident {incident.inhibited_by} no longer covers it")
        incident.inhibited_by, incident.uninhibited_at = None, tx.now
    if inhibition:
        waits_until = (incident.uninhibited_at or incident.opened_at) + inhibition.wait
        return waits_until if tx.now < waits_until else None
    return None


def _find_inhibitor(tx: Transaction, inhibition: Inhibition, incident: Incident) -> Incident | None:
    """One that people know of, so that two rules can never hide each other."""
    stands: ColumnElement[bool] = INCIDENT_IS_UNRESOLVED
    if incident.kind != "window":
        # A run incident lingers after its last firing, and that alone is no news.
        stands = or_(stands, col(Incident.resolved_at) >= incident.last_fired_at)
    candidates = select(Incident).where(
        Incident.project_id == incident.project_id,
        col(Incident.rule).in_(inhibition.rule),
        Incident.environment == incident.environment,
        Incident.id != incident.id,
        stands,
        or_(
            exists().where(col(Recipient.incident_id) == Incident.id),
            col(Incident.silenced_by).is_not(None),
        ),
    )
    if not inhibition.service:
        return tx.exec(candidates.where(Incident.service == incident.service)).first()
    found = tx.exec(candidates).all()
    return next((other for other in found if matches(other.service, inhibition.service)), None)
