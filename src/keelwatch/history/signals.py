"""How the signal behind an incident moved, to be drawn against its threshold."""

from collections.abc import Iterator
from typing import Literal

from pydantic import BaseModel, Field
from sqlmodel import col, select

from keelwatch.api.queries import Filters
from keelwatch.api.times import rfc3339
from keelwatch.history.events import stored_events
from keelwatch.metrics.period import Period
from keelwatch.metrics.reader import Scope
from keelwatch.metrics.windows import MEASURES
from keelwatch.rules.checker import definition
from keelwatch.rules.condition import (
    COMPARISONS,
    Condition,
    InvalidConditionError,
    as_threshold,
    run_reader,
)
from keelwatch.rules.rulebook import Rulebook
from keelwatch.rules.syntax import Binary, Node, Signal
from keelwatch.rules.units import Kind
from keelwatch.rules.window_signals import WINDOW_SIGNALS
from keelwatch.runs import fold
from keelwatch.runs.events import seconds
from keelwatch.runs.state import Run
from keelwatch.store.database import Transaction
from keelwatch.store.tables.incidents import Incident
from keelwatch.store.tables.runs import FiringRow, RunRow

_COMPLETION = Signal("task_completion_rate")
_MOST_STEPS, _STEPS_AFTER = 200, 50
_BEFORE, _AFTER = 45 * 60, 10 * 60
# A rule on runs is slower to fire than one on calls, so it takes a longer look to see why it did.
_BEFORE_RUNS = 3 * 3600
_LATEST_FIRING = (
    select(RunRow, FiringRow.step)
    .where(RunRow.key == FiringRow.run_key)
    .order_by(col(FiringRow.id).desc())
    .limit(1)
)


class SignalPoint(BaseModel):
    x: float = Field(description="A step of the run, or Unix seconds.")
    value: float | None
    breaches: bool = Field(description="Whether it is past the threshold.")


class SignalHistory(BaseModel):
    """The condition's first signal, or task completion where that cannot be drawn."""

    signal: str
    meaning: str
    unit: Literal["number", "count", "ratio", "duration", "money"]
    comparison: str | None
    threshold: float | None
    run_id: str | None = Field(description="For a run rule, the latest run that it fired for.")
    step_seconds: int | None = Field(description="Otherwise, the length of time of each point.")
    points: list[SignalPoint]


def signal_history(tx: Transaction, incident: Incident, rulebook: Rulebook) -> SignalHistory:
    signal, comparison, threshold = _drawable(incident.condition) or (_COMPLETION, None, None)
    run_id = step = None
    values: dict[int, float | None] = {}
    if signal.name in WINDOW_SIGNALS:
        step, values = _over_time(tx, incident, signal, rulebook)
    elif latest := tx.exec(_LATEST_FIRING.where(FiringRow.incident_id == incident.id)).first():
        run, fired_at_step = latest
        run_id = run.run_id
        last_step = (fired_at_step or 0) + _STEPS_AFTER
        values = _over_steps(tx, run, last_step, signal, comparison, rulebook)

    def breaches(value: float | None) -> bool:
        return value is not None and bool(comparison and COMPARISONS[comparison](value, threshold))

    return SignalHistory.model_validate(
        {
            "signal": str(signal),
            "meaning": definition(signal).meaning,
            "unit": definition(signal).kind.name.lower(),
            "comparison": comparison,
            "threshold": threshold,
            "run_id": run_id,
            "step_seconds": step,
            "points": [
                {"x": x, "value": value, "breaches": breaches(value)} for x, value in values.items()
            ],
        }
    )


def _drawable(text: str) -> tuple[Signal, str | None, float | None] | None:
    try:
        condition = Condition.parse(text)
    except InvalidConditionError:
        return None  # The incident was not opened by a rule.
    first = condition.signals[0]
    is_number = definition(first).kind not in (Kind.TEXT, Kind.TRUTH)
    if not is_number or not (condition.is_about_a_run or first.name in MEASURES):
        return None
    limits = (limit for limit in _thresholds(condition.root) if limit[0] == first)
    return next(limits, (first, None, None))


def _thresholds(node: Node) -> Iterator[tuple[Signal, str, float]]:
    if found := as_threshold(node):
        yield found
    elif isinstance(node, Binary):
        yield from _thresholds(node.left)
        yield from _thresholds(node.right)


def _over_time(
    tx: Transaction, incident: Incident, signal: Signal, rulebook: Rulebook
) -> tuple[int, dict[int, float | None]]:
    series, rule = WINDOW_SIGNALS[signal.name].source, rulebook.window_rules.get(incident.rule)
    before = max(_BEFORE_RUNS if series == "runs" else _BEFORE, rule.window.seconds if rule else 0)
    filters = Filters(
        since=rfc3339(incident.opened_at - before),
        until=rfc3339(incident.resolved_at + _AFTER) if incident.resolved_at else None,
    )
    scope = Scope(
        incident.service, incident.environment, rule.match.slice if rule else "", ("live",)
    )
    period = Period.of(tx, incident.project_id, filters).narrowed(scope)
    name = {"tool": incident.subject, "score": str(signal.argument)}.get(series)
    cells = period.per_step(series, name)
    values = [MEASURES[signal.name](cell, signal.argument)[0] for cell in cells]
    if WINDOW_SIGNALS[signal.name].is_total and rule:
        # A total is compared over the rule's whole window, so each point has to cover one too.
        span = max(1, round(rule.window.seconds / period.step))
        values = [
            sum(filter(None, values[max(0, n - span) : n])) for n in range(1, len(values) + 1)
        ]
    return period.step, dict(zip(period.times, values, strict=True))


def _over_steps(
    tx: Transaction,
    row: RunRow,
    last_step: int,
    signal: Signal,
    comparison: str | None,
    rulebook: Rulebook,
) -> dict[int, float | None]:
    """The worst value that the signal had at each step, from folding the run's events again."""
    run, read = Run(), run_reader(signal)
    worst = min if comparison in ("<", "<=") else max
    values: dict[int, float | None] = {}

    def note(at: float) -> None:
        known = [value for value in (values.get(run.steps), read(run, at)) if value is not None]
        values[run.steps] = worst(known, default=None)

    for _, event in stored_events(tx, row.key):
        if run.events:
            note(seconds(event))  # A signal that grows with the clock peaks just before an event.
        fold.apply(run, event, rulebook.tool_policy)
        note(seconds(event))
        if run.steps >= last_step:
            break
    else:
        note(row.ended_at or tx.now)
    if len(values) > 1 and not values.get(0):
        values.pop(0, None)  # Nothing had happened before the first step.
    return dict(list(values.items())[-_MOST_STEPS:])
