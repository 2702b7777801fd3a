"""Runs an agent's own code with no server, and keeps what happened. For tests and scenarios."""

import time
from collections import defaultdict
from collections.abc import Callable
from contextvars import ContextVar
from os import PathLike
from pathlib import Path
from typing import Any, Self

import msgspec

from keelwatch.rules.agent_policy import AgentPolicy, load_for_agent
from keelwatch.rules.firing import Firing
from keelwatch.sdk.backend.active_rules import ActiveRules
from keelwatch.sdk.backend.base import Backend
from keelwatch.sdk.tools import Approver, Backoff, Intercept

_current: ContextVar["Recording | None"] = ContextVar("keelwatch_recording", default=None)


def current_recording() -> "Recording | None":
    return _current.get()


class Recording(Backend):
    """Inside its `with` block, the runs of every Client report here and nowhere else.

    `intercept` sees each attempt at a call. It returns None to let the tool run, a number of
    seconds to make it that much slower, or a function with no arguments to run in its place.
    `rules`, `approver` and `backoff` replace the client's own.
    """

    def __init__(
        self,
        rules: str | PathLike[str] | AgentPolicy | None = None,
        *,
        intercept: Intercept | None = None,
        approver: Approver | None = None,
        backoff: Backoff | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        own = load_for_agent(Path(rules)) if isinstance(rules, str | PathLike) else rules
        super().__init__(own, clock)
        self.intercept, self.approver, self.backoff = intercept, approver, backoff
        self.lines: list[bytes] = []
        """Each event as JSON. Joined by newlines, they are a body for POST /v1/events."""
        self.firings: dict[str, list[Firing]] = defaultdict(list)
        """By run id, shadow rules included. Budgets and constraints show as rule_fired events."""

    def events(self, kind: str | None = None, *, run_id: str | None = None) -> list[dict[str, Any]]:
        decoded = map(msgspec.json.decode, self.lines)
        return [e for e in decoded if kind in (None, e["type"]) and run_id in (None, e["run_id"])]

    def send(self, line: bytes) -> None:
        self.lines.append(line)

    def note_firing(self, run_id: str, firing: Firing) -> None:
        self.firings[run_id].append(firing)

    def fall_back_on(self, own: AgentPolicy | None) -> None:
        """With no rules of its own, it takes those of the first client that has a file."""
        if own and not self._own:
            self._own = own
            self.rules = ActiveRules(own, None)

    def __enter__(self) -> Self:
        self._token = _current.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _current.reset(self._token)
