"""Whether actions help: how many of the runs that got one went on to complete."""

from typing import Any, get_args

from sqlalchemy import case, distinct, func, select
from sqlmodel import col

from keelwatch.api.queries import Filters
from keelwatch.control.views import ActionEffect
from keelwatch.incidents.views import DirectiveStatus
from keelwatch.metrics.figures import COMPLETED
from keelwatch.store.database import Transaction
from keelwatch.store.tables.directives import Directive
from keelwatch.store.tables.runs import RunRow


def _runs_where(condition: Any, name: str) -> Any:
    return func.count(distinct(case((condition, col(Directive.run_key))))).label(name)


def effects(tx: Transaction, project_id: int, wanted: Filters) -> list[ActionEffect]:
    status, outcome = col(Directive.status), col(RunRow.outcome)
    group = (col(Directive.rule), col(Directive.action))
    query = (
        select(
            *group,
            func.count(distinct(col(Directive.run_key))).label("runs"),
            *(_runs_where(status == name, name) for name in get_args(DirectiveStatus)),
            _runs_where((status == "applied") & outcome.is_not(None), "ended"),
            _runs_where((status == "applied") & outcome.in_(COMPLETED), "completed"),
        )
        .join(RunRow, col(RunRow.key) == Directive.run_key)
        .where(col(Directive.project_id) == project_id)
    )
    for name in ("service", "environment"):
        if value := getattr(wanted, name):
            query = query.where(getattr(RunRow, name) == value)
    since, until = wanted.period(tx.now)
    if since is not None:
        query = query.where(col(Directive.fired_at) >= since)
    if until is not None:
        query = query.where(col(Directive.fired_at) < until)
    rows = tx.connection().execute(query.group_by(*group).order_by(*group)).mappings()
    return [
        ActionEffect(
            **row, completion_rate=row["completed"] / row["ended"] if row["ended"] else None
        )
        for row in rows
    ]
