"""Counts what this node has been sent, for its own metrics."""

from collections import defaultdict


class Meter:
    def __init__(self) -> None:
        self.counts: dict[tuple[int, str], float] = defaultdict(float)

    def add(self, project_id: int, **amounts: float) -> None:
        for name, amount in amounts.items():
            self.counts[project_id, name] += amount
