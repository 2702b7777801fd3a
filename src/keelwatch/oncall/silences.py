"""Silences as people make, list and end them."""

from glob import escape
from typing import Any, Literal, Self

from pydantic import AwareDatetime, BaseModel, Field, model_validator
from sqlmodel import col, select

from keelwatch.access import audit
from keelwatch.access.callers import Caller
from keelwatch.api.errors import NotFoundError, RequestError
from keelwatch.api.queries import Page, Paging
from keelwatch.api.times import Moment
from keelwatch.incidents.desk import find_incident
from keelwatch.incidents.forms import Form, Line, Prose
from keelwatch.incidents.paging.muting import MATCHED_FIELDS, ask_for_review, covers
from keelwatch.rules.sections import MAX_DURATION, Duration
from keelwatch.store.database import Database, Transaction
from keelwatch.store.tables.incidents import INCIDENT_IS_UNRESOLVED, Incident, Silence

SilenceStatus = Literal["scheduled", "active", "ended"]


class NewSilence(Form):
    """It covers the incidents that match all that is given. Names may use * as a wildcard."""

    reason: Prose
    duration: Duration | None = Field(default=None, description="Such as `2h`. Or give `ends_at`.")
    starts_at: AwareDatetime | None = Field(default=None, description="Default: now.")
    ends_at: AwareDatetime | None = None
    rule: Line | None = None
    service: Line | None = None
    environment: Line | None = None
    subject: Line | None = Field(default=None, description="The tool, for a rule about one.")
    incident_id: int | None = Field(default=None, description="Match what this incident is about.")

    @model_validator(mode="after")
    def _is_bounded(self) -> Self:
        if (self.duration is None) == (self.ends_at is None):
            raise ValueError("a silence needs an end: give either duration or ends_at")
        if self.incident_id is None and not any(getattr(self, name) for name in MATCHED_FIELDS):
            raise ValueError(
                "say what to silence: a rule, service, environment, subject or incident. "
                "For everything, give the service *"
            )
        return self


class SilenceQuery(Paging):
    status: Literal[SilenceStatus, "current"] | None = Field(
        default=None, description="`current` is active or scheduled."
    )
    service: str | None = Field(default=None, description="As the silence spells it.")
    environment: str | None = None


class SilenceView(BaseModel):
    id: int
    status: SilenceStatus
    rule: str | None
    service: str | None
    environment: str | None
    subject: str | None
    author: str
    reason: str
    starts_at: Moment
    ends_at: Moment
    ended_by: str | None = Field(description="Who ended it early.")

    @classmethod
    def of(cls, silence: Silence, now: float) -> Self:
        status = "active" if silence.starts_at <= now else "scheduled"
        derived = {"status": "ended" if silence.ends_at <= now else status}
        return cls.model_validate(silence.model_dump() | derived)


class Silences:
    def __init__(self, database: Database) -> None:
        self._database = database

    def search(self, project_id: int, wanted: SilenceQuery) -> Page[SilenceView]:
        """Newest first."""
        query = select(Silence).where(Silence.project_id == project_id)
        query = query.filter_by(
            **wanted.model_dump(include={"service", "environment"}, exclude_none=True)
        )
        if position := wanted.position():
            query = query.where(Silence.id < position[1])
        with self._database.read() as tx:
            has_started, has_ended = (
                col(Silence.starts_at) <= tx.now,
                col(Silence.ends_at) <= tx.now,
            )
            if wanted.status:
                query = query.where(has_ended if wanted.status == "ended" else ~has_ended)
            if wanted.status in ("active", "scheduled"):
                query = query.where(has_started if wanted.status == "active" else ~has_started)
            rows = tx.exec(query.order_by(col(Silence.id).desc()).limit(wanted.limit + 1)).all()
        page, cursor = wanted.cut(rows, lambda silence: (0, silence.id))
        return Page(items=[SilenceView.of(silence, tx.now) for silence in page], next=cursor)

    def create(self, caller: Caller, wanted: NewSilence) -> SilenceView:
        caller.require("operate")
        with self._database.write() as tx:
            starts_at = max(tx.now, wanted.starts_at.timestamp() if wanted.starts_at else 0.0)
            ends_at = (
                wanted.ends_at.timestamp() if wanted.ends_at else starts_at + (wanted.duration or 0)
            )
            if not starts_at < ends_at <= tx.now + MAX_DURATION:
                raise RequestError(
                    "a silence must end in the future, after its start and within a year"
                )
            silence = Silence(
                project_id=caller.project_id,
                author=caller.name,
                reason=wanted.reason,
                starts_at=starts_at,
                ends_at=ends_at,
                **_patterns(tx, caller.project_id, wanted),
            )
            tx.add(silence)
            tx.flush()
            _review_covered(tx, silence)
            audit.record(
                tx,
                caller.project_id,
                caller.name,
                "silence.create",
                silence.id,
                reason=wanted.reason,
            )
        return SilenceView.of(silence, tx.now)

    def end(self, caller: Caller, silence_id: int) -> SilenceView:
        """What it held back is paged, if it is still open."""
        caller.require("operate")
        with self._database.write() as tx:
            silence = tx.get(Silence, silence_id)
            if silence is None or silence.project_id != caller.project_id:
                raise NotFoundError(f"there is no silence {silence_id}")
            if silence.ends_at > tx.now:
                silence.starts_at = min(silence.starts_at, tx.now)
                silence.ends_at, silence.ended_by = tx.now, caller.name
                ask_for_review(tx, caller.project_id, col(Incident.silenced_by) == silence_id)
                audit.record(tx, caller.project_id, caller.name, "silence.end", silence_id)
        return SilenceView.of(silence, tx.now)


def _patterns(tx: Transaction, project_id: int, wanted: NewSilence) -> dict[str, Any]:
    patterns = {name: getattr(wanted, name) for name in MATCHED_FIELDS}
    if wanted.incident_id is None:
        return patterns
    incident = find_incident(tx, project_id, wanted.incident_id)
    # An agent may call its service *, and that must not silence the others.
    return {
        name: given or escape(getattr(incident, name)) or None for name, given in patterns.items()
    }


def _review_covered(tx: Transaction, silence: Silence) -> None:
    unresolved = select(Incident).where(
        INCIDENT_IS_UNRESOLVED, Incident.project_id == silence.project_id
    )
    for incident in tx.exec(unresolved).all():
        if covers(silence, incident):
            incident.review_at = min(incident.review_at or silence.starts_at, silence.starts_at)
