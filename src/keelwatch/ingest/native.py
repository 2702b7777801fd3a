"""Keelwatch's own format: one JSON object, an array of them, or JSON Lines."""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import get_args

import msgspec

from keelwatch.api.errors import UndecodableError
from keelwatch.ingest.batch import InvalidEventError
from keelwatch.rules.spelling import suggest
from keelwatch.runs.content import NestedTooDeeplyError
from keelwatch.runs.events import Event

EVENT_TYPES = [kind.__struct_config__.tag for kind in get_args(Event)]

_one: msgspec.json.Decoder[Event] = msgspec.json.Decoder(Event)
# For events that the strict one refuses: it also takes 1200.0 and "1200" for a count.
_lenient: msgspec.json.Decoder[Event] = msgspec.json.Decoder(Event, strict=False)
_many = msgspec.json.Decoder(list[Event])
_UNREADABLE = (ValueError, RecursionError)

_CHOICES = {
    "status": "Use completed, failed, killed or cancelled (in a result: applied, declined)",
    "by": "Use constraint, verifier or unknown_tool",
    "severity": "Use info, warning, major or critical",
}
_LINE = re.compile(rb"\S[^\r\n]*")
_STRING = rb'"(?:[^"\\]++|\\.)*+"'
_SKIP_TO_BRACKET = re.compile(rb'(?:[^"\[\]{}]++|' + _STRING + rb")*+([\[{]+|[\]}])", re.DOTALL)
_SKIP_TO_DELIMITER = re.compile(rb'(?:[^"\[\]{},]++|' + _STRING + rb")*+([\[\]{},])", re.DOTALL)
_PLACE = re.compile(r" - at `(?:key` in `)?\$\.?(.*)`$")
_MISSING = re.compile(r"Object missing required field `(.*)`")
# An event this deep is rejected anyway. Much deeper, and finding its end is not worth the time.
_HOPELESS_DEPTH = 200_000


def decode(body: bytes) -> Iterable[Event | InvalidEventError]:
    """Each event in the body, or what is wrong with it."""
    body = body.removeprefix(BOM_UTF8).strip()
    if not body:
        raise UndecodableError("the body is empty. Send an event, an array of events or JSON Lines")
    is_array = body.startswith(b"[")
    with suppress(*_UNREADABLE):
        return _many.decode(body) if is_array else _one.decode_lines(body)
    return map(decode_one, _array_items(body) if is_array else _lines(body))


def decode_one(item: bytes) -> Event | InvalidEventError:
    try:
        return _decode_leniently(item)
    except msgspec.ValidationError as error:
        return explain(str(error))
    except RecursionError:
        return InvalidEventError(None, str(NestedTooDeeplyError()))
    except UnicodeError:
        return InvalidEventError(None, "not UTF-8")
    except ValueError as error:
        return InvalidEventError(None, f"not valid JSON: {error}")


def _decode_leniently(item: bytes) -> Event:
    try:
        return _one.decode(item)
    except msgspec.ValidationError as strict_error:
        try:
            return _lenient.decode(item)
        except msgspec.ValidationError:
            raise strict_error from None
    except msgspec.DecodeError:
        return _one.decode(as_strict_json(item))


def as_strict_json(item: bytes) -> bytes:
    """Python writes NaN and lone surrogates into JSON. They become the text "NaN" and "?"."""
    value = json.loads(item.decode(), parse_constant=str, strict=False)
    return json.dumps(value, ensure_ascii=False).encode(errors="replace")


def explain(message: str) -> InvalidEventError:
    if missing := _MISSING.fullmatch(message):
        return InvalidEventError(missing[1], "is required")
    place = _PLACE.search(message)
    field = re.split(r"[.\[]", place[1])[0] if place else None
    reason = _PLACE.sub("", message)[:200]
    if field == "type":
        given = reason.removeprefix("Invalid value ").strip("'")
        reason += f". {suggest(given.lower(), EVENT_TYPES)}"
    elif field in _CHOICES and "enum" in reason:
        reason += f". {_CHOICES[field]}"
    elif field == "time":
        reason += ". Write it like 2027-01-31T09:00:00Z, or as Unix seconds"
    elif field is None and reason.startswith("Expected `object`"):
        reason = "an event must be a JSON object"
    return InvalidEventError(field, reason)


def _lines(body: bytes) -> Iterator[bytes]:
    """Each line that is not blank, unless the lines together are one indented object."""
    with suppress(*_UNREADABLE):
        if b"\n" in body and _end_of_value(body, 0) == len(body) and json.loads(body, strict=False):
            return iter([body])
    return (line[0] for line in _LINE.finditer(body))


def _array_items(body: bytes) -> Iterator[bytes]:
    """Splits without parsing, so an item that no parser takes costs its neighbours nothing."""
    start = position = 1
    while found := _SKIP_TO_DELIMITER.match(body, position):
        position = found.end()
        if found[1] in b"[{":
            position = _end_of_value(body, position - 1) or len(body)
            continue
        if (item := body[start : position - 1].strip()) or found[1] == b",":
            yield item
        if found[1] != b",":
            if position < len(body) or found[1] != b"]":
                raise UndecodableError(
                    f"the body is not one JSON array: it ends at byte {position}"
                )
            return
        start = position
    raise UndecodableError("the body is not valid JSON: its array is never closed")


def _end_of_value(body: bytes, position: int) -> int | None:
    """Where the object or array that starts at `position` ends."""
    depth = 0
    while depth < _HOPELESS_DEPTH and (found := _SKIP_TO_BRACKET.match(body, position)):
        depth += -1 if found[1] in b"]}" else len(found[1])
        position = found.end()
        if depth <= 0:
            return position
    if depth >= _HOPELESS_DEPTH:
        raise UndecodableError(f"the body is {NestedTooDeeplyError()}")
    return None
