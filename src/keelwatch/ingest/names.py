"""The names in events: whether they can be stored, and those that have to be limited."""

from collections.abc import Iterator
from operator import attrgetter
from typing import get_args

from keelwatch.runs.events import Event, ModelCall, Score, ToolCall, Usage
from keelwatch.runs.identity import IDENTITY_FIELDS

Name = tuple[str, str]  # The field, and what it says.

_FIELDS = {
    kind: (
        *IDENTITY_FIELDS,
        *{"tool", "model", "name", "rule", "directive_id"} & set(kind.__struct_fields__),
    )
    for kind in get_args(Event)
}
_NAMES_OF = {kind: attrgetter(*fields) for kind, fields in _FIELDS.items()}


class Names:
    """Those of one batch. Most events repeat an earlier one's, and are not looked at again."""

    def __init__(self) -> None:
        self.limited: set[Name] = set()
        self._seen: set[object] = set()

    def add(self, event: Event) -> str | None:
        """Adds nothing, and returns the field, if a name has a NUL. PostgreSQL refuses those."""
        if "\0" in event.run_id:
            return "run_id"
        kind = type(event)
        names = _NAMES_OF[kind](event)
        if event.labels or (kind, names) not in self._seen:
            for field, name in zip(_FIELDS[kind], names, strict=True):
                if name and "\0" in name:
                    return field
            self._seen.add((kind, names))
            self.limited.update(limited_names(event))
        return None


def limited_names(event: Event) -> Iterator[Name]:
    """Each of them makes a series of its own."""
    if service := event.service or event.agent:
        yield "service", service
    if event.environment:
        yield "environment", event.environment
    if event.release:
        yield "release", event.release
    if type(event) is ToolCall:
        yield "tool", event.tool
    elif (type(event) is ModelCall or type(event) is Usage) and event.model:
        yield "model", event.model
    elif type(event) is Score:
        yield "name", event.name
    for name in filter(None, event.labels or ()):
        yield "labels", name
