"""A tool call outside any run. Constraints hold, and only a blocked call is reported."""

from collections.abc import Callable
from typing import Any

from keelwatch.runs.events import RunFinished, RunStarted
from keelwatch.sdk.errors import CallBlocked
from keelwatch.sdk.flow import Flow
from keelwatch.sdk.link import Link
from keelwatch.sdk.steps import Steps
from keelwatch.sdk.tools import Tool


class Aside(Link):
    """The rules of another link, with events held back until they are wanted."""

    def __init__(self, main: Link) -> None:
        super().__init__(None, main.clock, main.rules)
        self.intercept, self.approver = main.intercept, main.approver
        self._main = main
        self._lines: list[bytes] = []

    def send(self, line: bytes) -> None:
        self._lines.append(line)

    def release(self) -> None:
        for line in self._lines:
            self._main.send(line)


async def take_alone(
    steps: Steps,
    labels: dict[str, Any] | None,
    flow: Flow,
    tool: Tool,
    args: dict[str, Any],
    work: Callable[[], Any],
) -> Any:
    pilot = steps.pilot
    pilot.record(RunStarted, labels=labels)
    try:
        return await steps.take(flow, tool, args, work)
    except CallBlocked:
        pilot.decline_the_rest()
        # Rates leave cancelled runs out.
        pilot.record(RunFinished, status="cancelled", reason="outside_a_run")
        if isinstance(pilot.link, Aside):
            pilot.link.release()
        raise
