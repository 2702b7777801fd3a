from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import PlainTextResponse
from pydantic import BaseModel, Field

from keelwatch.access.callers import Admin, Reader
from keelwatch.api.queries import Filters, Page
from keelwatch.history.routes import JsonLines
from keelwatch.operations.audit_log import AuditLog, AuditQuery, AuditView
from keelwatch.operations.erasure.eraser import Erased, Eraser
from keelwatch.operations.prometheus import Exposition


class LabelErasure(BaseModel):
    label: str = Field(min_length=1, max_length=256, pattern=r"^[^\x00]+$")
    value: str = Field(min_length=1, max_length=1024)


def router(audit_log: AuditLog, eraser: Eraser, exposition: Exposition) -> APIRouter:
    routes = APIRouter(tags=["Operations"])

    @routes.get("/v1/audit")
    def list_audit_entries(
        caller: Admin, wanted: Annotated[AuditQuery, Query()]
    ) -> Page[AuditView]:
        """Every operator action and rule change, the latest first."""
        return audit_log.search(caller.project_id, wanted)

    @routes.get("/v1/audit/export", response_class=JsonLines, status_code=200)
    def export_audit_log(caller: Admin, filters: Annotated[Filters, Query()]) -> Response:
        """The log, then each tool call of the period's runs with its constraint decision."""
        return JsonLines(audit_log.export(caller.project_id, filters))

    @routes.delete("/v1/runs/{run_id:path}")
    def erase_run(caller: Admin, run_id: str) -> Erased:
        """Deletes a run for good, with its events and its child runs."""
        return eraser.erase_run(caller, run_id)

    @routes.post("/v1/erasures")
    def erase_label(caller: Admin, wanted: LabelErasure) -> Erased:
        """Deletes every run that has this value of this label."""
        return eraser.erase_label(caller, wanted.label, wanted.value)

    @routes.get("/metrics", response_class=PlainTextResponse)
    def get_metrics(caller: Reader) -> Response:
        """For Prometheus: this node, and the token's project."""
        return Response(
            exposition.render(caller.project_id), media_type="text/plain; version=0.0.4"
        )

    return routes
