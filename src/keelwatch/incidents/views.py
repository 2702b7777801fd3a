"""Incidents as the API, the board and webhooks show them."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from keelwatch.api.links import Links
from keelwatch.api.times import Moment
from keelwatch.incidents.hooks import ReleaseChange
from keelwatch.rules.sections import SeverityName
from keelwatch.store.tables.incidents import Incident

IncidentStatus = Literal["open", "acknowledged", "resolved"]
IncidentKind = Literal["run", "window", "reported", "manual", "channel"]
Resolution = Literal["recovered", "quiet", "no_data", "manual", "rule_removed"]
DirectiveStatus = Literal["pending", "applied", "failed", "declined", "undeliverable"]
DeliveryStatus = Literal["pending", "sent", "failed"]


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
    subject: str | None = Field(description="The tool or release, for a rule about one.")
    kind: IncidentKind
    title: str
    cause: str = Field(description="What the rule saw when it first fired, in words.")
    condition: str
    signals: dict[str, Any] = Field(description="The values behind `cause`; times in seconds.")
    actions: list[str] = Field(description="What the rule asks for, not what has happened.")
    runbook: str | None
    run_count: int
    held: bool = Field(description="Nobody has been told: the rule's action may yet deal with it.")
    escalated: bool = Field(description="It does not resolve by itself until acknowledged.")
    silenced_by: int | None = Field(description="The silence that holds back its messages.")
    inhibited_by: int | None = Field(description="The incident that pages in its place.")
    page: int = Field(description="1, and one more each time that it got worse and paged anew.")
    page_reason: str | None = Field(description="Why it last paged anew.")
    assignee: str | None
    opened_at: Moment
    last_fired_at: Moment
    acknowledged_at: Moment | None
    acknowledged_by: str | None
    resolved_at: Moment | None
    resolved_by: str | None
    resolution: Resolution | None
    seconds_to_acknowledge: float | None = Field(description="Counted from its first page.")
    seconds_to_resolve: float | None = Field(description="Counted from its opening.")
    url: str

    @classmethod
    def of(cls, incident: Incident, links: Links, **more: object) -> Self:
        ended_at = incident.resolved_at
        derived = {
            "subject": None if incident.kind == "manual" else incident.subject or None,
            "seconds_to_resolve": None if ended_at is None else ended_at - incident.opened_at,
            "url": links.incident(incident.id),
        }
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


class ExampleRun(BaseModel):
    run_id: str
    status: str
    release: str | None
    steps: int
    tokens: int
    cost_usd: float | None
    url: str


class Difference(BaseModel):
    """Something that the affected runs have far more often than the service's other runs."""

    kind: Literal["release", "model", "agent", "tool", "label", "error"]
    value: str
    affected_share: float
    other_share: float


class Evidence(BaseModel):
    """It stays when retention removes the runs behind it."""

    runs: int = Field(description="How many affected runs the figures here stand for.")
    statuses: dict[str, int] = Field(description="Those runs, counted by their status.")
    tokens_lost: int = Field(description="Spent by those that neither completed nor wait.")
    cost_lost_usd: float = Field(description="Likewise. Calls with no price are left out.")
    has_unpriced_calls: bool
    examples: list[ExampleRun]
    actions: list[ActionTally]
    rollback: str | None = Field(default=None, description="The latest word on a rollback.")
    differences: list[Difference] = Field(description="The starkest first.")
    release_change: ReleaseChange | None = Field(description="The last one before it opened.")


class FailedAttempt(BaseModel):
    at: Moment
    error: str


class DeliveryView(RowView):
    id: int
    incident_id: int
    channel: str
    type: str
    status: DeliveryStatus
    attempts: int
    error: str | None
    failures: list[FailedAttempt] = Field(description="The latest ten.")
    created_at: Moment
    sent_at: Moment | None


class IncidentDetail(IncidentView):
    """For the affected runs, list runs with `incident=ID`."""

    facts: dict[str, str] = Field(description="The evidence in words, by heading.")
    evidence: Evidence
    timeline: list[TimelineView]
    directives: list[ActionTally]
    deliveries: list[DeliveryView] = Field(description="The latest 200.")
