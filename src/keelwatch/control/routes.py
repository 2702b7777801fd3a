from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from keelwatch.access.callers import Operator, Reader, Reporter
from keelwatch.api.queries import Filters, Page, RowId
from keelwatch.control.orders import Audience
from keelwatch.control.service import Control
from keelwatch.control.views import (
    ActionEffect,
    ApprovalQuery,
    ApprovalView,
    Decision,
    HoldQuery,
    HoldView,
    NewHold,
    OrderView,
    Remark,
)
from keelwatch.runs.events import MAX_NAME_LENGTH
from keelwatch.runs.state import DEFAULT_ENVIRONMENT

_Name = Annotated[str, Query(min_length=1, max_length=MAX_NAME_LENGTH)]
_ORDERS: dict[int | str, dict[str, Any]] = {
    200: {
        "description": "`version`, `directives`, `standing`, `suspended` and `policy`.",
        "content": {"application/json": {"schema": {"type": "object"}}},
    },
    204: {"description": "Nothing changed within `wait`."},
}


def router(control: Control) -> APIRouter:
    routes = APIRouter(prefix="/v1", tags=["Actions"])

    @routes.get("/orders", responses=_ORDERS, response_class=Response)
    async def get_orders(
        request: Request,
        caller: Reporter,
        service: _Name,
        environment: _Name = DEFAULT_ENVIRONMENT,
        version: Annotated[str, Query(max_length=64, description="From the last reply.")] = "",
        wait: Annotated[float, Query(ge=0, le=30, description="Seconds to wait for a change.")] = 0,
    ) -> Response:
        """A long poll for agents: their rules, and what their runs are asked to do."""

        async def hung_up() -> None:
            while (await request.receive())["type"] != "http.disconnect":
                pass

        audience = Audience(caller.project_id, service, environment)
        body = await control.broadcast.next_orders(audience, version, wait, hung_up)
        headers = {"cache-control": "no-store"}
        return Response(body, 200 if body else 204, headers, "application/json" if body else None)

    @routes.post("/runs/{run_id:path}/kill")
    def kill_run(caller: Operator, run_id: str, remark: Remark | None = None) -> OrderView:
        """Asks the run and its child runs to stop. A run that has ended answers 409."""
        return control.runs.kill(caller, run_id, remark.reason if remark else None)

    @routes.post("/runs/{run_id:path}/approve")
    def approve_run(caller: Operator, run_id: str, given: Decision | None = None) -> OrderView:
        """A run that waits for no approval answers 409."""
        return control.runs.decide(caller, run_id, approve=True, **dict(given or {}))

    @routes.post("/runs/{run_id:path}/deny")
    def deny_run(caller: Operator, run_id: str, given: Decision | None = None) -> OrderView:
        """Blocks the call that waits or, where a rule paused the run, kills it."""
        return control.runs.decide(caller, run_id, approve=False, **dict(given or {}))

    @routes.post("/incidents/{incident_id}/kill")
    def kill_affected_runs(caller: Operator, incident_id: RowId) -> Page[OrderView]:
        """An incident with no live run answers 409."""
        return Page(items=control.runs.kill_affected(caller, incident_id), next=None)

    @routes.get("/approvals")
    def list_approvals(
        caller: Reader, wanted: Annotated[ApprovalQuery, Query()]
    ) -> Page[ApprovalView]:
        """The runs that wait for a decision, the oldest first."""
        return control.runs.approvals(caller.project_id, wanted)

    @routes.get("/holds")
    def list_holds(caller: Reader, wanted: Annotated[HoldQuery, Query()]) -> Page[HoldView]:
        """Pauses of services and suspensions of automatic actions, newest first."""
        return control.holds.search(caller.project_id, wanted)

    @routes.post("/holds", status_code=201)
    def place_hold(caller: Operator, wanted: NewHold) -> HoldView:
        return control.holds.place(caller, wanted)

    @routes.post("/holds/{hold_id}/lift")
    def lift_hold(caller: Operator, hold_id: RowId) -> HoldView:
        """Safe to repeat."""
        return control.holds.lift(caller, hold_id)

    @routes.get("/actions")
    def list_action_effects(
        caller: Reader, wanted: Annotated[Filters, Query()]
    ) -> Page[ActionEffect]:
        """For each rule and action: what became of it, and how many runs went on to complete."""
        return control.effects(caller.project_id, wanted)

    return routes
