"""An operator's kill of many runs at once, with their descendants."""

from collections import Counter
from collections.abc import Collection
from typing import Any

from sqlmodel import col, select

from keelwatch.control.views import OrderView
from keelwatch.incidents import directives
from keelwatch.rules.actions import KILL, directive_id
from keelwatch.rules.orders import BY_OPERATOR, Instruction
from keelwatch.store import bulk, run_rows
from keelwatch.store.database import Transaction
from keelwatch.store.run_rows import StoredRun
from keelwatch.store.tables.incidents import Incident, IncidentRun
from keelwatch.store.tables.runs import RunRow

_LIVE = ("running", "waiting")
_CHILDREN = "SELECT run_id, status FROM runs WHERE project_id = ? AND parent_run_id IN ({list})"
_SETTLED_KILLS = (
    "SELECT run_key FROM directives "
    "WHERE rule = ? AND action = ? AND status != 'pending' AND run_key IN ({list})"
)


def live_runs_of(incident: Incident) -> Any:
    return (
        select(RunRow.run_id)
        .join(IncidentRun, col(IncidentRun.run_key) == RunRow.key)
        .where(IncidentRun.incident_id == incident.id, col(RunRow.status).in_(_LIVE))
    )


def order_kills(
    tx: Transaction,
    project_id: int,
    runs: Collection[StoredRun],
    why: str,
    incident_id: int | None = None,
) -> list[OrderView]:
    """Descendants are told too: one in another process would not hear of its parent's end."""
    descendants = _live_descendants(tx, project_id, {stored.run_id for stored in runs})
    _order(tx, project_id, run_rows.load(tx, project_id, descendants).values(), why, None)
    return _order(tx, project_id, runs, why, incident_id)


def issue(
    tx: Transaction,
    project_id: int,
    orders: Collection[tuple[StoredRun, Instruction]],
    incident_id: int | None,
) -> list[OrderView]:
    rows = directives.issue_orders(tx, project_id, orders, incident_id)
    return [
        OrderView.model_validate(row | {"run_id": stored.run_id})
        for row, (stored, _) in zip(rows, orders, strict=True)
    ]


def _live_descendants(tx: Transaction, project_id: int, run_ids: set[str]) -> list[str]:
    seen, parents, live = set(run_ids), list(run_ids), []
    while parents:
        rows = bulk.execute(tx, _CHILDREN, [(parent,) for parent in parents], before=(project_id,))
        children = {child: status for child, status in rows if child not in seen}
        live += [child for child, status in children.items() if status in _LIVE]
        parents = list(children)
        seen.update(children)
    return live


def _order(
    tx: Transaction, project_id: int, runs: Collection[StoredRun], why: str, incident_id: int | None
) -> list[OrderView]:
    """A kill that is still pending is the same kill. One that came to nothing is tried anew."""
    reachable = [(stored.key,) for stored in runs if stored.run.takes_directives]
    rows = bulk.execute(tx, _SETTLED_KILLS, reachable, before=(BY_OPERATOR, KILL))
    settled = Counter(key for (key,) in rows)
    orders = []
    for stored in runs:
        identity = directive_id(stored.run_id, BY_OPERATOR, 1 + settled[stored.key], KILL)
        orders.append((stored, Instruction(identity, stored.run_id, KILL, BY_OPERATOR, why)))
    return issue(tx, project_id, orders, incident_id)
