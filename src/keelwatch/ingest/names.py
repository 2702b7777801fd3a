"""The names in events that each make a series of their own, and so have to be limited."""

from collections.abc import Sequence

from keelwatch.runs.events import Event, ModelCall, Score, ToolCall, Usage

_PLACE = ("service", "environment", "release")

Name = tuple[str, str]  # The field, and what it says.


def names_in(events: Sequence[Event]) -> set[Name]:
    places = {(e.service or e.agent, e.environment, e.release) for e in events}
    names = {pair for place in places for pair in zip(_PLACE, place, strict=True)}
    for event in events:
        if type(event) is ToolCall:
            names.add(("tool", event.tool))
        elif type(event) is ModelCall or type(event) is Usage:
            names.add(("model", event.model))
        elif type(event) is Score:
            names.add(("name", event.name))
        if event.labels:
            names.update(("labels", name) for name in event.labels)
    return {(field, name) for field, name in names if name}
