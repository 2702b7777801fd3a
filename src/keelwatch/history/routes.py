from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Query, Response

from keelwatch.access.callers import Reader
from keelwatch.api.queries import Page
from keelwatch.history.runs import EventQuery, History, RunQuery
from keelwatch.history.views import RunDetail, RunView


def router(history: History) -> APIRouter:
    routes = APIRouter(prefix="/v1/runs", tags=["Runs"])

    @routes.get("")
    def list_runs(caller: Reader, wanted: Annotated[RunQuery, Query()]) -> Page[RunView]:
        """Latest start first. A period holds a run by its end, or by its start while it is live."""
        return history.search(caller.project_id, wanted)

    @routes.get("/{run_id:path}/events", response_model=Page[dict[str, Any]])
    def list_run_events(
        caller: Reader, run_id: str, wanted: Annotated[EventQuery, Query()]
    ) -> Response:
        """The run's events in time order, in the form that `POST /v1/events` takes."""
        page = history.events(caller.project_id, run_id, wanted)
        return Response(msgspec.json.encode(dict(page)), media_type="application/json")

    @routes.get("/{run_id:path}")
    def get_run(caller: Reader, run_id: str) -> RunDetail:
        return history.get(caller.project_id, run_id)

    return routes
