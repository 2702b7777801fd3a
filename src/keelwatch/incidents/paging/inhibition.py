"""Holds back the pages of an incident while people know of another that explains it."""

from math import inf

from sqlalchemy import ColumnElement, exists, or_
from sqlmodel import col, select

from keelwatch.incidents.timeline import record
from keelwatch.rules.rule import Inhibition, matches
from keelwatch.rules.rulebook import Rulebook
from keelwatch.store.database import Transaction
from keelwatch.store.tables.incidents import INCIDENT_IS_UNRESOLVED, Incident
from keelwatch.store.tables.outbox import Recipient


def inhibited_until(tx: Transaction, rulebook: Rulebook, incident: Incident) -> float | None:
    """Notes on the incident what inhibits it. Infinity means until that one is resolved."""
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
