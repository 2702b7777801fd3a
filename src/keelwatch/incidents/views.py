"""Incidents as the API, the board and webhooks show them."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from keelwatch.api.links import Links
from keelwatch.api.times import Moment
from keelwatch.rules.sections import SeverityName
from keelwatch.store.tables.incidents import Incident

IncidentStatus = Literal["open", "acknowledged", "resolved"]
Resolution = Literal["recovered", "quiet", "no_data", "manual", "rule_removed"]
DirectiveStatus = Literal["pending", "applied", "failed", "declined", "undeliverable"]


class RowView(BaseModel):
    model_config = ConfigDict(from_attributes=True)


class IncidentView(BaseModel):
    """Names, numbers and links only, because this is what outside services are sent."""

    id: int
    uid: str = Field(description="Unique across installations.")
    rule: str
    severity: SeverityName
    status: IncidentStatus
    service: str
    environment: str
    subject: str | None = Field(description="The tool, for a rule that is about one.")
    kind: Literal["run", "window", "reported"]
    title: str
    cause: str = Field(description="What the rule saw when it first fired, in words.")
    condition: str
    signals: dict[str, Any] = Field(description="The values behind `cause`; times in seconds.")
    actions: list[str] = Field(description="What the rule asks for, not what has happened.")
    runbook: str | None
    run_count: int
    held: bool = Field(description="Nobody has been told: the rule's action may yet deal with it.")
    escalated: bool = Field(description="It does not resolve by itself until acknowledged.")
    opened_at: Moment
    last_fired_at: Moment
    acknowledged_at: Moment | None
    acknowledged_by: str | None
    resolved_at: Moment | None
    resolved_by: str | None
    resolution: Resolution | None
    url: str

    @classmethod
    def of(cls, incident: Incident, links: Links, **more: object) -> Self:
        derived = {"subject": incident.subject or None, "url": links.incident(incident.id)}
        return cls.model_validate(incident.model_dump() | derived | more)


class TimelineView(RowView):
    at: Moment
    kind: str
    actor: str | None
    text: str


class ActionTally(BaseModel):
    action: str
    status: DirectiveStatus
    count: int
    first_at: Moment


class DeliveryView(RowView):
    channel: str
    type: str
    status: Literal["pending", "sent", "failed"]
    attempts: int
    error: str | None
    created_at: Moment
    sent_at: Moment | None


class IncidentDetail(IncidentView):
    """For the affected runs, list runs with `incident=ID`."""

    timeline: list[TimelineView]
    directives: list[ActionTally]
    deliveries: list[DeliveryView]
