"""Silences as people make, list and end them."""

from glob import escape
from typing import Any, Literal, Self

from pydantic import AwareDatetime, BaseModel, Field, model_validator
from sqlmodel import col, select

from keelwatch.access import audit
from keelwatch.access.callers import Caller
from keelwatch.api.errors import NotFoundError, RequestError
from keelwatch.api.queries import Name, Page, Paging
from keelwatch.api.times import Moment
from keelwatch.incidents.forms import Form, Line, Prose
from keelwatch.incidents.paging.silencing import MATCHED_FIELDS, Scope
from keelwatch.incidents.rows import ask_for_review, find_incident
from keelwatch.rules.sections import MAX_DURATION, Duration
from keelwatch.runs.events import MAX_LABELS
from keelwatch.store import bulk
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
    labels: dict[Line, Line] = Field(
        default={}, max_length=MAX_LABELS, description="Only the runs that have all of these."
    )
    incident_id: int | None = Field(default=None, description="Match what this incident is about.")

    @model_validator(mode="after")
    def _is_bounded(self) -> Self:
        if (self.duration is None) == (self.ends_at is None):
            raise ValueError("a silence needs an end: give either duration or ends_at")
        names = (getattr(self, name) for name in MATCHED_FIELDS)
        if self.incident_id is None and not self.labels and not any(names):
            raise ValueError(
                "say what to silence: a rule, service, environment, subject, label or incident. "
                "For everything, give the service *"
            )
        return self


class SilenceQuery(Paging):
    status: Literal[SilenceStatus, "current"] | None = Field(
        default=None, description="`current` is active or scheduled."
    )
    service: Name | None = Field(default=None, description="As the silence spells it.")
    environment: Name | None = None


class SilenceView(BaseModel):
    id: int
    status: SilenceStatus
    rule: str | None
    service: str | None
    environment: str | None
    subject: str | None
    labels: dict[str, str]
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
        names = wanted.model_dump(include={"service", "environment"}, exclude_none=True)
        query = select(Silence).filter_by(project_id=project_id, **names)
        with self._database.read() as tx:
            has_started = col(Silence.starts_at) <= tx.now
            has_ended = col(Silence.ends_at) <= tx.now
            if wanted.status:
                query = query.where(has_ended if wanted.status == "ended" else ~has_ended)
            if wanted.status in ("active", "scheduled"):
                query = query.where(has_started if wanted.status == "active" else ~has_started)
            return wanted.newest_first(tx, query, Silence.id, lambda s: SilenceView.of(s, tx.now))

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
                labels=wanted.labels,
                **_patterns(tx, caller.project_id, wanted),
            )
            tx.add(silence)
            tx.flush()
            # The labels that incidents have noted so far leave out those that it asks for.
            _review_covered(tx, silence, **{"label_sets": []} if wanted.labels else {})
            _audit(tx, caller, "create", silence, reason=wanted.reason)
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
                _review_covered(tx, silence)
                _audit(tx, caller, "end", silence)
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


def _review_covered(tx: Transaction, silence: Silence, **changes: object) -> None:
    unresolved = select(*(getattr(Incident, name) for name in ("id", *MATCHED_FIELDS))).where(
        INCIDENT_IS_UNRESOLVED, Incident.project_id == silence.project_id
    )
    scope = Scope.of(silence)
    covered = [
        incident_id
        for incident_id, *names in bulk.fetch(tx, unresolved)
        if scope.fits(dict(zip(MATCHED_FIELDS, names, strict=True)))
    ]
    for some in bulk.chunks(covered):
        ask_for_review(tx, col(Incident.id).in_(some), **changes)


def _audit(tx: Transaction, caller: Caller, verb: str, silence: Silence, **detail: object) -> None:
    audit.record(tx, caller.project_id, caller.name, f"silence.{verb}", silence.id, **detail)
