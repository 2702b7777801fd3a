"""Evaluations, kept under their release and set against that of the release in production."""

from pydantic import Field
from sqlalchemy import func
from sqlalchemy.orm import defer
from sqlmodel import col, select

from keelwatch.access import audit
from keelwatch.access.callers import Caller
from keelwatch.api.errors import NotFoundError
from keelwatch.api.queries import Filters, Page, Paging
from keelwatch.evaluation.report import Name, Report, assess
from keelwatch.releases.catalog import Lineage
from keelwatch.releases.discovery import discover_in_service
from keelwatch.releases.views import EvaluationDetail, EvaluationView
from keelwatch.store.database import Database, Transaction
from keelwatch.store.tables.releases import EvaluationRow, Release

_BASELINES_TRIED = 5
_NEWEST_FIRST = select(EvaluationRow).order_by(col(EvaluationRow.id).desc())
_WITHOUT_REPORTS = _NEWEST_FIRST.options(defer(EvaluationRow.report))  # type: ignore[arg-type]


class Submission(Report):
    baseline: Name | None = Field(default=None, description="Default: the one in production.")
    environment: Name | None = Field(default=None, description="Where production is.")


class EvaluationQuery(Filters, Paging):
    release: str | None = None


class Evaluations:
    def __init__(self, database: Database) -> None:
        self._database = database

    def submit(self, caller: Caller, submission: Submission) -> EvaluationDetail:
        require_pipeline(caller)
        project_id = caller.project_id
        discover_in_service(self._database, project_id, submission.service)
        with self._database.read() as tx:
            assessment = assess(submission, _baseline_report(tx, project_id, submission))
        report = submission.model_dump(mode="json", include=set(Report.model_fields))
        with self._database.write() as tx:
            row = EvaluationRow(
                project_id=project_id,
                service=submission.service,
                release=submission.release,
                suite=submission.suite,
                created_at=tx.now,
                passed=submission.passed,
                total=len(submission.scenarios),
                gate_passed=assessment.gate_passed,
                summary=assessment.summary,
                report={"report": report, "assessment": assessment.model_dump(mode="json")},
            )
            tx.add(row)
            tx.flush()
            audit.record(tx, project_id, caller.name, "evaluation.submit", row.id)
        return _detail(row)

    def search(self, project_id: int, wanted: EvaluationQuery) -> Page[EvaluationView]:
        """Newest first. An evaluation holds for every environment."""
        given = {name: value for name in ("service", "release") if (value := getattr(wanted, name))}
        query = _WITHOUT_REPORTS.filter_by(project_id=project_id, **given)
        if position := wanted.position():
            query = query.where(EvaluationRow.id < position[1])
        with self._database.read() as tx:
            since, until = wanted.period(tx.now)
            query = query.where(
                col(EvaluationRow.created_at).between(since or 0.0, until or tx.now)
            )
            rows, cursor = wanted.cut(
                tx.exec(query.limit(wanted.limit + 1)).all(), lambda row: (0, row.id)
            )
        return Page(items=[_view(row) for row in rows], next=cursor)

    def get(self, project_id: int, evaluation_id: int) -> EvaluationDetail:
        with self._database.read() as tx:
            row = tx.get(EvaluationRow, evaluation_id)
        if row is None or row.project_id != project_id:
            raise NotFoundError(f"there is no evaluation {evaluation_id}")
        return _detail(row)


def require_pipeline(caller: Caller) -> None:
    """A deploy pipeline may hold an agent's token or an operator's."""
    if not caller.may("report"):
        caller.require("operate")


def latest_of(tx: Transaction, release: Release) -> list[EvaluationView]:
    latest = (
        select(func.max(EvaluationRow.id))
        .where(EvaluationRow.project_id == release.project_id)
        .where(EvaluationRow.service == release.service, EvaluationRow.release == release.name)
        .group_by(col(EvaluationRow.suite))
    )
    return [_view(r) for r in tx.exec(_WITHOUT_REPORTS.where(col(EvaluationRow.id).in_(latest)))]


def _baseline_report(tx: Transaction, project_id: int, submission: Submission) -> Report | None:
    service, suite = submission.service, submission.suite
    name = submission.baseline or _in_production(tx, project_id, submission)
    query = _NEWEST_FIRST.filter_by(project_id=project_id, service=service, suite=suite)
    latest = None
    for row in tx.exec(query.filter_by(release=name).limit(_BASELINES_TRIED)).all():
        report = _detail(row).report
        # One whose judge was down would make any candidate look good.
        if all(scenario.status != "error" for scenario in report.scenarios):
            return report
        latest = latest or report
    if latest is None and submission.baseline:
        raise NotFoundError(f"release {name!r} of {service!r} has no evaluation on {suite!r}")
    return latest


def _in_production(tx: Transaction, project_id: int, submission: Submission) -> str | None:
    lineage = Lineage.holding(tx, project_id, submission.service, submission.environment)
    serving = lineage.serving()
    if serving and (serving.name == submission.release or lineage.is_bad(serving)):
        serving = lineage.last_good_before(serving)
    return serving.name if serving else None


def _view(row: EvaluationRow) -> EvaluationView:
    return EvaluationView.model_validate(row, from_attributes=True)


def _detail(row: EvaluationRow) -> EvaluationDetail:
    return EvaluationDetail.model_validate(row.model_dump() | row.report)
