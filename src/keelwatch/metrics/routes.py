from typing import Annotated

from fastapi import APIRouter, Query

from keelwatch.access.callers import Reader
from keelwatch.api.queries import Filters, Page
from keelwatch.metrics.summary import Metrics
from keelwatch.metrics.views import (
    ModelFigures,
    Overview,
    Scopes,
    ServiceFigures,
    Summary,
    ToolFigures,
    Trend,
)

_Filters = Annotated[Filters, Query()]


def router(metrics: Metrics) -> APIRouter:
    routes = APIRouter(prefix="/v1", tags=["Figures"])

    @routes.get("/summary")
    def get_summary(caller: Reader, filters: _Filters) -> Summary:
        """The figures of a period; without `since`, of all time. A rate of no runs is null."""
        return metrics.summary(caller.project_id, filters)

    @routes.get("/trend")
    def get_trend(caller: Reader, filters: _Filters) -> Trend:
        """A period (by default the last day) in at most 65 equal steps."""
        return metrics.trend(caller.project_id, filters)

    @routes.get("/tools")
    def list_tools(caller: Reader, filters: _Filters) -> Page[ToolFigures]:
        """Each tool of each service, the slowest first."""
        return Page(items=metrics.tools(caller.project_id, filters), next=None)

    @routes.get("/services")
    def list_services(caller: Reader, filters: _Filters) -> Page[ServiceFigures]:
        """The run figures of each service and environment, the most troubled first."""
        return Page(items=metrics.services(caller.project_id, filters), next=None)

    @routes.get("/models")
    def list_models(caller: Reader, filters: _Filters) -> Page[ModelFigures]:
        """Each model of each service, the most expensive first."""
        return Page(items=metrics.models(caller.project_id, filters), next=None)

    @routes.get("/overview")
    def get_overview(caller: Reader, filters: _Filters) -> Overview:
        """The board's first page: a period (by default the last day), and its change."""
        return metrics.overview(caller.project_id, filters)

    @routes.get("/scopes")
    def get_scopes(caller: Reader) -> Scopes:
        """The services and environments that have sent events, up to 5 seconds ago."""
        return metrics.scopes(caller.project_id)

    return routes
