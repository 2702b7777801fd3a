"""A run as a waterfall: what happened in it and when, with the steps that repeat marked."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Literal

import msgspec
from pydantic import BaseModel, Field
from sqlalchemy import BigInteger, cast, func
from sqlmodel import col, select

from keelwatch.api.times import Moment
from keelwatch.history.views import RunDetail
from keelwatch.rules.orders import BY_OPERATOR
from keelwatch.runs import events
from keelwatch.runs.progress import Progress, has_content, record_step
from keelwatch.store import bulk, event_format
from keelwatch.store.database import Transaction
from keelwatch.store.tables.runs import EventRow, RunRow

_ROUNDING = 4e-7  # Times are read to the microsecond.

Kind = Literal[
    "start",
    "model",
    "tool",
    "denied",
    "child",
    "score",
    "wait",
    "firing",
    "action",
    "end",
    "feedback",
]


class TraceQuery(BaseModel):
    run_id: str
    offset: int | None = Field(
        default=None,
        ge=0,
        description="Spans to skip. Default: none, or all but a live run's last.",
    )
    limit: int = Field(default=200, ge=1, le=1000)


class _Span(msgspec.Struct, gc=False):
    """A long run has many, and only one page of them is made into models."""

    kind: Kind
    name: str
    ended: float
    duration_ms: float | None = None
    event_key: int | None = None
    agent: str | None = None
    step: int | None = None
    status: str | None = None
    text: str | None = None
    repeats_step: int | None = None
    resembles: str | None = None
    value: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    incident_id: int | None = None

    @property
    def began(self) -> float:
        return self.ended - (self.duration_ms or 0) / 1000


class Span(BaseModel, from_attributes=True):
    kind: Kind
    name: str = Field(description="The tool, model, score, rule, action or child run.")
    start_ms: float = Field(default=0, description="From the trace's `began_at`.")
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


class Trace(BaseModel):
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


def trace_of(
    tx: Transaction, run_key: int, run: RunDetail, children: Sequence[RunRow], wanted: TraceQuery
) -> Trace:
    # The SDK reports a rule that it fired itself, and the server may have fired it too.
    fired = {firing.rule for firing in run.firings}
    spans = [
        s
        for s in _event_spans(stored_events(tx, run_key))
        if s.kind != "firing" or s.name not in fired
    ]
    repeated = sum(span.repeats_step is not None for span in spans)
    placed = [(span.ended, span) for span in spans]
    placed += [(child.started_at, _child_span(child, tx.now)) for child in children]
    placed += [(span.ended + _ROUNDING, span) for span in _rule_spans(run, spans)]
    if run.ended_at is None:
        placed += [(float("inf"), span) for span in _open_spans(run, tx.now)]
    spans = [span for _, span in sorted(placed, key=lambda pair: pair[0])]

    tail = max(0, len(spans) - wanted.limit)
    offset = wanted.offset if wanted.offset is not None else 0 if run.ended_at else tail
    page = spans[offset : offset + wanted.limit]
    # Feedback can come days later, and must not squeeze the run itself into a sliver.
    timed = [span for span in page if span.kind != "feedback"] or page
    began = min((span.began for span in timed), default=run.started_at.timestamp())
    return Trace(
        run=run,
        began_at=datetime.fromtimestamp(began, UTC),
        length_ms=(max((span.ended for span in timed), default=began) - began) * 1000,
        offset=offset,
        total=len(spans),
        repeated_steps=repeated,
        spans=[
            Span.model_validate(span).model_copy(update={"start_ms": (span.began - began) * 1000})
            for span in page
        ],
    )


def _event_spans(stored: list[tuple[int, events.Event]]) -> Iterator[_Span]:
    step = 0
    first_steps: dict[tuple[str | None, bytes | None], int] = {}
    progress: dict[str | None, Progress] = defaultdict(Progress)
    main_agent = next((event.agent for _, event in stored if event.agent), None)
    for key, event in stored:
        span = _span_of(event)
        if span is None:
            continue
        span.event_key, span.agent = key, event.agent or main_agent
        if event.text_field:
            span.text = getattr(event, event.text_field)
        if isinstance(event, events.Step):
            span.step = step = step + 1
            loop = progress[span.agent].loop
            finding = loop.finding
            record_step(progress[span.agent], event.tool, event.digest or b"")
            first = first_steps.setdefault((span.agent, event.digest), step)
            if first < step and has_content(event.digest):
                span.repeats_step = first
            elif loop.finding != finding:
                span.resembles = loop.finding or None
        yield span


def _span_of(event: events.Event) -> _Span | None:
    at = events.seconds(event)
    match event:
        case events.ToolCall():
            return _Span("tool", event.tool, at, event.duration_ms, status=_failure(event.error))
        case events.ModelCall():
            return _Span(
                "model",
                event.model or "model",
                at,
                event.duration_ms,
                status=_failure(event.error),
                input_tokens=event.input_tokens,
                output_tokens=event.output_tokens,
                cost_usd=event.cost_usd,
            )
        case events.ToolDenied():
            return _Span("denied", event.tool, at, status=event.by)
        case events.Score():
            return _Span("score", event.name, at, value=event.value)
        case events.RuleFired():
            return _Span("firing", event.rule, at)
        case events.RunStarted():
            return _Span("start", "Started", at)
        case events.Waiting():
            return _Span("wait", "Waiting for a person", at)
        case events.RunFinished():
            return _Span("end", "Finished", at, status=event.status)
        case events.Feedback():
            verdict = "verified" if event.user_verified else "rejected"
            return _Span("feedback", "Feedback", at, status=verdict)
    return None


def _failure(error: str | None) -> str | None:
    return "error" if error else None


def _child_span(child: RunRow, now: float) -> _Span:
    ended = child.ended_at or max(now, child.started_at)
    took = (ended - child.started_at) * 1000
    return _Span("child", child.run_id, ended, took, agent=child.agent, status=child.status)


def _open_spans(run: RunDetail, now: float) -> Iterator[_Span]:
    for call in run.open_calls:
        began = call.started_at.timestamp()
        ended = max(now, began)
        yield _Span("tool", call.tool, ended, (ended - began) * 1000, status="running")


def _rule_spans(run: RunDetail, spans: list[_Span]) -> Iterator[_Span]:
    """Each firing and the actions that it asked for, never ahead of the step that caused it."""
    step_ends = {span.step: span.ended for span in spans if span.step}
    places = {}
    for firing in run.firings:
        at = places[firing.rule, firing.at] = max(
            firing.at.timestamp(), step_ends.get(firing.step, 0)
        )
        status = "shadow" if firing.shadow else None
        yield _Span(
            "firing",
            firing.rule,
            at,
            status=status,
            text=firing.cause,
            incident_id=firing.incident_id,
        )
    for directive in run.directives:
        yield _Span(
            "action",
            directive.action,
            places.get((directive.rule, directive.fired_at), directive.fired_at.timestamp()),
            status=directive.status,
            text=directive.detail or (directive.reason if directive.rule == BY_OPERATOR else None),
            incident_id=directive.incident_id,
        )
