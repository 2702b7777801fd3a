"""Reads what a message for people says: the incident as it is now, its evidence and buttons."""

import logging

from keelwatch.api.links import Links
from keelwatch.incidents.channels.base import Briefing
from keelwatch.incidents.evidence.gatherer import Gatherer
from keelwatch.incidents.hooks import Hooks
from keelwatch.incidents.views import IncidentView
from keelwatch.store.database import Database
from keelwatch.store.tables.incidents import Incident
from keelwatch.store.tables.outbox import Message

log = logging.getLogger(__name__)


def read_briefing(
    database: Database, gatherer: Gatherer, hooks: Hooks, links: Links, message: Message
) -> Briefing:
    try:
        with database.read() as tx:
            incident = tx.get_one(Incident, message.incident_id)
            sources = {} if incident.status == "resolved" else hooks.buttons
            return Briefing(
                IncidentView.of(incident, links),
                gatherer.current(tx, incident),
                {name: source.offers(tx, incident) for name, source in sources.items()},
            )
    except Exception:
        log.exception("incident %d goes out without its evidence", message.incident_id)
        return Briefing(IncidentView.model_validate(message.data))
