"""Adds up events and runs in memory, ready to be stored as one delta."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TypeAlias

from keelwatch.metrics.buckets import FINEST
from keelwatch.metrics.cells import Cell, Place, Series
from keelwatch.metrics.contribution import Contribution
from keelwatch.metrics.histogram import bin_of
from keelwatch.runs.events import Event, ModelCall, Score, ToolCall, seconds
from keelwatch.runs.state import NANOS_PER_DOLLAR

# The place, the number of the finest bucket, the series, and the tool, model or score.
Key: TypeAlias = tuple[Place, int, Series, str]


def _blank() -> Cell:
    return Cell(defaultdict(int))


class Tally:
    """A `sign` of -1 takes back what was counted before."""

    def __init__(self) -> None:
        self._cells: dict[Key, Cell] = defaultdict(_blank)

    def count_events(self, place: Place, events: Iterable[Event], sign: int = 1) -> None:
        cells = self._cells
        for event in events:
            bucket = int(seconds(event) / FINEST)
            if type(event) is ToolCall:
                cell = cells[place, bucket, "tool", event.tool]
                _count_call(cell, event, sign)
                if event.server:
                    cell.counts[f"server:{event.server}"] += sign
            elif type(event) is ModelCall:
                cell = cells[place, bucket, "model", event.model or ""]
                _count_call(cell, event, sign)
                _count_usage(cell, event, sign)
            else:
                cells[place, bucket, "events", ""].counts["events"] += sign
                if type(event) is Score:
                    counts = cells[place, bucket, "score", event.name].counts
                    counts["scores"] += sign
                    counts["sum"] += sign * event.value

    def count_usage(self, place: Place, totals: Iterable[ModelCall], sign: int = 1) -> None:
        """Tokens and cost that a run reported as totals, which are no calls."""
        for total in totals:
            bucket = int(seconds(total) // FINEST)
            _count_usage(self._cells[place, bucket, "model", total.model or ""], total, sign)

    def count_run(self, contribution: Contribution, sign: int = 1) -> None:
        if contribution.cell.counts:
            bucket = int(contribution.at // FINEST)
            self._cells[contribution.place, bucket, "runs", ""].add(contribution.cell, sign)

    def take(self) -> list[tuple[Key, Cell]]:
        """What has been counted since the last call."""
        # Calls are most of the events, so they are added to those a cell at a time.
        for (place, bucket, _, _), cell in list(self._cells.items()):
            if calls := cell.counts.get("calls"):
                self._cells[place, bucket, "events", ""].counts["events"] += calls
        entries = list(self._cells.items())
        self._cells.clear()
        return entries


def _count_call(cell: Cell, call: ToolCall | ModelCall, sign: int) -> None:
    cell.counts["calls"] += sign
    if call.error:
        cell.counts["errors"] += sign
    if call.duration_ms is not None:
        number = bin_of(call.duration_ms)
        cell.bins[number] = cell.bins.get(number, 0) + sign


def _count_usage(cell: Cell, call: ModelCall, sign: int) -> None:
    counts = cell.counts
    if call.input_tokens:
        counts["input_tokens"] += sign * call.input_tokens
    if call.output_tokens:
        counts["output_tokens"] += sign * call.output_tokens
    if call.cache_read_tokens:
        counts["cache_read_tokens"] += sign * call.cache_read_tokens
    if call.cache_write_tokens:
        counts["cache_write_tokens"] += sign * call.cache_write_tokens
    if call.cost_usd is not None:
        counts["priced"] += sign
        # A float, because a sum of these over years can pass 64 bits.
        counts["cost_nanos"] += sign * float(round(call.cost_usd * NANOS_PER_DOLLAR))


def spread(
    entries: Iterable[tuple[Key, Cell]],
) -> Iterator[tuple[Series, int, str, Place, str, Cell]]:
    """Every (series, time, slice, place, name, cell) that the entries count towards."""
    for (place, number, series, name), cell in entries:
        for slice_name in place.slices:
            yield series, number * FINEST, slice_name, place, name, cell
            if series == "tool":
                yield "tools", number * FINEST, slice_name, place, "", cell
