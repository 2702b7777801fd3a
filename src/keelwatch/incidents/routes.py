from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import PlainTextResponse

from keelwatch.access.callers import Operator, Reader
from keelwatch.api.queries import Filters, Page
from keelwatch.incidents import postmortem
from keelwatch.incidents.forms import Assignment, IncidentQuery, NewIncident, Note, SeverityChange
from keelwatch.incidents.incidents import Incidents
from keelwatch.incidents.statistics import IncidentStatistics, Statistics
from keelwatch.incidents.views import IncidentDetail, IncidentView


class MarkdownResponse(PlainTextResponse):
    media_type = "text/markdown"


def router(incidents: Incidents, statistics: Statistics) -> APIRouter:
    routes = APIRouter(prefix="/v1/incidents", tags=["Incidents"])

    @routes.get("")
    def list_incidents(
        caller: Reader, wanted: Annotated[IncidentQuery, Query()]
    ) -> Page[IncidentView]:
        """`since` takes in every incident that was still unresolved then."""
        return incidents.search(caller.project_id, wanted)

    @routes.post("", status_code=201)
    def open_incident(caller: Operator, wanted: NewIncident) -> IncidentDetail:
        """For trouble that no rule saw. It pages like any other, and only a person resolves it."""
        return incidents.open(caller, wanted)

    @routes.get("/stats")
    def get_incident_statistics(
        caller: Reader, filters: Annotated[Filters, Query()]
    ) -> IncidentStatistics:
        """Times to acknowledge and resolve, and the noisiest rules. Default: the last 30 days."""
        return statistics.of(caller.project_id, filters)

    @routes.get("/{incident_id}")
    def get_incident(caller: Reader, incident_id: int) -> IncidentDetail:
        return incidents.get(caller.project_id, incident_id)

    @routes.get("/{incident_id}/postmortem", response_class=MarkdownResponse)
    def draft_postmortem(caller: Reader, incident_id: int) -> str:
        return postmortem.draft(incidents.get(caller.project_id, incident_id))

    @routes.post("/{incident_id}/acknowledge")
    def acknowledge_incident(caller: Operator, incident_id: int) -> IncidentDetail:
        """Safe to repeat. A resolved incident answers 409."""
        return incidents.acknowledge(caller, incident_id)

    @routes.post("/{incident_id}/resolve")
    def resolve_incident(caller: Operator, incident_id: int) -> IncidentDetail:
        """Safe to repeat. If the rule fires again, that is a new incident."""
        return incidents.resolve(caller, incident_id)

    @routes.post("/{incident_id}/assign")
    def assign_incident(caller: Operator, incident_id: int, wanted: Assignment) -> IncidentDetail:
        return incidents.assign(caller, incident_id, wanted)

    @routes.post("/{incident_id}/notes")
    def add_incident_note(caller: Operator, incident_id: int, note: Note) -> IncidentDetail:
        """It joins the timeline, and the incident's Slack threads."""
        return incidents.add_note(caller, incident_id, note)

    @routes.post("/{incident_id}/severity")
    def raise_incident_severity(
        caller: Operator, incident_id: int, wanted: SeverityChange
    ) -> IncidentDetail:
        """A higher severity pages anew. A lower one answers 409."""
        return incidents.raise_severity(caller, incident_id, wanted)

    return routes
