"""Keeps secrets, or all content, out of the store. Loops still show, in the digests."""

import re
from collections.abc import Sequence
from typing import Literal

import msgspec

from keelwatch.ingest.admitted import Admitted
from keelwatch.runs.events import MAX_LABEL_LENGTH
from keelwatch.runs.masking import Masker, masker
from keelwatch.store.event_format import pack_body, unpack

WITHHELD = "[not stored]"
# A code such as step_limit is kept even where content is not.
_CODE = re.compile(r"[A-Za-z_]{1,40}")


class Privacy(msgspec.Struct, frozen=True):
    store: Literal["masked", "raw", "none"] = "masked"
    patterns: tuple[str, ...] = ()


def protect(entries: Sequence[Admitted], privacy: Privacy) -> None:
    """For entries whose content is not yet compressed.

    Bodies are repacked from themselves. `entry.event()` would bring unmasked arguments with it.
    """
    if privacy.store == "none":
        for entry in entries:
            _withhold(entry)
    if privacy == Privacy("raw"):
        return
    masks = masker(privacy.patterns, privacy.store != "raw")
    contents = [entry.content for entry in entries if entry.content]
    if masks.might_change(b"\n".join(contents + [e.body for e in entries if e.has_text])):
        for entry in entries:
            _mask(entry, masks)


def _withhold(entry: Admitted) -> None:
    entry.content = None
    if not entry.has_text:
        return
    event = unpack(entry.run_id, entry.time, entry.body)
    text = getattr(event, event.text_field) if event.text_field else None
    if event.text_field and text and not _CODE.fullmatch(text):
        setattr(event, event.text_field, WITHHELD)
        entry.body = pack_body(event)


def _mask(entry: Admitted, masks: Masker) -> None:
    if entry.content:
        entry.content = masks.mask_json(entry.content)
    if not (entry.has_text and masks.might_change(entry.body)):
        return
    event = unpack(entry.run_id, entry.time, entry.body)
    if event.text_field and (text := getattr(event, event.text_field)):
        setattr(event, event.text_field, masks.mask_text(text))
    if event.labels:
        for name, value in event.labels.items():
            masked = masks.mask_field(name, value)  # A mask can be longer than its secret.
            event.labels[name] = masked[:MAX_LABEL_LENGTH] if isinstance(masked, str) else masked
    entry.body = pack_body(event)
