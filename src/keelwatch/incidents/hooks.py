"""What the packages above this one add to incidents. `server.py` fills these in."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from pydantic import BaseModel, Field

from keelwatch.access.callers import Caller
from keelwatch.api.times import Moment
from keelwatch.store.database import Transaction
from keelwatch.store.tables.incidents import Incident


@dataclass(frozen=True)
class Button:
    action: str  # Such as "approve".
    label: str
    value: str = ""  # Handed back on a press. At most 1,500 characters.
    confirm: str | None = None  # A question to ask first.
    is_drastic: bool = False


class ButtonSource(Protocol):
    """Buttons on an incident's Slack message, which only the channel's operators may press."""

    def offers(self, tx: Transaction, incident: Incident) -> Sequence[Button]:
        """Called in a read transaction whenever an unresolved incident's message is drawn."""

    def press(self, caller: Caller, incident_id: int, action: str, value: str) -> str:
        """Says what was done, or raises RequestError. The message pressed on may be out of date."""


class ReleaseChange(BaseModel):
    release: str
    previous: str | None = None
    at: Moment
    changes: list[str] = Field(default=[], description="Such as `model: gpt-4o → gpt-5`.")


def _none_known(tx: Transaction, incident: Incident) -> ReleaseChange | None:
    return None


@dataclass
class Hooks:
    buttons: dict[str, ButtonSource] = field(default_factory=dict)
    # The last change of the incident's service before it opened.
    release_change: Callable[[Transaction, Incident], ReleaseChange | None] = _none_known
