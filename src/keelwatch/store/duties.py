"""Leases on background work, and the memory of when nobody was doing it."""

from dataclasses import dataclass
from uuid import uuid4

from sqlalchemy import or_, update
from sqlmodel import col, select

from keelwatch.store import bulk
from keelwatch.store.database import Transaction
from keelwatch.store.tables.timers import Duty

TICK_SECONDS = 1
LEASE = 3.0
# A longer pause between ticks is downtime. Any gap before a start is.
_PAUSE_WHILE_UP = 30.0


@dataclass(frozen=True)
class Downtime:
    """The last stretch in which Keelwatch could not hear anything."""

    start: float = 0.0
    end: float = 0.0


class Lease:
    def __init__(self, name: str) -> None:
        self._name = name
        self._holder = uuid4().hex
        self._has_asked = False

    def claim(self, tx: Transaction) -> Downtime | None:
        """Take or renew the lease. None means that another node holds it."""
        if not self._has_asked:
            free = {"holder": "", "leased_until": 0, "down_from": 0, "resumed_at": 0}
            bulk.insert_new(tx, Duty, [{"name": self._name, "ran_at": tx.now, **free}])
        self._has_asked = True

        is_free = or_(col(Duty.holder) == self._holder, col(Duty.leased_until) <= tx.now)
        renew = update(Duty).where(col(Duty.name) == self._name, is_free)
        duty = tx.scalar(renew.values(leased_until=tx.now + LEASE).returning(Duty))
        if duty is None:
            return None
        if tx.now - duty.ran_at > (_PAUSE_WHILE_UP if duty.holder == self._holder else LEASE):
            duty.down_from, duty.resumed_at = duty.ran_at, tx.now
        duty.holder, duty.ran_at = self._holder, tx.now
        return Downtime(duty.down_from, duty.resumed_at)

    def release(self, tx: Transaction) -> None:
        mine = update(Duty).where(col(Duty.name) == self._name, col(Duty.holder) == self._holder)
        tx.exec(mine.values(leased_until=0))


def is_anyone_on_duty(tx: Transaction) -> bool:
    return tx.exec(select(Duty).where(Duty.leased_until > tx.now)).first() is not None
