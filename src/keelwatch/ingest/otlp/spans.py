"""A span or a log record, whichever encoding it came in, and safe ways to read its attributes."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import msgspec

from keelwatch.ingest.batch import InvalidEventError
from keelwatch.runs.events import MAX_NAME_LENGTH

Attributes: TypeAlias = dict[str, Any]

TRACE_ID_BYTES, SPAN_ID_BYTES = 16, 8
STATUS_ERROR = 2
KIND_SERVER = 2

_NO_ID = {bytes(size) for size in (0, SPAN_ID_BYTES, TRACE_ID_BYTES)}
_decode_json = msgspec.json.Decoder().decode


class Resource(msgspec.Struct, gc=False):
    service: str | None
    release: str | None
    environment: str | None
    own: Attributes  # Its keelwatch.* attributes.

    @classmethod
    def of(cls, attributes: Attributes) -> "Resource":
        service = name(attributes.get("service.name"))
        return cls(
            # SDKs make this name up when they are given none.
            None if service and service.startswith("unknown_service") else service,
            name(attributes.get("service.version")),
            name(first(attributes, "deployment.environment.name", "deployment.environment")),
            under("keelwatch.", attributes),
        )


class SpanEvent(NamedTuple):
    name: str
    time_ns: int
    attributes: Attributes


class Span(msgspec.Struct, gc=False):
    resource: Resource
    scope: str
    trace_id: str
    span_id: str
    parent_id: str | None
    name: str
    kind: int
    start_ns: int
    end_ns: int
    attributes: Attributes
    events: Sequence[SpanEvent]
    # The status message of a span that failed, which may be empty.
    failure: str | None
    trace_state: str

    def event(self, wanted: str) -> Attributes:
        """The attributes of the last event of that name."""
        for event in reversed(self.events):
            if event.name == wanted:
                return event.attributes
        return {}


# Those of a trace's spans that came in one request, and an error for each bad one.
Trace: TypeAlias = list[Span | InvalidEventError]


class LogRecord(msgspec.Struct, gc=False):
    resource: Resource
    trace_id: str | None
    span_id: str | None
    name: str
    time_ns: int
    attributes: Attributes
    body: Any


def hex_id(raw: bytes, size: int, field: str) -> str:
    if len(raw) != size:
        raise InvalidEventError(field, f"must be {size} bytes, not {len(raw)}")
    if raw in _NO_ID:
        raise InvalidEventError(field, "cannot be all zeros")
    return raw.hex()


def optional_id(raw: bytes, size: int, field: str) -> str | None:
    return None if raw in _NO_ID else hex_id(raw, size, field)


def first(attributes: Attributes, *keys: str) -> Any:
    for key in keys:
        if (value := attributes.get(key)) is not None:
            return value
    return None


def under(prefix: str, attributes: Attributes) -> Attributes:
    return {key[len(prefix) :]: v for key, v in attributes.items() if key.startswith(prefix)}


def name(value: Any) -> str | None:
    """The value as text that an event's name fields accept."""
    if value is None:
        return None
    if type(value) is str and len(value) <= MAX_NAME_LENGTH and "\0" not in value:
        return value or None
    return str(value)[:MAX_NAME_LENGTH].replace("\0", "\ufffd") or None


def parsed(value: Any) -> Any:
    """Attributes hold structures as JSON text. Any other text stays as it is."""
    if type(value) is str and value[:1] in '{["':
        try:
            return _decode_json(value)
        except (ValueError, RecursionError):
            pass
    return value


def mapping(value: Any) -> Attributes:
    value = parsed(value)
    return value if isinstance(value, dict) else {}


def numbered(prefix: str, attributes: Attributes) -> list[Attributes] | None:
    """The list that was flattened into keys such as `PREFIX0.role`."""
    items: dict[str, Attributes] = defaultdict(dict)
    start = len(prefix)
    for key, value in attributes.items():
        if key.startswith(prefix):
            index, _, field = key[start:].partition(".")
            items[index][field.removeprefix("message.")] = value
    return [items[index] for index in sorted(filter(str.isdecimal, items), key=int)] or None
