"""Brings what each channel has heard of an incident up to what it should have heard by now."""

from collections.abc import Iterator, Mapping
from math import inf

from keelwatch.incidents.channels.base import REMINDER, UPDATED
from keelwatch.incidents.outbox import Outbox, SettingsOf, recipients
from keelwatch.incidents.paging import growth, routing, silencing
from keelwatch.incidents.paging.inhibition import inhibited_until
from keelwatch.incidents.paging.settings import PagingSections
from keelwatch.incidents.timeline import record
from keelwatch.store.database import Transaction
from keelwatch.store.tables.incidents import Incident
from keelwatch.store.tables.outbox import Recipient


class Pager:
    def __init__(self, settings_of: SettingsOf, outbox: Outbox) -> None:
        self._settings_of = settings_of
        self._outbox = outbox

    def review(self, tx: Transaction, incident: Incident) -> None:
        """Safe to repeat. It leaves the time of the next review on the incident."""
        is_over_or_held = incident.status == "resolved" or incident.held
        soonest = inf if is_over_or_held else min(self._review(tx, incident), default=inf)
        incident.review_at = None if soonest == inf else soonest

    def _review(self, tx: Transaction, incident: Incident) -> list[float]:
        """Like the two methods below, it returns the times at which there will be more to do."""
        settings = self._settings_of(incident.project_id)
        told = recipients(tx, incident)
        scopes = silencing.scopes_for(tx, incident)
        if incident.paged_at is None or not incident.label_sets:
            growth.note_labels(tx, settings, incident, scopes)
        label_sets = silencing.unsilenced_label_sets(tx, incident, scopes)
        deadlines = [s.starts_at if s.starts_at > tx.now else s.ends_at for s, _, _ in scopes]
        if (until := inhibited_until(tx, settings, incident)) is not None:
            deadlines.append(until)
        elif label_sets and incident.status == "open":
            deadlines += self._page(tx, settings, incident, label_sets, told)
        return [*deadlines, *self._digest(tx, settings, incident, told)]

    def _page(
        self,
        tx: Transaction,
        settings: PagingSections,
        incident: Incident,
        label_sets: list[routing.Labels],
        told: dict[str, Recipient],
    ) -> list[float]:
        owed = routing.plan(settings, incident, label_sets, told, tx.now)
        if incident.paged_at is None:
            incident.paged_at = incident.checked_at = tx.now
            incident.checked_runs = incident.run_count
        elif paged := [name for name, (kind, _) in owed.pages.items() if kind != REMINDER]:
            steps = f" ({'; '.join(owed.steps)})" if owed.steps else ""
            record(tx, incident, "paged", f"Paged {', '.join(paged)}{steps}")
        incident.steps_taken = [*incident.steps_taken, *owed.steps]
        for name, (message_type, text) in owed.pages.items():
            told[name] = self._outbox.page(tx, incident, name, told.get(name), message_type, text)

        if incident.usual_share is None:
            if tx.now < (settles_at := incident.paged_at + growth.SETTLES_AFTER):
                return [*owed.deadlines, settles_at]
            growth.note_usual_share(tx, incident)
        return owed.deadlines

    def _digest(
        self,
        tx: Transaction,
        settings: PagingSections,
        incident: Incident,
        told: Mapping[str, Recipient],
    ) -> Iterator[float]:
        """All the news since a channel last heard goes out as one message, at its own pace."""
        for name, recipient in told.items():
            channel = settings.channels.get(name)
            if channel is None or not (every := channel.digest_interval):
                continue
            if channel.edits_in_place:
                has_news = incident.changed_at > recipient.updated_at
            else:
                has_news = incident.run_count > recipient.run_count and not incident.silenced_by
            if has_news and tx.now < recipient.updated_at + every:
                yield recipient.updated_at + every
            elif has_news:
                self._outbox.send(tx, incident, recipient, UPDATED)
