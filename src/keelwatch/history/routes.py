from collections.abc import Callable
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse

from keelwatch.access.callers import Reader
from keelwatch.api.queries import Page, RowId
from keelwatch.history.events import EventQuery
from keelwatch.history.export import ExportQuery
from keelwatch.history.runs import History
from keelwatch.history.search import RunQuery
from keelwatch.history.signals import SignalHistory
from keelwatch.history.views import RunDetail, RunView
from keelwatch.history.waterfall import Waterfall, WaterfallQuery
from keelwatch.rules.rulebook import Rulebook


class JsonLines(StreamingResponse):
    media_type = "application/x-ndjson"


def router(history: History, rulebook_of: Callable[[int], Rulebook]) -> APIRouter:
    routes = APIRouter(prefix="/v1", tags=["Runs"])

    @routes.get("/runs")
    def list_runs(caller: Reader, wanted: Annotated[RunQuery, Query()]) -> Page[RunView]:
        """Latest start first. A period holds a run by its end, or by its start while it is live.

        With `having`, `label` or a filter on calls, a page may be short and still have a `next`.
        """
        return history.search(caller.project_id, wanted)

    @routes.get("/runs/{run_id:path}/events", response_model=Page[dict[str, Any]])
    def list_run_events(
        request: Request, caller: Reader, run_id: str, wanted: Annotated[EventQuery, Query()]
    ) -> Response:
        """The run's events in time order, in the form that `POST /v1/events` takes."""
        # With that slash escaped, this asks for a run whose id ends in "/events".
        if not request.scope["raw_path"].endswith(b"/events"):
            run = history.get(caller.project_id, f"{run_id}/events")
            return Response(run.model_dump_json(), media_type="application/json")
        page = history.events(caller.project_id, run_id, wanted)
        return Response(msgspec.json.encode(dict(page)), media_type="application/json")

    @routes.get("/runs/{run_id:path}")
    def get_run(caller: Reader, run_id: str) -> RunDetail:
        return history.get(caller.project_id, run_id)

    @routes.get("/export", response_class=JsonLines, status_code=200)
    def export_runs(caller: Reader, wanted: Annotated[ExportQuery, Query()]) -> Response:
        """The events of the chosen runs, the oldest run first, for another server to import."""
        return JsonLines(history.export(caller.project_id, wanted))

    @routes.get("/waterfall")
    def get_waterfall(caller: Reader, wanted: Annotated[WaterfallQuery, Query()]) -> Waterfall:
        """A run's calls, child runs, firings and actions in order, with repeated steps marked."""
        return history.waterfall(caller.project_id, wanted)

    @routes.get("/waterfall/event")
    def get_waterfall_event(
        caller: Reader, run_id: str, key: Annotated[int, Query(ge=0, lt=2**63)]
    ) -> dict[str, Any]:
        """The event behind one span, with its content."""
        return history.event(caller.project_id, run_id, key)

    @routes.get("/incidents/{incident_id}/signal", tags=["Incidents"])
    def get_incident_signal(caller: Reader, incident_id: RowId) -> SignalHistory:
        """How the signal behind an incident moved, and its threshold."""
        return history.signal(caller.project_id, incident_id, rulebook_of(caller.project_id))

    return routes
