"""What people ask of incidents, checked before anything is done."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

from keelwatch.api.queries import Filters, Name, Paging
from keelwatch.incidents.views import IncidentStatus
from keelwatch.rules.sections import Severity, SeverityName
from keelwatch.runs.events import MAX_NAME_LENGTH
from keelwatch.runs.state import DEFAULT_ENVIRONMENT

Line = Annotated[
    str,
    StringConstraints(
        strip_whitespace=True, min_length=1, max_length=MAX_NAME_LENGTH, pattern=r"^[^\x00-\x1f]+$"
    ),
]
Prose = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1, max_length=4000, pattern=r"^[^\x00]+$"),
]


class Form(BaseModel):
    model_config = ConfigDict(extra="forbid")


class IncidentQuery(Filters, Paging):
    status: Literal[IncidentStatus, "unresolved"] | None = None
    severity: SeverityName | None = None
    rule: Name | None = Field(default=None, description="The name of a rule.")
    assignee: Name | None = None
    order: Literal["newest", "urgent"] = Field(
        default="newest", description="`urgent`: open ones first, then the most severe."
    )


class NewIncident(Form):
    title: Line
    service: Line
    environment: Line = DEFAULT_ENVIRONMENT
    severity: Severity = "major"
    detail: Prose | None = None
    run_ids: list[Line] = Field(default=[], max_length=1000, description="Runs that it affects.")


class Assignment(Form):
    assignee: Line | None = Field(description="Null takes it off whoever has it.")


class Note(Form):
    text: Prose


class SeverityChange(Form):
    severity: Severity
