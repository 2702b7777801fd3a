from typing import Annotated

from fastapi import APIRouter, Query, Request

from keelwatch.access.callers import Operator, Reader
from keelwatch.api.queries import Page, RowId
from keelwatch.releases.evaluations import EvaluationQuery, Submission
from keelwatch.releases.releases import Announcement, Pair, ReleaseQuery, Releases
from keelwatch.releases.rollbacks import RollbackQuery, RollbackRequest
from keelwatch.releases.views import (
    Comparison,
    EvaluationDetail,
    EvaluationView,
    ReleaseView,
    RollbackPlan,
    RollbackView,
)


def router(releases: Releases) -> APIRouter:
    routes = APIRouter(prefix="/v1", tags=["Releases"])
    rollbacks, evaluations = releases.rollbacks, releases.evaluations

    @routes.get("/releases")
    def list_releases(
        caller: Reader, wanted: Annotated[ReleaseQuery, Query()]
    ) -> Page[ReleaseView]:
        """The releases that began in a period, newest first."""
        return releases.search(caller.project_id, wanted)

    @routes.post("/releases")
    def mark_release(request: Request, announced: Announcement) -> ReleaseView:
        """Announce a release, or add to what is known of one. For agents and operators."""
        return releases.mark(request.scope["caller"], announced)

    @routes.get("/releases/compare")
    def compare_releases(caller: Reader, pair: Annotated[Pair, Query()]) -> Comparison:
        """The verdict and its evidence. It stays valid however often it is asked for."""
        return releases.compare(caller.project_id, pair)

    @routes.get("/releases/gate")
    def gate_release(caller: Reader, pair: Annotated[Pair, Query()]) -> Comparison:
        """For Argo Rollouts: like compare, but an unknown release is `undecided` and not a 404."""
        return releases.gate(caller.project_id, pair)

    @routes.get("/releases/rollback-plan")
    def plan_rollback(
        caller: Reader, service: str, release: str | None = None, environment: str | None = None
    ) -> RollbackPlan:
        """What a rollback would deploy and, after one, whether traffic moved."""
        return rollbacks.plan(caller.project_id, service, release, environment)

    @routes.post(
        "/rollbacks", status_code=202, responses={409: {"description": "It is not allowed now."}}
    )
    def roll_back(caller: Operator, wanted: RollbackRequest) -> RollbackView:
        """Confirm a rollback, or order one with no verdict. Its `status` says what became of it."""
        return rollbacks.request(caller, wanted)

    @routes.get("/rollbacks")
    def list_rollbacks(
        caller: Reader, wanted: Annotated[RollbackQuery, Query()]
    ) -> Page[RollbackView]:
        return rollbacks.search(caller.project_id, wanted)

    @routes.get("/rollbacks/{rollback_id}")
    def get_rollback(caller: Reader, rollback_id: RowId) -> RollbackView:
        return rollbacks.get(caller.project_id, rollback_id)

    @routes.post("/evaluations", status_code=201)
    def submit_evaluation(request: Request, submission: Submission) -> EvaluationDetail:
        """Keep an evaluation, and compare it with production's. For agents and operators."""
        return evaluations.submit(request.scope["caller"], submission)

    @routes.get("/evaluations")
    def list_evaluations(
        caller: Reader, wanted: Annotated[EvaluationQuery, Query()]
    ) -> Page[EvaluationView]:
        return evaluations.search(caller.project_id, wanted)

    @routes.get("/evaluations/{evaluation_id}")
    def get_evaluation(caller: Reader, evaluation_id: RowId) -> EvaluationDetail:
        return evaluations.get(caller.project_id, evaluation_id)

    return routes
