"""Sends the events of a file to a server as history, a batch at a time."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from keelwatch.ingest.batch import InvalidEventError
from keelwatch.ingest.files.reader import Entry

_BATCH_EVENTS = 1000
_BATCH_BYTES = 4 * 2**20
_LARGEST_EVENT = 32 * 2**20 - 1


@dataclass
class Upload:
    # Takes JSON Lines, and returns the receipt of POST /v1/events.
    post: Callable[[bytes], dict[str, Any]]
    # Is told each problem, as "FILE:LINE: what is wrong".
    complain: Callable[[str], object]
    service: str | None = None
    environment: str | None = None

    events: int = 0
    duplicates: int = 0
    problems: int = 0
    runs: set[str] = field(default_factory=set)

    def send(self, path: Path, entries: Iterable[Entry]) -> None:
        batch: list[tuple[Entry, str, bytes]] = []
        size = 0
        for entry in entries:
            event = entry.item
            if isinstance(event, InvalidEventError):
                self._report(path, entry, str(event))
                continue
            event.service = event.service or self.service
            event.environment = event.environment or self.environment
            line = msgspec.json.encode(event)
            if len(line) > _LARGEST_EVENT:
                self._report(path, entry, "an event may be 32 MiB")
                continue
            if len(batch) == _BATCH_EVENTS or size + len(line) > _BATCH_BYTES:
                self._flush(path, batch)
                batch, size = [], 0
            batch.append((entry, event.run_id, line))
            size += len(line) + 1
        self._flush(path, batch)

    def _flush(self, path: Path, batch: list[tuple[Entry, str, bytes]]) -> None:
        if not batch:
            return
        receipt = self.post(b"\n".join(line for _, _, line in batch))
        self.events += receipt["accepted"]
        self.duplicates += receipt["duplicates"]
        reasons = {rejection["index"]: rejection["reason"] for rejection in receipt["rejected"]}
        for index, (entry, run_id, _) in enumerate(batch):
            if index in reasons:
                self._report(path, entry, reasons[index])
            else:
                self.runs.add(run_id)

    def _report(self, path: Path, entry: Entry, reason: str) -> None:
        self.problems += 1
        self.complain(f"{entry.place(path)}: {reason}")
