"""Keeps what is reported twice from being counted twice."""

from keelwatch.ingest.batch import Admitted, Inlet
from keelwatch.runs import twins
from keelwatch.runs.events import ModelCall, ToolCall, Usage
from keelwatch.store import event_format, event_rows
from keelwatch.store.database import Transaction
from keelwatch.store.run_rows import StoredRun


def left_out(
    tx: Transaction, inlet: Inlet, runs: dict[str, StoredRun], sent: list[list[Admitted]]
) -> list[list[Admitted]]:
    """Each batch's events, less those whose id their run has had before."""
    if inlet.origin == "imported":
        # History must not stir a live run, which could page somebody.
        sent = [[e for e in entries if runs[e.event.run_id].origin != "live"] for entries in sent]
    asked = [
        (key, entry.id_hash)
        for entries in sent
        for entry in entries
        if entry.id_hash is not None and (key := runs[entry.event.run_id].key)
    ]
    seen = event_rows.already_stored(tx, asked)
    return [_fresh(entries, runs, seen) for entries in sent]


def _fresh(entries: list[Admitted], runs: dict[str, StoredRun], seen: set[int]) -> list[Admitted]:
    fresh = []
    for entry in entries:
        if entry.id_hash in seen:
            continue
        if entry.id_hash is not None:
            seen.add(entry.id_hash)
        event = entry.event
        is_reported = (type(event) is ToolCall or type(event) is ModelCall) and event.reporter
        fresh.append(_counted_once(entry, runs[event.run_id]) if is_reported else entry)
    return fresh


def _counted_once(entry: Admitted, stored: StoredRun) -> Admitted:
    """A second report is kept under its own id, so that it is known if it is sent again."""
    assert isinstance(entry.event, ToolCall | ModelCall)
    rest = twins.rest_of_second_report(stored.run, entry.event)
    if rest is None:
        return entry
    content = None if isinstance(rest, Usage) else entry.content
    return Admitted(rest, entry.id_hash, event_format.pack_body(rest), content, entry.index)
