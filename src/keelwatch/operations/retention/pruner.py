"""Gives each kind of data its turn at being pruned."""

import time
from collections.abc import Callable

from keelwatch.operations.retention.batches import Pruning
from keelwatch.operations.retention.events import prune_content, prune_events
from keelwatch.operations.retention.records import prune_records
from keelwatch.operations.retention.rollups import prune_rollups
from keelwatch.operations.retention.runs import prune_runs
from keelwatch.operations.retention.settings import Retention
from keelwatch.store.database import Database

_Kind = Callable[[Database, Retention], Pruning]
_KINDS: tuple[_Kind, ...] = (prune_content, prune_events, prune_runs, prune_rollups, prune_records)


class Pruner:
    def __init__(self, database: Database, retention: Callable[[], Retention]) -> None:
        self._database = database
        self._retention = retention
        self._last_retention = retention()
        self._rests_until: dict[_Kind, float] = {}

    def prune(self, seconds: float) -> None:
        """A batch of each kind in turn, until nothing is due or the time is up."""
        deadline, database = time.monotonic() + seconds, self._database
        retention, now = self._retention(), database.clock()
        if retention != self._last_retention:
            self._last_retention, self._rests_until = retention, {}
        under_way = {
            kind: kind(database, retention)
            for kind in _KINDS
            if now >= self._rests_until.get(kind, 0)
        }
        while (database.give_back_space() or under_way) and time.monotonic() < deadline:
            for kind, batches in list(under_way.items()):
                try:
                    next(batches)
                except StopIteration as end:
                    self._rests_until[kind] = now + end.value
                    del under_way[kind]
