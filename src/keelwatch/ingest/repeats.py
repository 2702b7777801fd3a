"""Keeps what is reported twice from being counted twice."""

from keelwatch.ingest.admitted import Admitted
from keelwatch.ingest.batch import Inlet
from keelwatch.runs import twins
from keelwatch.runs.events import Event, ModelCall, ToolCall, Usage
from keelwatch.runs.state import Run
from keelwatch.store import event_format, event_rows
from keelwatch.store.database import Transaction
from keelwatch.store.run_rows import StoredRun


def not_seen_before(
    tx: Transaction, inlet: Inlet, runs: dict[str, StoredRun], sent: list[list[Admitted]]
) -> list[list[Admitted]]:
    """Each batch's events, less those whose id their run has had before."""
    if inlet.origin == "imported":
        # History must not stir a live run, which could page somebody.
        sent = [[e for e in entries if runs[e.run_id].origin != "live"] for entries in sent]
    asked = [
        (key, entry.id_hash)
        for entries in sent
        for entry in entries
        if entry.id_hash is not None and (key := runs[entry.run_id].key)
    ]
    seen = event_rows.already_stored(tx, asked)
    return [_fresh(entries, seen) for entries in sent]


def _fresh(entries: list[Admitted], seen: set[int]) -> list[Admitted]:
    fresh = []
    for entry in entries:
        if entry.id_hash not in seen:
            fresh.append(entry)
            if entry.id_hash is not None:
                seen.add(entry.id_hash)
    return fresh


def counted_once(run: Run, entries: list[Admitted]) -> list[Event]:
    """The run's events, with each second report of a call recast, in its entry too.

    It is kept under its own id, so that it is known if it is sent again.
    """
    events = []
    for entry in entries:
        event = entry.event()
        if (
            (type(event) is ToolCall or type(event) is ModelCall)
            and event.reporter
            and (rest := twins.rest_of_second_report(run, event))
        ):
            entry.body = event_format.pack_body(rest)
            entry.content = None if type(rest) is Usage else entry.content
            event = entry.event()
        events.append(event)
    return events
