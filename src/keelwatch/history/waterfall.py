"""A run as a waterfall: what happened in it and when, a page at a time."""

from collections.abc import Sequence
from datetime import UTC, datetime

from pydantic import BaseModel, Field
from sqlalchemy import BigInteger, cast, func
from sqlmodel import col, select

from keelwatch.api.times import Moment
from keelwatch.history.spans import Kind, rows_of
from keelwatch.history.views import RunDetail
from keelwatch.runs import events
from keelwatch.store import bulk, event_format
from keelwatch.store.database import Transaction
from keelwatch.store.tables.runs import EventRow, RunRow


class WaterfallQuery(BaseModel):
    run_id: str
    offset: int | None = Field(
        default=None,
        ge=0,
        description="Spans to skip. Default: none, or all but a live run's last.",
    )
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


def stored_events(tx: Transaction, run_key: int) -> list[tuple[int, events.Event]]:
    """Every event of a run with its key, in time order and without content."""
    # In whole microseconds, because a bulk fetch would round away the order within a batch.
    micros = cast(func.round(col(EventRow.time) * 1e6), BigInteger)
    query = select(micros, EventRow.id, EventRow.body).where(EventRow.run_key == run_key)
    rows = sorted(bulk.fetch(tx, query))
    return [(key, event_format.unpack("", time / 1e6, body)) for time, key, body in rows]


def waterfall_of(
    tx: Transaction,
    run_key: int,
    run: RunDetail,
    children: Sequence[RunRow],
    wanted: WaterfallQuery,
) -> Waterfall:
    spans = rows_of(run, stored_events(tx, run_key), children, tx.now)
    tail = max(0, len(spans) - wanted.limit)
    offset = wanted.offset if wanted.offset is not None else 0 if run.ended_at else tail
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
