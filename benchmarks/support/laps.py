"""The stopwatch of the sweep."""

import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import inf

# What a person waits for and still calls instant. A command also has to start Python.
INSTANT_MS, COMMAND_MS = 300, 1000


@dataclass
class Lap:
    load: str
    ms: float
    limit_ms: float

    @property
    def is_over_limit(self):
        return self.ms > self.limit_ms

    def outgrows(self, smaller, times):
        """Half as much again is allowed for noise, and so is anything that stays instant."""
        return self.ms > max(1.5 * times * smaller.ms, INSTANT_MS)


@dataclass
class Laps:
    size: int
    taken: dict = field(default_factory=dict)

    @contextmanager
    def time(self, feature, interface, load, *, limit_ms=inf):
        """`load` says what the input is. Work that has to grow with its input gets no limit."""
        began = time.perf_counter()
        yield
        self.taken[feature, interface] = Lap(load, (time.perf_counter() - began) * 1000, limit_ms)
