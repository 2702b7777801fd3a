"""Gets events ready for the writer, so that it has only the work that must be done in order.

Large bodies are prepared in a worker process, so this module imports no database code.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from itertools import chain
from operator import attrgetter
from typing import TypeAlias

import msgspec

from keelwatch.api.errors import RequestError
from keelwatch.ingest.admitted import Admitted
from keelwatch.ingest.names import Name, Names
from keelwatch.ingest.privacy import Privacy, protect
from keelwatch.runs.content import NestedTooDeeplyError, extract_content
from keelwatch.runs.events import Event, Message, ModelCall, RunFinished, Step, Usage, Waiting
from keelwatch.runs.prices import Prices
from keelwatch.runs.state import Origin
from keelwatch.runs.tool_policy import arguments_text
from keelwatch.store import event_format

EARLIEST = 946684800.0  # The year 2000.
FURTHEST_AHEAD = 86400.0
MAX_REJECTIONS = 100_000
# Events with no time of their own are stamped this far apart, which keeps their order.
ARRIVAL_STEP = 1e-6

_TIME = attrgetter("time")


class InvalidEventError(ValueError):
    def __init__(self, field: str | None, reason: str) -> None:
        super().__init__(f"{field}: {reason}" if field else reason)
        self.field = field


# Turns a body into events. It must be picklable.
Decoder: TypeAlias = Callable[[bytes], Iterable[Event | InvalidEventError]]


class Rejection(msgspec.Struct):
    """An event that was not taken. `index` counts from 0, and blank lines do not count."""

    index: int
    field: str | None
    reason: str


class Inlet(msgspec.Struct, frozen=True):
    """How a batch came in."""

    project_id: int
    origin: Origin = "live"
    # Whether the sender reads the reply, and so can be given directives.
    takes_directives: bool = True


_unpack_events = msgspec.msgpack.Decoder(list[Admitted]).decode


class Batch(msgspec.Struct):
    inlet: Inlet
    events: list[Admitted]  # Each run's are together, in time order.
    rejected: list[Rejection]
    size: int  # How many events were admitted, whether or not they are packed.
    names: set[Name] = set()
    to_seal: Privacy | None = None  # None once that is done.
    packed: bytes = b""

    def pack(self) -> None:
        """For the way from a worker. The thread that uses the events is the quickest to unpack."""
        self.events, self.packed = [], msgspec.msgpack.encode(self.events)

    def unpack(self) -> None:
        if self.packed:
            self.events, self.packed = _unpack_events(self.packed), b""


class Preparation(msgspec.Struct, frozen=True):
    """What preparing a batch needs to know of the server."""

    inlet: Inlet
    now: float
    # Polling exemptions can look at a step's arguments.
    keeps_arguments: bool = False
    prices: Prices = Prices()
    privacy: Privacy = Privacy()


def prepare(items: Iterable[Event | InvalidEventError], how: Preparation) -> Batch:
    batch = admit(items, how)
    seal([batch])
    return batch


def admit(items: Iterable[Event | InvalidEventError], how: Preparation) -> Batch:
    """The batch has yet to be sealed."""
    admitted, rejected, names = [], [], Names()
    for index, item in enumerate(items):
        try:
            if isinstance(item, InvalidEventError):
                raise item
            admitted.append(_admit(item, how, index, names))
        except NestedTooDeeplyError as error:
            rejected.append(Rejection(index, error.field, f"{error.field}: {error}"))
        except InvalidEventError as error:
            rejected.append(Rejection(index, error.field, str(error)))
        if len(rejected) > MAX_REJECTIONS:
            first = rejected[0].reason
            raise RequestError(
                f"over {MAX_REJECTIONS:,} events are invalid, so none was taken. First: {first}"
            )

    in_order = _run_by_run(admitted)
    return Batch(how.inlet, in_order, rejected, len(in_order), names.limited, how.privacy)


def _run_by_run(admitted: list[Admitted]) -> list[Admitted]:
    """Runs stay in the order in which they came, which tends to be their order in the store."""
    by_run: dict[str, list[Admitted]] = defaultdict(list)
    for entry in admitted:
        by_run[entry.run_id].append(entry)
    for own in by_run.values():
        own.sort(key=_TIME)
    return list(chain.from_iterable(by_run.values()))


def seal(batches: Sequence[Batch]) -> None:
    """Mask and compress. Both give up the GIL, so small batches are best sealed together."""
    by_privacy: dict[Privacy, list[Admitted]] = defaultdict(list)
    for batch in batches:
        if batch.to_seal:
            by_privacy[batch.to_seal] += batch.events
    for privacy, entries in by_privacy.items():
        protect(entries, privacy)
    entries = list(chain.from_iterable(by_privacy.values()))
    contents = event_format.compress([entry.content for entry in entries])
    for entry, content in zip(entries, contents, strict=True):
        entry.content = content
    for batch in batches:
        batch.to_seal = None


def is_end_of_trace(event: Event) -> bool:
    return type(event) is RunFinished and event.scope == "trace"


def _admit(event: Event, how: Preparation, index: int, names: Names) -> Admitted:
    at = how.now + index * ARRIVAL_STEP if event.time is None else checked_time(event.time, how.now)
    event.time = at
    if (type(event) is ModelCall or type(event) is Usage) and event.cost_usd is None:
        event.cost_usd = how.prices.cost_of(event, at)
    content = extract_content(event)
    if field := names.add(event):
        raise InvalidEventError(field, "cannot contain a NUL character")
    has_arguments = how.keeps_arguments and isinstance(event, Step | Message)
    arguments = arguments_text(event) if has_arguments else None  # type: ignore[arg-type]
    for field in event.content_fields:
        setattr(event, field, None)
    body = event_format.pack_body(event)
    entry = Admitted(event.run_id, at, event_format.id_hash(event), body, content, index)
    if arguments:
        entry.arguments = arguments
    if event.labels or (event.text_field and getattr(event, event.text_field)):
        entry.has_text = True
    if type(event) is RunFinished or type(event) is Waiting:
        entry.ends = "trace" if is_end_of_trace(event) else "run"
    return entry


def checked_time(time: float | datetime, now: float) -> float:
    at = time.timestamp() if isinstance(time, datetime) else time
    if EARLIEST <= at <= now + FURTHEST_AHEAD:
        return at
    if EARLIEST <= at / 1000 <= now + FURTHEST_AHEAD:
        raise InvalidEventError("time", f"{at:.0f} looks like milliseconds. Send Unix seconds")
    problem = (
        "before the year 2000" if at < EARLIEST else "more than a day ahead of the server's clock"
    )
    raise InvalidEventError("time", f"{time} is {problem}")
