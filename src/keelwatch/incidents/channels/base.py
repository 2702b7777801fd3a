"""What every channel has in common."""

import re
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, TypeAlias

import httpx

from keelwatch.incidents.channels.fields import Interval
from keelwatch.incidents.evidence.words import counted, facts
from keelwatch.incidents.hooks import Button
from keelwatch.incidents.views import Evidence, IncidentView
from keelwatch.rules.sections import Section, Severity

OPENED = "incident.opened"
ESCALATED = "incident.escalated"
REMINDER = "incident.reminder"
UPDATED = "incident.updated"
REMARKED = "incident.remarked"
ACKNOWLEDGED = "incident.acknowledged"
RESOLVED = "incident.resolved"
TEST = "channel.test"
PAGES = (OPENED, ESCALATED, REMINDER)

# What a channel keeps from one of an incident's messages to the next, such as Slack's id of it.
Memo: TypeAlias = Mapping[str, Any]


class SendError(Exception):
    """Its text is shown and logged, so it holds no secret."""


class RetryableError(SendError):
    """`after` is how long the service asked to be left alone."""

    def __init__(self, message: str, after: float | None = None) -> None:
        super().__init__(message)
        self.after = after


class PermanentError(SendError):
    """Trying again would not help."""


@dataclass(frozen=True)
class Briefing:
    """The incident as it stands when a message is sent, which may be long after it was written."""

    incident: IncidentView
    evidence: Evidence | None = None
    buttons: Mapping[str, Sequence[Button]] = field(default_factory=dict)  # By their source.

    @property
    def links(self) -> dict[str, str]:
        examples = self.evidence.examples if self.evidence else []
        links = {f"Incident {self.incident.id}": self.incident.url}
        if re.fullmatch(r"https?://[^\s|]+", self.incident.runbook or ""):
            links["Runbook"] = str(self.incident.runbook)
        return links | {f"Example run {n}": run.url for n, run in enumerate(examples, start=1)}


@dataclass(frozen=True)
class Notice:
    id: str  # The same on every attempt.
    type: str
    created_at: float
    incident: dict[str, Any]
    # It costs a few queries, so only the channels that write for people call it.
    brief: Callable[[], Briefing]
    page: int = 1
    text: str | None = None
    memo: Memo = field(default_factory=dict)

    @property
    def news(self) -> str | None:
        """What this message adds to the first, in a line."""
        incident = self.incident
        if self.type == ACKNOWLEDGED:
            return f"Acknowledged by {incident['acknowledged_by']}"
        if self.type == RESOLVED:
            if actor := incident["resolved_by"]:
                return f"Resolved by {actor}"
            return f"Resolved ({incident['resolution'].replace('_', ' ')})"
        if self.type == UPDATED:
            return f"Now {counted(incident['run_count'], 'run')}"
        return self.text


class Pace(NamedTuple):
    """A rate limit: `burst` messages at once, and then one in each `interval` seconds."""

    interval: float
    burst: int


class Channel(Section):
    pace: ClassVar[Pace | None] = None
    edits_in_place: ClassVar[bool] = False

    type: str
    severity_threshold: Severity = "major"
    """The channel hears of incidents at or above this severity."""

    @abstractmethod
    def send(self, notice: Notice, http: httpx.Client, now: float) -> Memo | None:
        """Tries once. Raises RetryableError or PermanentError."""

    def attempt(self, notice: Notice, http: httpx.Client, now: float) -> Memo | SendError | None:
        """Like `send`, but a failure of any kind is returned."""
        try:
            return self.send(notice, http, now)
        except SendError as failure:
            return failure
        except Exception as error:  # Its text could quote the channel's address.
            return RetryableError(f"could not send ({type(error).__name__})")

    def probe(self, http: httpx.Client, now: float) -> None:
        """Check the credentials where that can be done without a message. Raises like `send`."""

    def hears(self, message_type: str) -> bool:
        return message_type != REMARKED

    @property
    def digest_interval(self) -> float | None:
        return None


class WithDigests(Channel):
    digest_every: Interval | None = None
    """While an incident grows, tell of that at most this often."""

    @property
    def digest_interval(self) -> float | None:
        return self.digest_every


class WithFacts(Channel):
    include_error_text: bool = False
    """Quote the error text that affected runs share. It may hold customers' data."""

    def facts(self, briefing: Briefing) -> dict[str, str]:
        if briefing.evidence is None:
            return {"Cause": briefing.incident.cause}
        return facts(briefing.incident, briefing.evidence, error_text=self.include_error_text)


def clip(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"
