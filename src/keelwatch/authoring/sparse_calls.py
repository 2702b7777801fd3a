"""Keeps tool calls out of a replay's windows while they are too sparse for any rule to judge.

Most calls of a long history are, and adding them to sliding sums would be half of its work.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from keelwatch.metrics.cells import Place
from keelwatch.runs.events import ToolCall, seconds

# A service, an environment, a tool, and the number of a stretch of time.
_Block = tuple[str, str, str, int]


class SparseCalls:
    """A block is as long as the longest window, so no window touches more than two."""

    def __init__(self, fewest_calls: int, block_seconds: float) -> None:
        self._fewest_calls = fewest_calls
        self._block_seconds = block_seconds
        self._held: dict[_Block, list[tuple[Place, ToolCall]]] = defaultdict(list)
        self._released: dict[_Block, int] = {}

    def hold(self, place: Place, calls: Iterable[ToolCall]) -> None:
        service, environment = place.service, place.environment
        for call in calls:
            block = (service, environment, call.tool, int(seconds(call) // self._block_seconds))
            self._held[block].append((place, call))

    def release(self, until: float) -> dict[Place, list[ToolCall]]:
        """The calls that the checks up to `until` may need. Those that no later one can, go."""
        counts = self._released | {
            block: self._released.get(block, 0) + len(held) for block, held in self._held.items()
        }
        released = defaultdict(list)
        for block in list(self._dense(counts)):
            self._released[block] = counts[block]
            for place, call in self._held.pop(block):
                released[place].append(call)
        oldest = until // self._block_seconds - 1
        for blocks in (self._held, self._released):
            for block in [block for block in blocks if block[3] < oldest]:
                del blocks[block]
        return released

    def _dense(self, counts: dict[_Block, int]) -> Iterator[_Block]:
        """The blocks with held calls that have enough, together with a neighbour."""
        for block in self._held:
            service, environment, tool, number = block
            before = counts.get((service, environment, tool, number - 1), 0)
            after = counts.get((service, environment, tool, number + 1), 0)
            if counts[block] + max(before, after) >= self._fewest_calls:
                yield block
