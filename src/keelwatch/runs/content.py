"""Separates an event from its content: the arguments, results and messages that it carries."""

from collections.abc import Callable

import msgspec

from keelwatch.runs.events import CONTENT_FIELDS, Event, ToolCall, ToolDenied
from keelwatch.runs.progress import step_digest

MAX_CONTENT_BYTES = 256 * 1024
MAX_TEXT_LENGTH = 4000
MAX_NESTING = 100

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_ALL_SQUARE = bytes.maketrans(b"{}", b"[]")

_json = msgspec.json.Encoder().encode
# Sorted keys make equal values equal bytes.
_canonical_json = msgspec.json.Encoder(order="sorted").encode
_KEYS = {field: f'"{field}":'.encode() for field in CONTENT_FIELDS}


class NestedTooDeeplyError(ValueError):
    def __init__(self, field: str | None = None) -> None:
        super().__init__(f"nested more than {MAX_NESTING} levels deep")
        self.field = field


def extract_content(event: Event) -> bytes | None:
    """The event's content as a JSON object, cut to size. A step gets its digest before any cut."""
    step = event if type(event) is ToolCall or type(event) is ToolDenied else None
    encode = _canonical_json if step else _json
    whole: dict[str, bytes] = {}
    members = []
    for field in event.content_fields:
        if (value := getattr(event, field)) is not None:
            whole[field] = encoded = _encode(field, value, encode)
            kept = encoded if len(encoded) <= MAX_CONTENT_BYTES else _cut(encoded)
            members.append(_KEYS[field] + kept)

    if step and step.digest is None:
        error = step.error if isinstance(step, ToolCall) else step.reason or "denied"
        step.digest = step_digest(step.tool, whole.get("args"), whole.get("result"), error)

    if event.text_field and (text := getattr(event, event.text_field)):
        setattr(event, event.text_field, _cut_text(text).replace("\0", "\ufffd"))
    return b"{%b}" % b",".join(members) if members else None


def restore_content(event: Event, content: bytes) -> None:
    for field, value in msgspec.json.decode(content).items():
        setattr(event, field, value)


def _encode(field: str, value: object, encode: Callable[[object], bytes]) -> bytes:
    try:
        encoded = encode(value)
    except RecursionError:
        raise NestedTooDeeplyError(field) from None
    if len(encoded) > 2 * MAX_NESTING and type(value) is not str and _is_too_deep(encoded):
        raise NestedTooDeeplyError(field)
    return encoded


def _is_too_deep(encoded: bytes) -> bool:
    # `replace` finds a byte several times faster than `count` does.
    if len(encoded) - len(encoded.replace(b"[", b"").replace(b"{", b"")) <= MAX_NESTING:
        return False
    unescaped = encoded.replace(b"\\\\", b"").replace(b'\\"', b"")
    structure = unescaped.translate(_ALL_SQUARE, _NOT_STRUCTURE).replace(b'""', b"")
    brackets = b"".join(structure.split(b'"')[::2])  # Those outside strings.
    for _ in range(MAX_NESTING):  # Each round takes away the innermost level.
        brackets = brackets.replace(b"[]", b"")
    return bool(brackets)


def _cut(encoded: bytes) -> bytes:
    text = msgspec.json.decode(encoded).encode() if encoded.startswith(b'"') else encoded
    # Escaping can make text six times longer, and a value that was cut must not be cut again.
    kept = MAX_CONTENT_BYTES - 100
    while (
        len(cut := _canonical_json(_mark(text[:kept].decode(errors="ignore"), len(text), "bytes")))
        > MAX_CONTENT_BYTES
    ):
        kept //= 2
    return cut


def _cut_text(text: str) -> str:
    if len(text) <= MAX_TEXT_LENGTH:
        return text
    return _mark(text[: MAX_TEXT_LENGTH - 100], len(text), "characters")


def _mark(start: str, whole_size: int, unit: str) -> str:
    return f"{start}… [truncated: {whole_size:,} {unit} in all]"
