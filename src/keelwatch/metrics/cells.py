"""A cell holds the counts and the latency sketch of one series in one time bucket."""

from collections.abc import Iterable
from typing import Literal

import msgspec

# `tools` is the sum of every `tool`, kept so that an overview need not merge them.
Series = Literal["events", "runs", "tool", "tools", "model", "score"]


class Place(msgspec.Struct, array_like=True, frozen=True, gc=False, cache_hash=True):
    """Where a run and its events are counted."""

    origin: str
    service: str
    environment: str
    release: str
    # The empty slice is the whole service. Window rules that match agents or labels add their own.
    slices: tuple[str, ...]


class Cell(msgspec.Struct, array_like=True, gc=False):
    counts: dict[str, int | float] = {}
    bins: dict[int, int] = {}
    # By the server's clock, when it was last added to.
    latest: float = 0.0

    def __getitem__(self, name: str) -> float:
        return self.counts.get(name, 0)

    def add(self, other: "Cell", sign: int = 1) -> None:
        counts, bins = self.counts, self.bins
        for name, amount in other.counts.items():
            counts[name] = counts.get(name, 0) + sign * amount
        for number, count in other.bins.items():
            bins[number] = bins.get(number, 0) + sign * count
        if other.latest > self.latest:
            self.latest = other.latest

    @property
    def is_empty(self) -> bool:
        return not any(self.counts.values())


def total(cells: Iterable[Cell]) -> Cell:
    merged = Cell()
    for cell in cells:
        merged.add(cell)
    return merged


encode = msgspec.msgpack.Encoder().encode
decode_cell = msgspec.msgpack.Decoder(Cell).decode
