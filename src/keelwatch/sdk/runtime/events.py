"""One run's events: each is judged in this process as the server will judge it, and sent on."""

import logging
import os
from collections.abc import Sequence
from typing import Any

import msgspec
from xxhash import xxh3_64_hexdigest

from keelwatch.rules.firing import Firing
from keelwatch.runs.content import NestedTooDeeplyError, extract_content
from keelwatch.runs.events import Event
from keelwatch.runs.state import Run
from keelwatch.sdk.backend.base import Backend
from keelwatch.sdk.values import as_json

log = logging.getLogger("keelwatch")

# Larger content gives way when the buffer is nearly full, so that whole events need not.
_SMALL_CONTENT_BYTES = 1024
_LEFT_OUT = "[left out: the agent's buffer was nearly full]"
_encode = msgspec.json.Encoder().encode


class EventWriter:
    """Not safe across threads: its owner holds the lock."""

    def __init__(
        self, backend: Backend, run_id: str, identity: dict[str, Any], *, sends_content: bool
    ) -> None:
        self.run_id = run_id
        self.run = Run()
        self.sends_content = sends_content
        self._backend = backend
        self._identity = identity
        self.renumber()

    def renumber(self) -> None:
        """Two processes that report on one run must not take each other's events for repeats."""
        self._prefix = os.urandom(4).hex()

    def add(self, kind: type[Event], at: float | None, fields: dict[str, Any]) -> Sequence[Firing]:
        """Content must already be JSON. Time never runs backwards, as the server sorts by it."""
        event = kind(
            run_id=self.run_id,
            id=f"{self._prefix}-{self.run.events}",
            time=max(self._backend.clock() if at is None else at, self.run.seen_at),
            **self._identity,
            **fields,
        )
        content = _content(event)
        firings = self._backend.rules.judge.observe(self.run, event)
        if content and len(content) > _SMALL_CONTENT_BYTES and self._backend.is_nearly_full:
            given = [name for name in event.content_fields if getattr(event, name) is not None]
            content = _encode(dict.fromkeys(given, _LEFT_OUT))
        for field in event.content_fields:
            setattr(event, field, None)
        line = _encode(event)
        if content and self.sends_content:
            line = b"%b,%b" % (line[:-1], content[1:])
        self._backend.send(line)
        return firings


def _content(event: Event) -> bytes | None:
    try:
        return extract_content(event)
    except NestedTooDeeplyError as error:
        field = str(error.field)
        fingerprint = xxh3_64_hexdigest(getattr(event, field))
        setattr(event, field, as_json(f"<{error}> #{fingerprint}"))
        return _content(event)


def checked(kind: type[Event], fields: dict[str, Any]) -> Event | None:
    """A bad figure is the agent's mistake, but no reason to stop it."""
    try:
        plain = {name: v.item() if hasattr(v, "item") else v for name, v in fields.items()}
        event: Event = msgspec.convert({"run_id": "-", **plain}, kind, strict=False)
        msgspec.json.encode(event)
    except (ValueError, TypeError) as error:
        log.warning("Keelwatch ignored a %s: %s", kind.__struct_config__.tag, error)
        return None
    return event
