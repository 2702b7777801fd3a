"""Which pauses and suspensions are in force, and what they mean for an agent."""

from collections.abc import Iterable, Sequence

from sqlalchemy import ColumnElement, and_, or_
from sqlmodel import col, select

from keelwatch.rules.orders import BY_OPERATOR, PAUSE, Standing, Suspended
from keelwatch.store.database import Transaction
from keelwatch.store.tables.directives import Hold

SUSPENSION = "suspension"


def is_in_force(now: float) -> ColumnElement[bool]:
    return and_(
        col(Hold.lifted_at).is_(None), or_(col(Hold.until).is_(None), col(Hold.until) > now)
    )


def in_force(tx: Transaction, project_id: int) -> Sequence[Hold]:
    query = select(Hold).where(is_in_force(tx.now), Hold.project_id == project_id)
    return tx.exec(query.order_by(col(Hold.id))).all()


def suspension_of(
    holds: Iterable[Hold], rule: str, service: str, environment: str
) -> Suspended | None:
    for hold in holds:
        if (
            hold.kind == SUSPENSION
            and hold.rule in (None, rule)
            and hold.covers(service, environment)
        ):
            return as_suspended(hold)
    return None


def as_suspended(hold: Hold) -> Suspended:
    return Suspended(hold.placed_by, hold.rule, hold.until)


def as_standing(pause: Hold) -> Standing:
    reason = f"paused by {pause.placed_by}" + (f": {pause.reason}" if pause.reason else "")
    return Standing(f"pause-{pause.id}", PAUSE, BY_OPERATOR, reason, until=pause.until)
