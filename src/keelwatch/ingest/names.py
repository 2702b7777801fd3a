"""The names in events that each make a series of their own, and so have to be limited."""

from keelwatch.runs.events import Event, ModelCall, Score, ToolCall, Usage

_PLACE = ("service", "environment", "release")

Name = tuple[str, str]  # The field, and what it says.


class Names:
    def __init__(self) -> None:
        self._places: set[tuple[str | None, ...]] = set()
        self._others: set[tuple[str, str | None]] = set()

    def add(self, event: Event) -> None:
        self._places.add((event.service or event.agent, event.environment, event.release))
        if type(event) is ToolCall:
            self._others.add(("tool", event.tool))
        elif type(event) is ModelCall or type(event) is Usage:
            self._others.add(("model", event.model))
        elif type(event) is Score:
            self._others.add(("name", event.name))
        if event.labels:
            self._others.update(("labels", name) for name in event.labels)

    def found(self) -> set[Name]:
        of_places = {pair for place in self._places for pair in zip(_PLACE, place, strict=True)}
        return {(field, name) for field, name in of_places | self._others if name}
