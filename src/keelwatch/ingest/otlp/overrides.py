"""`keelwatch.*` attributes, which set any field of the events that a span or record makes."""

from datetime import datetime
from typing import Any

import msgspec

from keelwatch.ingest.batch import InvalidEventError
from keelwatch.ingest.native import explain
from keelwatch.ingest.otlp.spans import Attributes, mapping, parsed, under
from keelwatch.runs.events import CONTENT_FIELDS, Event, RunFinished


def is_skipped(own: Attributes) -> bool:
    """Such a span has been reported natively already."""
    return own.get("skip") in (True, "true")


def has_own_event(own: Attributes) -> bool:
    """Whether the attributes make an event even on a span that is not an agent's."""
    return not own.keys().isdisjoint(("type", "status", "user_verified"))


def apply(own: Attributes, events: list[Event], run_id: str, key: str, at: float) -> list[Event]:
    """`own` is the attributes without their prefix. The rest is for an event that they make."""
    fields = _fields(own)
    basics = {"run_id": run_id, "id": f"{key}:own", "time": at}
    made = []
    if "type" in fields:
        made = [_convert(basics | fields)]
        events = [event for event in events if type(event) is not type(made[0])]
    elif not any(isinstance(event, RunFinished) for event in events):
        if "status" in fields:
            made = [_convert(basics | fields | {"type": "run_finished"})]
        elif "user_verified" in fields:
            made = [_convert(basics | fields | {"type": "feedback"})]
    # One id or time cannot serve several events.
    shared = {k: v for k, v in fields.items() if k not in ("type", "id", "time")}
    return [*(_changed(event, shared) for event in events), *made]


def _fields(own: Attributes) -> Attributes:
    fields = {key: parsed(value) if key in CONTENT_FIELDS else value for key, value in own.items()}
    labels = mapping(own.get("labels")) | under("labels.", own) | under("label.", own)
    for key in ("run_id", "release", "session_id", "parent_run_id"):
        if type(fields.get(key)) in (int, float):
            fields[key] = str(fields[key])
    return fields | {"labels": labels or None}


def _changed(event: Event, fields: Attributes) -> Event:
    before = msgspec.structs.asdict(event)
    after = before | {k: v for k, v in fields.items() if v is not None}
    after["labels"] = (event.labels or {}) | (fields["labels"] or {}) or None
    if isinstance(event, RunFinished) and "status" in fields:
        after |= {"reason": fields.get("reason"), "max_turns": None}
        after["scope"] = fields.get("scope", "run")
    return _convert(after | {"type": event.__struct_config__.tag})


def _convert(fields: dict[str, Any]) -> Event:
    try:
        event: Event = msgspec.convert(fields, Event, strict=False)
    except msgspec.ValidationError as error:
        raise InvalidEventError(None, f"keelwatch.{explain(str(error))}") from None
    if isinstance(event.time, datetime):  # It is compared with the times of other spans.
        event.time = event.time.timestamp()
    return event
