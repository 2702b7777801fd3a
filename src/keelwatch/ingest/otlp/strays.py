"""Spans that are a trace of their own, and may repeat what another trace of the request says."""

from collections import defaultdict
from collections.abc import Container, Hashable, Iterator

from keelwatch.ingest.otlp.dialects import shipit
from keelwatch.ingest.otlp.neighbours import Report, twins
from keelwatch.ingest.otlp.spans import Span
from keelwatch.runs.events import Event, ModelCall


class Strays:
    """Holds their events back until the whole request has been read."""

    def __init__(self) -> None:
        self._from_shipit: list[tuple[Span, list[Event]]] = []
        self._calls_alone: list[Report] = []
        self._calls_in_runs: list[ModelCall] = []

    def holds(self, span: Span, events: list[Event], paired: Container[int]) -> bool:
        """Show it every span. `paired`: the calls whose second report is known already."""
        if shipit.MARK in span.attributes:
            self._from_shipit.append((span, events))
            return True
        if events and type(call := events[0]) is ModelCall and id(call) not in paired:
            if span.parent_id is None:
                self._calls_alone.append(Report(call, events))
                return True
            self._calls_in_runs.append(call)
        return False

    def events(self) -> Iterator[Event]:
        shipit.count_sub_agents_once(self._from_shipit)
        if self._calls_alone:
            self._drop_second_reports()
        for _, events in (*self._from_shipit, *self._calls_alone):
            yield from events

    def _drop_second_reports(self) -> None:
        """With no span around it, a client's report of a framework's call would be a run."""
        alike: dict[Hashable, list[Report]] = defaultdict(list)
        for report in (*self._calls_alone, *(Report(call, []) for call in self._calls_in_runs)):
            call = report.call
            usage = call.input_tokens or 0, call.output_tokens or 0, bool(call.error)
            alike[call.service, usage].append(report)
        for reports in alike.values():
            if len({report.call.reporter for report in reports}) > 1:
                for earlier, later in twins(reports):
                    (earlier.events or later.events).clear()
