"""Sends the events of a file to a server as history, a batch at a time."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from keelwatch.ingest.batch import InvalidEventError
from keelwatch.ingest.files.reader import Entry

_BATCH_EVENTS = 1000
_BATCH_BYTES = 4 * 2**20
_LARGEST_EVENT = 32 * 2**20 - 1


class _Line(NamedTuple):
    entry: Entry
    run_id: str
    text: bytes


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
        """The next batch is read while one is on its way. They go one at a time, to keep order."""
        batches = self._batches(path, entries)
        with ThreadPoolExecutor(1) as sender:
            batch = next(batches, None)
            while batch:
                receipt = sender.submit(self.post, b"\n".join(line.text for line in batch))
                sent, batch = batch, next(batches, None)
                self._count(path, sent, receipt.result())

    def _batches(self, path: Path, entries: Iterable[Entry]) -> Iterator[list[_Line]]:
        batch: list[_Line] = []
        size = 0
        for entry in entries:
            event = entry.item
            if isinstance(event, InvalidEventError):
                self._report(path, entry, str(event))
                continue
            event.service = event.service or self.service
            event.environment = event.environment or self.environment
            text = msgspec.json.encode(event)
            if len(text) > _LARGEST_EVENT:
                self._report(path, entry, "an event may be 32 MiB")
                continue
            if len(batch) == _BATCH_EVENTS or (batch and size + len(text) > _BATCH_BYTES):
                yield batch
                batch, size = [], 0
            batch.append(_Line(entry, event.run_id, text))
            size += len(text) + 1
        yield batch

    def _count(self, path: Path, batch: list[_Line], receipt: dict[str, Any]) -> None:
        self.events += receipt["accepted"]
        self.duplicates += receipt["duplicates"]
        reasons = {rejection["index"]: rejection["reason"] for rejection in receipt["rejected"]}
        for index, line in enumerate(batch):
            if index in reasons:
                self._report(path, line.entry, reasons[index])
            else:
                self.runs.add(line.run_id)

    def _report(self, path: Path, entry: Entry, reason: str) -> None:
        self.problems += 1
        self.complain(f"{entry.place(path)}: {reason}")
