"""An admitted event, in the form in which it is stored."""

from typing import Literal

import msgspec

from keelwatch.runs.events import Event
from keelwatch.store import event_format


class Admitted(msgspec.Struct, array_like=True, gc=False):
    """A batch of these fits in a core's cache, which a batch of whole events does not."""

    run_id: str
    time: float
    id_hash: int | None
    body: bytes
    content: bytes | None
    index: int
    # Whether the body has labels or free text, where a secret could be.
    has_text: bool = False
    # `run` stands for any end or pause of the run's own.
    ends: Literal["run", "trace"] | None = None
    # For polling exemptions only. They are not in the body.
    arguments: str | None = None

    def event(self) -> Event:
        """A new copy of the event, without its content."""
        event = event_format.unpack(self.run_id, self.time, self.body)
        if self.arguments:
            event.args = self.arguments  # type: ignore[union-attr]
        return event
