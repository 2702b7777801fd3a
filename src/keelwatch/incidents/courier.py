"""Makes one attempt at one message, with all that its channel may want to know."""

import logging
from functools import partial

import httpx

from keelwatch.api.links import Links
from keelwatch.incidents.channel_state import Failure
from keelwatch.incidents.channels.base import (
    Briefing,
    Channel,
    Memo,
    Notice,
    PermanentError,
    RetryableError,
)
from keelwatch.incidents.evidence.investigator import Investigator
from keelwatch.incidents.hooks import Hooks
from keelwatch.incidents.views import IncidentView
from keelwatch.store.database import Database
from keelwatch.store.tables.incidents import Incident
from keelwatch.store.tables.outbox import Message

log = logging.getLogger(__name__)


def attempt(
    notice: Notice, channel: Channel, http: httpx.Client, now: float
) -> Memo | Failure | None:
    try:
        return channel.send(notice, http, now)
    except (RetryableError, PermanentError) as failure:
        return failure
    except Exception as error:  # Its text could quote the channel's address.
        return RetryableError(f"could not send ({type(error).__name__})")


class Courier:
    def __init__(
        self,
        database: Database,
        http: httpx.Client,
        investigator: Investigator,
        hooks: Hooks,
        links: Links,
    ) -> None:
        self._database = database
        self._http = http
        self._investigator = investigator
        self._hooks = hooks
        self._links = links

    def carry(self, message: Message, memo: Memo, channel: Channel) -> Memo | Failure | None:
        notice = Notice(
            id=message.uid,
            type=message.type,
            created_at=message.created_at,
            incident=message.data,
            brief=partial(self._brief, message),
            page=message.page,
            text=message.text,
            memo=memo,
        )
        return attempt(notice, channel, self._http, self._database.clock())

    def _brief(self, message: Message) -> Briefing:
        try:
            with self._database.read() as tx:
                incident = tx.get_one(Incident, message.incident_id)
                sources = {} if incident.status == "resolved" else self._hooks.buttons
                return Briefing(
                    IncidentView.of(incident, self._links),
                    self._investigator.current(tx, incident),
                    {name: source.offers(tx, incident) for name, source in sources.items()},
                )
        except Exception:
            log.exception("incident %d goes out without its evidence", message.incident_id)
            return Briefing(IncidentView.model_validate(message.data))
