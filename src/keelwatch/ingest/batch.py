"""Gets events ready for the writer, so that it has only the work that must be done in order."""

import threading
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from operator import attrgetter
from typing import NamedTuple, get_args

import msgspec

from keelwatch.api.errors import RequestError
from keelwatch.runs.content import NestedTooDeeplyError, extract_content
from keelwatch.runs.events import Event, seconds
from keelwatch.store import event_rows
from keelwatch.store.database import Clock
from keelwatch.store.run_rows import Origin

EARLIEST = 946684800.0  # The year 2000.
FURTHEST_AHEAD = 86400.0
MAX_REJECTIONS = 100_000
_TICK = 1e-6

# These end up in text columns, where PostgreSQL refuses NUL.
_NAMES = ("run_id", "agent", "service", "release", "environment", "session_id", "parent_run_id")
_NAME_FIELDS = {
    kind: (*_NAMES, *{"tool", "model", "name", "directive_id"} & set(kind.__struct_fields__))
    for kind in get_args(Event)
}
_NAMES_OF = {kind: attrgetter(*fields) for kind, fields in _NAME_FIELDS.items()}


class InvalidEventError(ValueError):
    def __init__(self, field: str | None, reason: str) -> None:
        super().__init__(f"{field}: {reason}" if field else reason)
        self.field = field


class Rejection(msgspec.Struct):
    """An event that was not taken. `index` counts from 0, and blank lines do not count."""

    index: int
    field: str | None
    reason: str


class Admitted(NamedTuple):
    event: Event
    id_hash: int | None
    body: bytes
    content: bytes | None


@dataclass(frozen=True)
class Inlet:
    """How a batch came in."""

    project_id: int
    origin: Origin = "live"
    # Whether the sender reads the reply, and so can be given directives.
    takes_directives: bool = True


@dataclass(frozen=True)
class Batch:
    inlet: Inlet
    events: list[Admitted]  # In time order.
    rejected: list[Rejection]


class ArrivalClock:
    """Stamps events that carry no time. No two stamps are equal, so their order is kept."""

    def __init__(self, clock: Clock) -> None:
        self.now = clock
        self._last = 0.0
        self._lock = threading.Lock()

    def stamp(self, now: float) -> float:
        with self._lock:
            # If the system clock was set back, follow it.
            self._last = now if abs(now - self._last) > 60 else max(now, self._last + _TICK)
            return self._last


def prepare(items: Iterable[Event | InvalidEventError], inlet: Inlet, clock: ArrivalClock) -> Batch:
    now = clock.now()
    events, contents, rejected = [], [], []
    for index, item in enumerate(items):
        try:
            if isinstance(item, InvalidEventError):
                raise item
            item.time = clock.stamp(now) if item.time is None else _checked_time(item.time, now)
            _check_names(item)
            contents.append(extract_content(item))
            events.append(item)
        except NestedTooDeeplyError as error:
            rejected.append(Rejection(index, error.field, f"{error.field}: {error}"))
        except InvalidEventError as error:
            rejected.append(Rejection(index, error.field, str(error)))
        if len(rejected) > MAX_REJECTIONS:
            first = rejected[0].reason
            raise RequestError(
                f"over {MAX_REJECTIONS:,} events are invalid, so none was taken. First: {first}"
            )

    admitted = [
        Admitted(event, event_rows.id_hash(event), event_rows.pack_body(event), content)
        for event, content in zip(events, event_rows.compress(contents), strict=True)
    ]
    admitted.sort(key=lambda entry: seconds(entry.event))
    return Batch(inlet, admitted, rejected)


def _checked_time(time: float | datetime, now: float) -> float:
    at = time.timestamp() if isinstance(time, datetime) else time
    if EARLIEST <= at <= now + FURTHEST_AHEAD:
        return at
    if EARLIEST <= at / 1000 <= now + FURTHEST_AHEAD:
        raise InvalidEventError("time", f"{at:.0f} looks like milliseconds. Send Unix seconds")
    problem = (
        "before the year 2000" if at < EARLIEST else "more than a day ahead of the server's clock"
    )
    raise InvalidEventError("time", f"{time} is {problem}")


def _check_names(event: Event) -> None:
    names = _NAMES_OF[type(event)](event)
    if "\0" in "".join(filter(None, names)):
        field = next(
            f
            for f, name in zip(_NAME_FIELDS[type(event)], names, strict=True)
            if name and "\0" in name
        )
        raise InvalidEventError(field, "cannot contain a NUL character")
