"""Turns a run's events into the rows of its waterfall, with the steps that repeat marked."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal

import msgspec

from keelwatch.history.views import RunDetail
from keelwatch.rules.orders import BY_OPERATOR
from keelwatch.runs import events
from keelwatch.runs.progress import Progress, has_content, record_step
from keelwatch.store.tables.runs import RunRow

Kind = Literal[
    "start", "model", "tool", "denied", "agent", "child", "message",
    "score", "wait", "firing", "action", "end", "feedback",
]  # fmt: skip

_ROUNDING = 4e-7  # Events' times are read to the microsecond.


class Row(msgspec.Struct, gc=False):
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

    @property
    def place(self) -> float:
        """A call stands where it ended, as rules saw it. An agent stands ahead of its calls."""
        return self.began - _ROUNDING if self.kind in ("agent", "child") else self.ended


def rows_of(
    run: RunDetail,
    stored: Sequence[tuple[int, events.Event]],
    children: Sequence[RunRow],
    now: float,
) -> list[Row]:
    # The SDK reports a rule that it fired itself, and the server may have fired it too.
    fired = {firing.rule for firing in run.firings}
    rows = [r for r in _event_rows(run, stored) if r.kind != "firing" or r.name not in fired]
    rows += [*_rule_rows(run, rows), *(_child_row(child, now) for child in children)]
    rows.sort(key=lambda row: row.place)
    return rows if run.ended_at else [*rows, *_open_rows(run, now)]


class _Steps:
    def __init__(self) -> None:
        self._count = 0
        self._first: dict[tuple[str | None, bytes | None], int] = {}
        self._progress: dict[str | None, Progress] = defaultdict(Progress)

    def mark(self, row: Row, step: events.Step) -> None:
        row.step = self._count = self._count + 1
        progress = self._progress[row.agent]
        finding = progress.loop.finding
        record_step(progress, step.tool, step.digest or b"")
        first = self._first.setdefault((row.agent, step.digest), row.step)
        if first < row.step and has_content(step.digest):
            row.repeats_step = first
        elif progress.loop.finding != finding:
            row.resembles = progress.loop.finding or None


def _event_rows(run: RunDetail, stored: Sequence[tuple[int, events.Event]]) -> list[Row]:
    """OpenTelemetry gives each agent a start and an end. Only the run says how it ended."""
    rows: list[Row] = []
    steps, start, end = _Steps(), None, None
    at_work: dict[str | None, list[Row]] = defaultdict(list)
    for key, event in stored:
        if (row := _row(event)) is None:
            continue
        row.event_key, row.agent = key, event.agent or run.agent
        row.text = getattr(event, event.text_field) if event.text_field else None
        if isinstance(event, events.Step):
            steps.mark(row, event)
        elif row.kind == "start" and row.agent != run.agent:
            row.kind, row.name = "agent", row.agent or ""
            at_work[row.agent].append(row)
        elif row.kind == "start" and (start := start or row) is not row:
            continue
        elif isinstance(event, events.RunFinished):
            if at_work[row.agent]:
                _close(at_work[row.agent].pop(), row)
            if event.scope != "sub_agent" and (end is None or event.scope != "trace"):
                end = row
            continue
        rows.append(row)
    if end and run.ended_at:
        end.status, end.text, end.agent = run.status, run.reason, run.agent
        rows.append(end)
    return rows


def _close(agent: Row, end: Row) -> None:
    agent.duration_ms, agent.ended = (end.ended - agent.ended) * 1000, end.ended
    agent.status, agent.text = end.status, end.text


def _row(event: events.Event) -> Row | None:
    at = events.seconds(event)
    match event:
        case events.ToolCall():
            return Row("tool", event.tool, at, event.duration_ms, status=_failure(event.error))
        case events.ModelCall():
            return Row(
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
            return Row("denied", event.tool, at, status=event.by)
        case events.Message():
            return Row("message", event.tool or "", at)
        case events.Score():
            return Row("score", event.name, at, value=event.value)
        case events.RuleFired():
            return Row("firing", event.rule, at)
        case events.RunStarted():
            return Row("start", "", at)
        case events.Waiting():
            return Row("wait", "", at)
        case events.RunFinished():
            return Row("end", "", at, status=event.status)
        case events.Feedback():
            return Row("feedback", "", at, status="verified" if event.user_verified else "rejected")
    return None


def _failure(error: str | None) -> str | None:
    return "error" if error else None


def _child_row(child: RunRow, now: float) -> Row:
    ended = child.ended_at or max(now, child.started_at)
    took = (ended - child.started_at) * 1000
    return Row("child", child.run_id, ended, took, agent=child.agent, status=child.status)


def _open_rows(run: RunDetail, now: float) -> Iterator[Row]:
    for call in run.open_calls:
        began = call.started_at.timestamp()
        ended = max(now, began)
        yield Row("tool", call.tool, ended, (ended - began) * 1000, status="running")


def _rule_rows(run: RunDetail, rows: list[Row]) -> Iterator[Row]:
    """Each firing and the actions that it asked for, never ahead of the step that caused it."""
    step_ends = {row.step: row.ended for row in rows if row.step}
    places = {}
    for firing in run.firings:
        at = max(firing.at.timestamp(), step_ends.get(firing.step, 0)) + _ROUNDING
        places[firing.rule, firing.at] = at
        status = "shadow" if firing.shadow else None
        yield Row(
            "firing",
            firing.rule,
            at,
            status=status,
            text=firing.cause,
            incident_id=firing.incident_id,
        )
    for directive in run.directives:
        yield Row(
            "action",
            directive.action,
            places.get((directive.rule, directive.fired_at), directive.fired_at.timestamp()),
            status=directive.status,
            text=directive.detail or (directive.reason if directive.rule == BY_OPERATOR else None),
            incident_id=directive.incident_id,
        )
