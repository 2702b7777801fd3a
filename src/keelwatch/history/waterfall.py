"""A run as a waterfall: what happened in it and when, a page at a time."""

from collections.abc import Sequence
from datetime import UTC, datetime

from pydantic import BaseModel, Field

from keelwatch.api.times import Moment
from keelwatch.history.events import stored_events
from keelwatch.history.spans import Kind, Row, rows_of
from keelwatch.history.views import RunDetail
from keelwatch.store.database import Transaction
from keelwatch.store.tables.runs import RunRow

_SHOWN_BEFORE_A_STEP = 10


class WaterfallQuery(BaseModel):
    run_id: str
    offset: int | None = Field(
        default=None,
        ge=0,
        description="Spans to skip. Default: none, or all but a live run's last.",
    )
    step: int | None = Field(default=None, description="Without `offset`: begin just before it.")
    limit: int = Field(default=200, ge=1, le=1000)


class Span(BaseModel, from_attributes=True):
    kind: Kind
    name: str = Field(description="The tool, model, score, rule, action, agent or child run.")
    start_ms: float = Field(default=0, description="From `began_at`.")
    duration_ms: float | None
    event_key: int | None = Field(description="For `/v1/waterfall/event`.")
    agent: str | None
    step: int | None
    status: str | None = Field(description="Such as `error`, `running`, `shadow` or `applied`.")
    text: str | None = Field(description="The error, reason or cause.")
    repeats_step: int | None = Field(description="The first step with this call and result.")
    resembles: str | None = Field(description="What the loop score saw, short of an exact repeat.")
    value: float | None
    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    incident_id: int | None


class Waterfall(BaseModel):
    run: RunDetail
    began_at: Moment = Field(description="The start of the earliest span of this page.")
    length_ms: float
    offset: int
    total: int
    repeated_steps: int
    spans: list[Span]


def waterfall_of(
    tx: Transaction,
    run_key: int,
    run: RunDetail,
    children: Sequence[RunRow],
    wanted: WaterfallQuery,
) -> Waterfall:
    spans = rows_of(run, stored_events(tx, run_key), children, tx.now)
    offset = _opening(spans, run, wanted) if wanted.offset is None else wanted.offset
    page = spans[offset : offset + wanted.limit]
    # Feedback can come days later, and must not squeeze the run itself into a sliver.
    timed = [span for span in page if span.kind != "feedback"] or page
    began = min((span.began for span in timed), default=run.started_at.timestamp())
    return Waterfall(
        run=run,
        began_at=datetime.fromtimestamp(began, UTC),
        length_ms=(max((span.ended for span in timed), default=began) - began) * 1000,
        offset=offset,
        total=len(spans),
        repeated_steps=sum(span.repeats_step is not None for span in spans),
        spans=[
            Span.model_validate(span).model_copy(update={"start_ms": (span.began - began) * 1000})
            for span in page
        ],
    )


def _opening(spans: list[Row], run: RunDetail, wanted: WaterfallQuery) -> int:
    last_page = max(0, len(spans) - wanted.limit)
    if wanted.step is None:
        return 0 if run.ended_at else last_page
    place = next((n for n, span in enumerate(spans) if (span.step or 0) >= wanted.step), len(spans))
    return min(max(0, place - min(_SHOWN_BEFORE_A_STEP, wanted.limit // 2)), last_page)
