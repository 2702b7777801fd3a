"""Holds one project to its limits on this node, so that a runaway agent cannot starve the rest."""

from collections import defaultdict

from keelwatch.ingest.batch import Batch, Rejection
from keelwatch.ingest.names import Name, limited_names
from keelwatch.ingest.settings import Limits
from keelwatch.store.database import StoreUnavailableError

BURST_SECONDS = 10
_DAY = 86400
_SETTING = {
    **dict.fromkeys(("service", "environment", "release"), "services"),
    **dict.fromkeys(("tool", "model", "name"), "tools"),
    "labels": "labels",
}


class Allowance:
    def __init__(self) -> None:
        # The moment by which the events so far would have passed at the permitted rate.
        self._busy_until = 0.0
        self._day = 0
        self._names: dict[str, set[str]] = defaultdict(set)
        self._names_before: dict[str, set[str]] = defaultdict(set)

    def check_rate(self, now: float) -> None:
        """Comes before any work on a body. So one batch of any size gets in, and is paid off."""
        if self._busy_until - now > BURST_SECONDS:
            raise StoreUnavailableError("this project is over its limits.events_per_second")

    def charge(self, batch: Batch, limits: Limits, now: float) -> None:
        """Count the batch, and reject the events in it that bring one name too many."""
        size = batch.size + len(batch.rejected)
        self._busy_until = max(self._busy_until, now) + size / limits.events_per_second
        if self._day != now // _DAY:
            self._day = int(now // _DAY)
            self._names, self._names_before = defaultdict(set), self._names
        new = [(field, name) for field, name in batch.names if name not in self._names[field]]
        if refused := {name for name in sorted(new) if not self._admit(*name, limits)}:
            _reject(batch, refused, limits)

    def _admit(self, field: str, name: str, limits: Limits) -> bool:
        # Yesterday's names keep their place, so a flood after midnight cannot shut them out.
        names, limit = self._names[field], getattr(limits, _SETTING[field])
        if len(names) >= limit and (
            name not in self._names_before[field] or len(names) >= 2 * limit
        ):
            return False
        names.add(name)
        return True


def _reject(batch: Batch, refused: set[Name], limits: Limits) -> None:
    batch.unpack()
    kept = []
    for entry in batch.events:
        if over := refused.intersection(limited_names(entry.event())):
            field, name = min(over)
            setting = _SETTING[field]
            reason = (
                f"{field}: {name!r} is one too many: this project has used "
                f"{getattr(limits, setting):,} different ones today (limits.{setting})"
            )
            batch.rejected.append(Rejection(entry.index, field, reason))
        else:
            kept.append(entry)
    batch.events, batch.size = kept, len(kept)
    batch.rejected.sort(key=lambda rejection: rejection.index)
