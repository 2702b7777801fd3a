"""What an incident's new runs change: where it is routed, and whether it is now an outbreak."""

from collections.abc import Iterable

from keelwatch.incidents.evidence import affected
from keelwatch.incidents.paging.routing import distinct_label_sets
from keelwatch.incidents.paging.settings import PagingSections
from keelwatch.incidents.paging.silencing import Scope
from keelwatch.store.database import Transaction
from keelwatch.store.tables.incidents import Incident

# An incident that nobody acknowledges counts as known after this long.
SETTLES_AFTER = 15 * 60.0
OUTBREAK_GROWTH = 2.5
_LATEST_RUNS = 100
_USUAL_RUNS = 1000
# How many runs' labels are read: at a first look, and of those that joined since the last.
_FIRST_LOOK_RUNS, _NEW_RUNS = 5000, 50_000
# Commits land out of order, so each look reaches a little behind the last.
_OVERLAP = 2.0


def note_labels(
    tx: Transaction, settings: PagingSections, incident: Incident, scopes: Iterable[Scope]
) -> None:
    """Add the labels of the runs that have joined, as far as routes and silences ask for them."""
    of_silences = [scope.labels for scope in scopes if scope.labels]
    if asked_for := [*settings.label_patterns, *of_silences]:
        if incident.label_sets:
            keys = affected.affected_keys(tx, incident, _NEW_RUNS, incident.checked_at - _OVERLAP)
        else:
            keys = affected.affected_keys(tx, incident, _FIRST_LOOK_RUNS)
        labels = [*incident.label_sets, *(found.run.labels for found in affected.load(tx, keys))]
        incident.label_sets = distinct_label_sets(labels, asked_for)


def note_usual_share(tx: Transaction, incident: Incident) -> None:
    """The larger of two measures, so that neither a lull nor a storm's start sets it too low."""
    incident.usual_share = max(
        affected.latest_share(tx, incident, runs, at_least=_LATEST_RUNS)
        for runs in (_LATEST_RUNS, _USUAL_RUNS)
    )


def outbreak(tx: Transaction, settings: PagingSections, incident: Incident) -> str | None:
    """Why the incident is no longer the one that people took on, if it is not."""
    if incident.usual_share is None:
        return None
    share = affected.latest_share(tx, incident, _LATEST_RUNS, at_least=_LATEST_RUNS)
    if share < max(settings.outbreak_share, OUTBREAK_GROWTH * incident.usual_share):
        return None
    before = incident.usual_share * _LATEST_RUNS
    return (
        f"It has spread to {share * _LATEST_RUNS:.0f} of the last {_LATEST_RUNS} runs, "
        f"from {before:.3g}"
    )
