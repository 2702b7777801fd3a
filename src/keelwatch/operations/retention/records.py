"""Prunes what happened and who did it. These go by age alone, and never while they are in use."""

from collections.abc import Iterator

from sqlalchemy import ColumnElement, and_, delete, exists, func, or_, select, update
from sqlalchemy.orm import aliased
from sqlmodel import col

from keelwatch.operations.audit_log import RULES_CHANGED
from keelwatch.operations.retention.batches import Pruning, delete_where
from keelwatch.operations.retention.settings import Retention
from keelwatch.store.database import Database, Transaction
from keelwatch.store.tables.access import AuditEntry, Project, Token
from keelwatch.store.tables.base import Table
from keelwatch.store.tables.directives import Hold
from keelwatch.store.tables.incidents import INCIDENT_IS_UNRESOLVED, Incident, IncidentRun, Silence
from keelwatch.store.tables.outbox import MESSAGE_IS_PENDING, Message
from keelwatch.store.tables.releases import EvaluationRow, Release, Rollback
from keelwatch.store.tables.runs import FiringRow, RunRow

# For rows that are large, or take many others with them.
_FEW_AT_ONCE = 50
_REST = 600.0


def prune_records(database: Database, retention: Retention) -> Pruning:
    now = database.clock()
    yield from _prune_incidents(database, retention.incidents.cutoff(now))
    yield from _prune_releases(database, retention.releases.cutoff(now))
    yield from _prune_access(database, retention.audit.cutoff(now), now)
    return _REST


def _prune_incidents(database: Database, cutoff: float) -> Iterator[None]:
    due = select(col(Incident.id)).where(
        col(Incident.resolved_at) < cutoff,
        ~exists().where(col(IncidentRun.incident_id) == Incident.id),
        ~exists().where(col(Message.incident_id) == Incident.id, MESSAGE_IS_PENDING),
    )
    while True:
        with database.read() as tx:
            ids = list(tx.scalars(due.limit(_FEW_AT_ONCE)))
        if not ids:
            break
        with database.write() as tx:
            _remove_incidents(tx, ids)
        yield

    is_loose = and_(col(FiringRow.run_key).is_(None), col(FiringRow.incident_id).is_(None))
    yield from delete_where(database, FiringRow.id, is_loose, FiringRow.at < cutoff)
    yield from delete_where(database, Silence.id, Silence.ends_at < cutoff)
    yield from delete_where(database, Hold.id, func.coalesce(Hold.lifted_at, Hold.until) < cutoff)


def _remove_incidents(tx: Transaction, ids: list[int]) -> None:
    """A row that must have an incident goes with it. One that need not only loses the link."""
    for table in Table.metadata.sorted_tables:
        if (link := table.columns.get("incident_id")) is not None:
            change = update(table).values(incident_id=None) if link.nullable else delete(table)
            tx.connection().execute(change.where(link.in_(ids)))
    tx.connection().execute(delete(Incident).where(col(Incident.id).in_(ids)))


def _prune_releases(database: Database, cutoff: float) -> Iterator[None]:
    is_due = _is_release_due(cutoff)
    of_due_release = exists().where(col(Release.id) == Rollback.release_id, is_due)
    yield from delete_where(database, Rollback.id, Rollback.created_at < cutoff, of_due_release)
    in_rollback = or_(
        col(Release.id).in_(select(col(Rollback.release_id))),
        col(Release.id).in_(select(col(Rollback.target_id))),
    )
    yield from delete_where(database, Release.id, is_due, ~in_rollback)

    is_old = EvaluationRow.created_at < cutoff
    yield from delete_where(
        database, EvaluationRow.id, is_old, ~_is_evaluation_a_baseline(), at_once=_FEW_AT_ONCE
    )


def _is_release_due(cutoff: float) -> ColumnElement[bool]:
    began_at = func.coalesce(Release.first_run_at, Release.announced_at, Release.runs_from)
    has_runs = exists().where(
        col(RunRow.project_id) == Release.project_id,
        col(RunRow.service) == Release.service,
        col(RunRow.environment) == Release.environment,
    )
    return and_(
        began_at < cutoff,
        ~has_runs.where(col(RunRow.release) == Release.version).correlate(Release),
        or_(
            col(Release.version) != "",
            ~has_runs.where(col(RunRow.release).is_(None)).correlate(Release),
        ),
        ~exists().where(col(Incident.id) == Release.incident_id, INCIDENT_IS_UNRESOLVED),
    )


def _is_evaluation_a_baseline() -> ColumnElement[bool]:
    """The latest of its suite, for a release that is still kept."""
    later = aliased(EvaluationRow)
    same = ("project_id", "service", "release", "suite")
    has_release = exists().where(
        col(Release.project_id) == EvaluationRow.project_id,
        col(Release.service) == EvaluationRow.service,
        col(Release.name) == EvaluationRow.release,
    )
    is_repeated = exists().where(
        col(later.id) > EvaluationRow.id,
        *(getattr(later, name) == getattr(EvaluationRow, name) for name in same),
    )
    return has_release & ~is_repeated


def _prune_access(database: Database, cutoff: float, now: float) -> Iterator[None]:
    # The next change of the rules is told by comparing with the latest.
    latest_rules = (
        select(func.max(AuditEntry.id))
        .where(col(AuditEntry.action) == RULES_CHANGED)
        .where(col(AuditEntry.project_id).in_(select(col(Project.id))))
        .group_by(col(AuditEntry.project_id))
        .correlate(None)
    )
    yield from delete_where(
        database,
        AuditEntry.id,
        # Naming the projects lets the index by project and time be used.
        col(AuditEntry.project_id).in_(select(col(Project.id))),
        AuditEntry.at < cutoff,
        col(AuditEntry.id).not_in(latest_rules),
    )
    expires_at = col(Token.expires_at)
    is_over = or_(expires_at < cutoff, and_(col(Token.is_session), expires_at < now))
    yield from delete_where(database, Token.id, is_over)
