"""Runs as the API and the board show them."""

from collections.abc import Sequence
from typing import Any, NotRequired, Self

from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from keelwatch.api.links import Links
from keelwatch.api.times import Moment
from keelwatch.incidents.views import DirectiveStatus, RowView
from keelwatch.runs.state import Origin, Outcome, Run, Status
from keelwatch.store.tables.runs import FiringRow


class Fired(TypedDict):
    rule: str
    step: int
    shadow: NotRequired[bool]


class RunView(BaseModel):
    run_id: str
    service: str
    environment: str
    agent: str | None
    release: str | None
    session_id: str | None
    parent_run_id: str | None
    labels: dict[str, str]
    origin: Origin
    status: Status
    reason: str | None
    outcome: Outcome | None = Field(description="How it counts, once it has ended.")
    user_verified: bool | None
    started_at: Moment
    ended_at: Moment | None
    last_event_at: Moment
    duration_ms: float = Field(description="Up to its end or last event, less waits on a person.")
    events: int
    steps: int
    tool_calls: int
    tool_errors: int
    denied_calls: int
    unknown_tool_calls: int
    model_calls: int
    model_errors: int
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    cost_usd: float | None = Field(description="Null if any of its model calls has no price.")
    scores: dict[str, float]
    fired: list[Fired] = Field(description="Steps count from 1; 0 is before the first.")
    url: str

    @classmethod
    def of(
        cls,
        run_id: str,
        origin: str,
        run: Run,
        firings: Sequence[FiringRow],
        links: Links,
        /,
        **more: Any,
    ) -> Self:
        derived = {
            "run_id": run_id,
            "origin": origin,
            "service": run.service_name,
            "environment": run.environment_name,
            "last_event_at": run.seen_at,
            "duration_ms": round(run.duration(run.seen_at) * 1000, 3),
            "scores": {name: value for name, (_, value) in run.scores.items()},
            "fired": [_fired(firing) for firing in firings],
            "url": links.run(run_id),
            **more,
        }
        copied = {name: getattr(run, name) for name in cls.model_fields if name not in derived}
        return cls.model_validate(copied | derived)


def _fired(firing: FiringRow) -> Fired:
    fired = Fired(rule=firing.rule, step=firing.step or 0)
    if firing.shadow:
        fired["shadow"] = True
    return fired


class FiringView(RowView):
    rule: str
    at: Moment
    step: int
    shadow: bool
    cause: str
    incident_id: int | None


class DirectiveView(RowView):
    id: str
    rule: str
    action: str
    argument: str | None
    tool: str | None
    reason: str
    status: DirectiveStatus
    detail: str | None
    incident_id: int | None
    fired_at: Moment
    created_at: Moment
    reported_at: Moment | None


class OpenCallView(RowView):
    tool: str
    started_at: Moment


class RunDetail(RunView):
    firings: list[FiringView]
    directives: list[DirectiveView]
    open_calls: list[OpenCallView] = Field(description="Tool calls that began and have not ended.")
