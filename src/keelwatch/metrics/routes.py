from typing import Annotated

from fastapi import APIRouter, Query

from keelwatch.access.callers import Reader
from keelwatch.api.queries import Filters, Page
from keelwatch.metrics.summary import Metrics, ServiceFigures, Summary, ToolFigures, Trend

_Filters = Annotated[Filters, Query()]


def router(metrics: Metrics) -> APIRouter:
    routes = APIRouter(prefix="/v1", tags=["Figures"])

    @routes.get("/summary")
    def get_summary(caller: Reader, filters: _Filters) -> Summary:
        """The figures of a period; without `since`, of all time. A rate of no runs is null."""
        return metrics.summary(caller.project_id, filters)

    @routes.get("/trend")
    def get_trend(caller: Reader, filters: _Filters) -> Trend:
        """A period (by default the last day) in at most about 75 equal steps."""
        return metrics.trend(caller.project_id, filters)

    @routes.get("/tools")
    def list_tools(caller: Reader, filters: _Filters) -> Page[ToolFigures]:
        """Each tool of each service, the slowest first."""
        return Page(items=metrics.tools(caller.project_id, filters), next=None)

    @routes.get("/services")
    def list_services(caller: Reader, filters: _Filters) -> Page[ServiceFigures]:
        """The run figures of each service and environment."""
        return Page(items=metrics.services(caller.project_id, filters), next=None)

    return routes
