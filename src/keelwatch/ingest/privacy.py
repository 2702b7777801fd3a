"""Keeps secrets, or all content, out of the store. Loops still show, in the digests."""

import re
from collections.abc import Sequence
from typing import Literal, Protocol

import msgspec
from msgspec.structs import replace

from keelwatch.runs.events import Event
from keelwatch.runs.masking import Masker, masker
from keelwatch.store.event_format import pack_body

WITHHELD = "[not stored]"
# A code such as step_limit is kept even where content is not.
_CODE = re.compile(r"[A-Za-z_]{1,40}")


class Privacy(msgspec.Struct, frozen=True):
    store: Literal["masked", "raw", "none"] = "masked"
    patterns: tuple[str, ...] = ()


class Packed(Protocol):
    event: Event
    body: bytes
    content: bytes | None  # Not yet compressed.


def protect(entries: Sequence[Packed], privacy: Privacy) -> None:
    if privacy.store == "none":
        for entry in entries:
            _withhold(entry)
    if privacy == Privacy("raw"):
        return
    masks = masker(privacy.patterns, privacy.store != "raw")
    contents = [entry.content for entry in entries if entry.content]
    if masks.might_change(b"\n".join(contents + [e.body for e in entries if _has_text(e.event)])):
        for entry in entries:
            _mask(entry, masks)


def _has_text(event: Event) -> bool:
    return bool(event.labels or (event.text_field and getattr(event, event.text_field)))


def _withhold(entry: Packed) -> None:
    event, field = entry.event, entry.event.text_field
    entry.content = None
    text = getattr(event, field) if field else None
    if field and text and not _CODE.fullmatch(text):
        setattr(event, field, WITHHELD)
        entry.body = _repacked(event)


def _mask(entry: Packed, masks: Masker) -> None:
    event, field = entry.event, entry.event.text_field
    if entry.content:
        entry.content = masks.mask_json(entry.content)
    if not (_has_text(event) and masks.might_change(entry.body)):
        return
    if field and (text := getattr(event, field)):
        setattr(event, field, masks.mask_text(text))
    if event.labels:
        event.labels = {name: masks.mask_field(name, value) for name, value in event.labels.items()}
    entry.body = _repacked(event)


def _repacked(event: Event) -> bytes:
    """Arguments that were kept on the event for polling exemptions are not for the body."""
    return pack_body(replace(event, **dict.fromkeys(event.content_fields)))
