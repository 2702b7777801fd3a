"""Which runs a query asks for."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator
from sqlalchemy import func, or_, tuple_, union
from sqlmodel import col, select

from keelwatch.api.errors import NotFoundError
from keelwatch.api.queries import Filters, Paging, cursor_at
from keelwatch.history.events import stored_events
from keelwatch.metrics import buckets
from keelwatch.metrics.contribution import decode_contribution
from keelwatch.metrics.reader import Scope
from keelwatch.runs.events import Event, ModelCall, ToolCall
from keelwatch.runs.fold import MAX_TOOLS
from keelwatch.runs.state import Origin, Outcome, Status
from keelwatch.store.database import Transaction
from keelwatch.store.run_rows import decode_state
from keelwatch.store.tables.incidents import IncidentRun
from keelwatch.store.tables.runs import FiringRow, RunRow

# Filters on labels, trouble and calls are checked run by run. A page ends with a cursor once it
# has done this much work: a run counts 1, and reading its events more, by their number.
_MOST_WORK = 15_000
_WORK_OF_A_READ, _EVENTS_PER_WORK = 15, 3
_SIFTED_AT_ONCE = 1000
_MOST_PASSED = 30_000
_MOST_ID_MATCHES = 5000
_ORDER = (col(RunRow.started_at), col(RunRow.key))
_NAMING_FILTERS = ("q", "session_id", "parent_run_id", "incident", "rule")
_EQUAL_TO = (
    *("service", "environment", "agent", "release"),
    *("session_id", "parent_run_id", "outcome", "origin"),
)


class RunQuery(Filters, Paging):
    status: Literal[Status, "ended"] | None = None
    outcome: Outcome | None = None
    agent: str | None = None
    release: str | None = None
    session_id: str | None = None
    parent_run_id: str | None = None
    origin: Origin | None = None
    incident: int | None = Field(default=None, ge=0, lt=2**63, description="Runs that it affects.")
    rule: str | None = Field(default=None, description="Runs for which this rule fired.")
    q: str | None = Field(default=None, description="The start of a run id, or a session id.")
    counted: bool = Field(
        default=False, description="Exactly the runs that the summary counts for these filters."
    )
    having: Annotated[str, Field(pattern="^(troubled|recovered|priced|(of|true):.+)$")] | None = (
        Field(
            default=None,
            description="`troubled`, `recovered`, `priced`, or for a rate of your own `of:NAME` "
            "(judged by it) and `true:NAME` (meets it).",
        )
    )
    label: str | None = Field(default=None, description="`NAME=VALUE`, or `NAME` for any value.")
    tool: str | None = Field(default=None, description="Runs with a call of this tool.")
    model: str | None = Field(default=None, description="Runs with a call of this model.")
    call_failed: bool = Field(default=False, description="Only calls that failed count.")
    call_ms: float | None = Field(
        default=None, ge=0, allow_inf_nan=False, description="Only calls this slow count."
    )
    quick: bool = Field(
        default=False, description="With `agent` or `origin`: give a cursor after 30,000 runs."
    )

    @model_validator(mode="after")
    def _one_kind_of_call(self) -> Self:
        if self.tool and self.model:
            raise ValueError("give a tool or a model, not both")
        return self

    @property
    def names_its_runs(self) -> bool:
        return any(getattr(self, name) for name in _NAMING_FILTERS)

    @property
    def is_about_calls(self) -> bool:
        return bool(self.tool or self.model or self.call_failed or self.call_ms is not None)


def find_run(tx: Transaction, project_id: int, run_id: str) -> RunRow:
    row = tx.exec(
        select(RunRow).where(RunRow.project_id == project_id, RunRow.run_id == run_id)
    ).first()
    if row is None:
        raise NotFoundError(f"there is no run {run_id[:256]!r}")
    return row


def find_runs(
    tx: Transaction, project_id: int, wanted: RunQuery
) -> tuple[Sequence[RunRow], str | None]:
    """A page of runs, the latest start first, and the cursor of the next page."""
    query = select_runs(project_id, wanted, tx.now)
    if wanted.having or wanted.label or wanted.is_about_calls:
        keys, cursor = _sift(tx, query, wanted)
        rows = tx.exec(select(RunRow).where(col(RunRow.key).in_(keys)))
        return sorted(rows, key=_sort_key, reverse=True), cursor
    if horizon := _horizon(tx, project_id, wanted):
        query = query.where(tuple_(*_ORDER) >= horizon)
    query = _after(query, wanted.position(), wanted).limit(wanted.limit + 1)
    page, cursor = wanted.cut(tx.exec(query).all(), _sort_key)
    return page, cursor or (horizon and cursor_at(horizon))


def _sort_key(row: RunRow) -> tuple[float, int]:
    return row.started_at, row.key


def _horizon(tx: Transaction, project_id: int, wanted: RunQuery) -> tuple[float, int] | None:
    """Where a quick search stops, if its filters have no index to skip runs by."""
    if not wanted.quick or wanted.names_its_runs or not (wanted.agent or wanted.origin):
        return None
    in_period = RunQuery(since=wanted.since, until=wanted.until)
    keys = select_runs(project_id, in_period, tx.now).with_only_columns(*_ORDER)
    passed = _after(keys, wanted.position(), wanted).offset(_MOST_PASSED).limit(1)
    found = tx.connection().execute(passed).first()
    return (found[0], found[1]) if found else None


def _after(query: Any, position: tuple[float, int] | None, wanted: RunQuery) -> Any:
    started_at, key = _ORDER
    # A few named runs are best fetched and then sorted. Adding 0 keeps the planner from walking
    # the index of all runs in order to look for them.
    order = (started_at + 0, key) if wanted.names_its_runs else _ORDER
    if position:
        query = query.where(tuple_(*order) < position)
    return query.order_by(*(column.desc() for column in order))


def select_runs(project_id: int, wanted: RunQuery, now: float) -> Any:
    """By those of the filters that SQL can check."""
    key = col(RunRow.key)
    query = select(RunRow).where(RunRow.project_id == project_id)
    for name in _EQUAL_TO:
        if value := getattr(wanted, name):
            query = query.where(getattr(RunRow, name) == value)
    if wanted.status == "ended":
        query = query.where(col(RunRow.outcome).is_not(None))
    elif wanted.status:
        query = query.where(RunRow.status == wanted.status)
    if wanted.incident is not None:
        affected = select(IncidentRun.run_key).where(IncidentRun.incident_id == wanted.incident)
        query = query.where(key.in_(affected))
    if wanted.rule:
        fired = select(FiringRow.run_key).where(
            FiringRow.project_id == project_id, FiringRow.rule == wanted.rule
        )
        query = query.where(key.in_(fired))
    if text := (wanted.q or "").strip():
        query = query.where(key.in_(_named(project_id, text)))

    since, until = wanted.period(now)
    if wanted.counted:
        since, until = buckets.align(since, until, now)
        query = query.where(
            or_(col(RunRow.parent_run_id).is_(None), col(RunRow.parent_run_id) == ""),
            col(RunRow.origin).in_(Scope.origins),
        )
    counted_at = func.coalesce(RunRow.ended_at, RunRow.started_at)
    if since is not None:
        query = query.where(counted_at >= since)
    if until is not None:
        query = query.where(col(RunRow.started_at) < until, counted_at < until)
    return query


def _named(project_id: int, text: str) -> Any:
    keys, run_id = select(RunRow.key).where(RunRow.project_id == project_id), col(RunRow.run_id)
    by_id = keys.where(run_id >= text, run_id < f"{text}\U0010ffff").limit(_MOST_ID_MATCHES)
    return union(by_id.subquery().select(), keys.where(RunRow.session_id == text))


def _sift(tx: Transaction, query: Any, wanted: RunQuery) -> tuple[list[int], str | None]:
    """The keys of a page of runs, and its cursor. Plain rows cost half as much as ORM objects."""
    query = query.with_only_columns(*_ORDER, RunRow.counted, RunRow.state).limit(_SIFTED_AT_ONCE)
    found: list[int] = []
    work, position, end_of_page = 0, wanted.position(), None
    while rows := tx.connection().execute(_after(query, position, wanted)).all():
        for started_at, key, counted, state in rows:
            if work >= _MOST_WORK:
                return found, position and cursor_at(position)
            work, position = work + 1, (started_at, key)
            if not _may_match(counted, state, wanted):
                continue
            if wanted.is_about_calls:
                events = stored_events(tx, key)
                work += _WORK_OF_A_READ + len(events) // _EVENTS_PER_WORK
                if not any(_is_the_call(event, wanted) for _, event in events):
                    continue
            if len(found) == wanted.limit:
                return found, end_of_page
            found.append(key)
            end_of_page = cursor_at(position)
    return found, None


def _may_match(counted: bytes, state: bytes, wanted: RunQuery) -> bool:
    """All that can be told without reading the run's events."""
    if wanted.having and not decode_contribution(counted).cell[wanted.having]:
        return False
    run = decode_state(state)
    if wanted.label:
        name, has_value, value = wanted.label.partition("=")
        if name not in run.labels or (has_value and run.labels[name] != value):
            return False
    if wanted.model:
        return bool(run.model_errors if wanted.call_failed else run.model_calls)
    if wanted.call_failed and not run.tool_errors:
        return False
    return not wanted.tool or wanted.tool in run.calls or len(run.calls) >= MAX_TOOLS


def _is_the_call(call: Event, wanted: RunQuery) -> bool:
    if isinstance(call, ToolCall):
        is_named = not wanted.model and call.tool == (wanted.tool or call.tool)
    elif isinstance(call, ModelCall):
        is_named = bool(wanted.model) and call.model == wanted.model
    else:
        return False
    is_slow = wanted.call_ms is None or (call.duration_ms or 0) >= wanted.call_ms
    return is_named and is_slow and (bool(call.error) or not wanted.call_failed)
