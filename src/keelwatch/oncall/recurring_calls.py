"""Recurring calls to outside services: when each last ran, and whether it worked."""

import logging
from collections.abc import Callable

from sqlmodel import select

from keelwatch.incidents.channels.base import SendError
from keelwatch.store.database import Database, Transaction
from keelwatch.store.tables.oncall import RecurringCall

log = logging.getLogger(__name__)

HEARTBEAT = "heartbeat"


def last_calls(tx: Transaction, project_id: int) -> dict[str, RecurringCall]:
    found = tx.exec(select(RecurringCall).where(RecurringCall.project_id == project_id))
    return {call.name: call for call in found}


def run_when_due(
    database: Database, project_id: int, name: str, every: float, work: Callable[[], object]
) -> None:
    """The attempt is written first, so nothing is called while the store cannot be written."""
    with database.read() as tx:
        last = tx.get(RecurringCall, (project_id, name))
    if last and tx.now < last.tried_at + every:
        return
    before = last.error if last else None
    with database.write() as tx:
        tx.merge(RecurringCall(project_id=project_id, name=name, tried_at=tx.now, error=before))

    error = None
    try:
        work()
    except SendError as failure:
        error = str(failure)
    if error != before:
        log.warning("%s: %s", name, error or "working again")
        with database.write() as tx:
            tx.get_one(RecurringCall, (project_id, name)).error = error
