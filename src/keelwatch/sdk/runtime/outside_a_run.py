"""A tool call outside any run. Constraints hold, and only a blocked call is reported."""

from collections.abc import Callable
from typing import Any

from keelwatch.runs.events import RunFinished, RunStarted
from keelwatch.sdk.backend.base import Backend
from keelwatch.sdk.errors import CallBlocked
from keelwatch.sdk.runtime.steps import Steps
from keelwatch.sdk.sync_async import Mode
from keelwatch.sdk.tools import Tool


class HeldBack(Backend):
    """The rules of another backend, with events held back until they are wanted."""

    def __init__(self, main: Backend) -> None:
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
    backend: HeldBack,
    labels: dict[str, Any] | None,
    mode: Mode,
    tool: Tool,
    args: dict[str, Any],
    work: Callable[[], Any],
) -> Any:
    live = steps.live
    live.record(RunStarted, labels=labels)
    try:
        return await steps.take(mode, tool, args, work)
    except CallBlocked:
        live.decline_the_rest()
        # Rates leave cancelled runs out.
        live.record(RunFinished, status="cancelled", reason="outside_a_run")
        backend.release()
        raise
