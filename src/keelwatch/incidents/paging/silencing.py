"""Which silences cover an incident. They stop pages, and never actions or resolves."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Self

from sqlalchemy import bindparam
from sqlmodel import col, select

from keelwatch.incidents.paging.routing import LabelPatterns, Labels, labels_fit
from keelwatch.incidents.timeline import record
from keelwatch.rules.rule import matches
from keelwatch.store.database import Transaction
from keelwatch.store.tables.incidents import Incident, Silence

MATCHED_FIELDS = ("service", "rule", "environment", "subject")

_CURRENT = (
    select(Silence)
    .where(
        col(Silence.project_id) == bindparam("project_id"), col(Silence.ends_at) > bindparam("now")
    )
    .order_by(col(Silence.ends_at).desc())
    .execution_options(autoflush=False)
)


class Scope(NamedTuple):
    """A silence with its patterns, ready to be held against many incidents."""

    silence: Silence
    names: Sequence[tuple[str, tuple[str]]]
    labels: LabelPatterns

    @classmethod
    def of(cls, silence: Silence) -> Self:
        names = [(name, (given,)) for name in MATCHED_FIELDS if (given := getattr(silence, name))]
        return cls(silence, names, {name: (given,) for name, given in silence.labels.items()})

    def fits(self, names: Mapping[str, str]) -> bool:
        """Whether an incident with these names is meant, leaving its runs' labels aside."""
        return all(matches(names[name], patterns) for name, patterns in self.names)


def scopes_for(tx: Transaction, incident: Incident) -> list[Scope]:
    """The active and scheduled silences that fit its names, the last to end first."""
    # A storm opens hundreds of incidents in one transaction, and they share this.
    key = ("silences", incident.project_id)
    if key not in tx.info:
        current = tx.exec(_CURRENT, params={"project_id": incident.project_id, "now": tx.now})
        tx.info[key] = list(map(Scope.of, current))
    names = {name: getattr(incident, name) for name in MATCHED_FIELDS}
    return [scope for scope in tx.info[key] if scope.fits(names)]


def unsilenced_label_sets(
    tx: Transaction, incident: Incident, scopes: Iterable[Scope]
) -> list[Labels]:
    """Those of its runs that may page. With none, the incident is marked as silenced."""
    active = [scope for scope in scopes if scope.silence.starts_at <= tx.now]
    unsilenced: list[Labels] = []
    silence = None
    for labels in incident.label_sets or [{}]:
        if covering := [scope.silence for scope in active if labels_fit(labels, scope.labels)]:
            silence = silence or covering[0]
        else:
            unsilenced.append(labels)

    if unsilenced and incident.silenced_by:
        is_active = any(scope.silence.id == incident.silenced_by for scope in active)
        why = "It affects a run outside the silence" if is_active else "The silence ended"
        record(tx, incident, "unsilenced", why)
        incident.silenced_by, incident.changed_at = None, tx.now
    elif not unsilenced and silence and silence.id != incident.silenced_by:
        record(tx, incident, "silenced", f"Silenced: {silence.reason}", silence.author)
        incident.silenced_by, incident.changed_at = silence.id, tx.now
    return unsilenced
