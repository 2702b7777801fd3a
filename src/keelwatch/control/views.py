"""What operators send and see."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from keelwatch.api.queries import Filters, Paging
from keelwatch.api.times import Moment
from keelwatch.incidents.views import DirectiveStatus, RowView
from keelwatch.rules.sections import Duration
from keelwatch.runs.events import MAX_NAME_LENGTH

_NO_NUL = r"^[^\x00]*$"
_Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME_LENGTH, pattern=_NO_NUL)]
_Reason = Annotated[str, Field(max_length=500, pattern=_NO_NUL)]
HoldKind = Literal["pause", "suspension"]


class Remark(BaseModel):
    model_config = ConfigDict(extra="forbid")

    reason: _Reason | None = Field(default=None, description="The agent is told it too.")


class Decision(Remark):
    approval_id: _Name | None = Field(
        default=None, description="Answers 409 if the run now waits on another question."
    )


class OrderView(RowView):
    """`pending` until the agent confirms it. The run's `directives` show what became of it."""

    id: str
    run_id: str
    action: str
    status: DirectiveStatus
    detail: str | None


class ApprovalQuery(Filters, Paging):
    incident: int | None = Field(default=None, ge=0, lt=2**63)
    run_id: str | None = None


class ApprovalView(BaseModel):
    id: str
    run_id: str
    service: str
    environment: str
    rule: str
    reason: str
    question: str | None = Field(description="From the agent. It may hold a tool's arguments.")
    incident_id: int | None
    asked_at: Moment
    url: str


class NewHold(Remark):
    kind: HoldKind = Field(
        description="A pause holds a service's runs before their next step. "
        "A suspension stops automatic actions; incidents still open and page."
    )
    service: _Name | None = None
    environment: _Name | None = None
    rule: _Name | None = None
    duration: Duration | None = Field(default=None, description="Default: until it is lifted.")

    @model_validator(mode="after")
    def _has_a_scope(self) -> Self:
        if self.kind == "pause" and (self.rule or not self.service):
            raise ValueError("a pause takes a service, and no rule")
        if not (self.rule or self.service):
            raise ValueError("a suspension takes a rule, a service or both")
        if self.duration == 0:
            raise ValueError("duration must be above 0")
        return self


class HoldQuery(Filters, Paging):
    status: Literal["active", "all"] = "active"
    kind: HoldKind | None = None


class HoldView(RowView):
    id: int
    kind: HoldKind
    service: str | None
    environment: str | None
    rule: str | None
    reason: str | None
    placed_by: str
    placed_at: Moment
    until: Moment | None
    lifted_by: str | None
    lifted_at: Moment | None
    warning: str | None = Field(default=None, description="On placing it: a name that looks wrong.")


class ActionEffect(BaseModel):
    """Each figure counts runs, so a run that got an action twice counts once."""

    rule: str
    action: str
    runs: int
    applied: int
    failed: int
    declined: int
    undeliverable: int
    pending: int
    ended: int = Field(description="Of the runs in which it was applied.")
    completed: int = Field(description="Of those, and not rejected by their user.")
    completion_rate: float | None
