"""Makes an agent's tools fail, as a scenario asks."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from keelwatch.evaluation.scenarios import Fault
from keelwatch.rules.rule import matches
from keelwatch.sdk.errors import ToolTimeout
from keelwatch.sdk.tools import Call

_ERRORS: dict[str, tuple[type[Exception], str]] = {
    "error": (ConnectionError, "503 Service Unavailable"),
    "rate_limit": (ConnectionError, "429 Too Many Requests"),
    "timeout": (ToolTimeout, "the call timed out"),
}


class FaultInjector:
    def __init__(self, faults: Sequence[Fault]) -> None:
        self._faults = faults
        self._calls: Counter[int] = Counter()

    def __call__(self, call: Call) -> Callable[[], Any] | float | None:
        due = []
        for position, fault in enumerate(self._faults):
            if matches(call.tool, [fault.tool]):
                self._calls[position] += 1
                since = self._calls[position] - fault.after
                if since > 0 and (fault.times == "always" or since <= fault.times):
                    due.append(fault)
        if due and due[0].kind == "slow":
            return due[0].delay
        return partial(_misbehave, due[0]) if due else None


def _misbehave(fault: Fault) -> Any:
    if fault.kind in _ERRORS:
        error, message = _ERRORS[fault.kind]
        raise error(fault.message or message)
    return fault.value if fault.kind == "result" else None
