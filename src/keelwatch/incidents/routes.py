from typing import Annotated

from fastapi import APIRouter, Query

from keelwatch.access.callers import Operator, Reader
from keelwatch.api.queries import Page
from keelwatch.incidents.desk import Desk, IncidentQuery
from keelwatch.incidents.views import IncidentDetail, IncidentView


def router(desk: Desk) -> APIRouter:
    routes = APIRouter(prefix="/v1/incidents", tags=["Incidents"])

    @routes.get("")
    def list_incidents(
        caller: Reader, wanted: Annotated[IncidentQuery, Query()]
    ) -> Page[IncidentView]:
        """Newest first. `since` takes in every incident that was still unresolved then."""
        return desk.search(caller.project_id, wanted)

    @routes.get("/{incident_id}")
    def get_incident(caller: Reader, incident_id: int) -> IncidentDetail:
        return desk.get(caller.project_id, incident_id)

    @routes.post("/{incident_id}/acknowledge")
    def acknowledge_incident(caller: Operator, incident_id: int) -> IncidentDetail:
        """Safe to repeat. A resolved incident answers 409."""
        return desk.acknowledge(caller, incident_id)

    @routes.post("/{incident_id}/resolve")
    def resolve_incident(caller: Operator, incident_id: int) -> IncidentDetail:
        """Safe to repeat. If the rule fires again, that is a new incident."""
        return desk.resolve(caller, incident_id)

    return routes
