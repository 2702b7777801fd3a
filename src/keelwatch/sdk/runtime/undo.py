"""A run's latest steps, with what it takes to undo them."""

import pickle
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any

from keelwatch.sdk.sync_async import Mode, is_async
from keelwatch.sdk.tools import Call, Tool, unguarded

# How long a rollback waits for a call that timed out and is still running.
LATE_CALL_SECONDS = 5.0
_POLL_SECONDS = 0.05

# Gives a fresh copy of the state as it was. None where the state could not be copied.
Checkpoint = Callable[[], dict[str, Any]] | None


@dataclass(slots=True, eq=False)
class Entry:
    number: int
    tool: Tool
    call: Call
    checkpoint: Checkpoint
    is_open: bool = False
    happened: bool = False
    was_compensated: bool = False
    # The thread of a sync call that timed out.
    late_job: Future[Any] | None = None
    # How constraints know that it succeeded. An undone step no longer counts for them.
    success_keys: Sequence[Hashable] = ()

    @property
    def needs_undoing(self) -> bool:
        return self.happened and not self.tool.read_only

    @property
    def is_still_running(self) -> bool:
        is_late = self.needs_undoing and self.late_job is not None and not self.late_job.done()
        return self.is_open or is_late


class CannotUndoError(Exception):
    """The message holds names only. With a `__cause__`, a compensation failed."""


class UndoLog:
    def __init__(self, state: dict[str, Any]) -> None:
        self.state = state
        self.length = 0
        self._entries: deque[Entry] = deque()
        self._marked: list[Checkpoint] = []
        self.on_undone: list[Callable[[Entry], None]] = []

    def mark(self) -> None:
        self._marked = [_checkpoint(self.state)]

    def begin(self, tool: Tool, call: Call, keep: int) -> Entry:
        self.length += 1
        checkpoint = self._marked.pop() if self._marked else _checkpoint(self.state)
        entry = Entry(self.length, tool, call, checkpoint)
        self._entries.append(entry)
        if len(self._entries) > keep:
            self._entries.popleft()
        return entry

    def open(self, tool: Tool, call: Call, keep: int) -> Entry:
        """The entry for an attempt at a call. Retries share one, unless it has been undone."""
        earlier = (entry for entry in self._entries.copy() if entry.call is call)
        entry = next(earlier, None) or self.begin(tool, call, keep)
        entry.is_open = True
        return entry

    def undoes_at_once(self, back_to: int) -> bool:
        return not any(
            entry.is_still_running or is_async(entry.tool.compensate)
            for entry in self._after(back_to)
        )

    async def undo(self, mode: Mode, back_to: int) -> list[str]:
        """Undo the steps after `back_to`, latest first, and name them. It is all or none."""
        entries = self._after(back_to)
        if len(entries) < self.length - back_to:
            raise CannotUndoError(f"only the last {len(entries)} steps are remembered")
        _refuse_irreversible(entries)
        await _wait_for_late_calls(mode, entries)
        _refuse_irreversible(entries)  # A call that was open may have happened by now.

        for entry in reversed(entries):
            if entry.needs_undoing and entry.tool.compensate:
                await _compensate(mode, entry, entry.tool.compensate)
            self._forget(entry)
            assert entry.checkpoint is not None
            _restore(self.state, entry.checkpoint())
            for listener in self.on_undone:
                listener(entry)
        return [entry.tool.name for entry in entries]

    def _forget(self, entry: Entry) -> None:
        """Steps of parallel tasks may have begun after it meanwhile."""
        with suppress(ValueError):
            self._entries.remove(entry)
        for later in self._after(entry.number):
            later.number -= 1
        self.length -= 1
        self._marked = []

    def _after(self, number: int) -> list[Entry]:
        return [entry for entry in self._entries.copy() if entry.number > number]


def _refuse_irreversible(entries: list[Entry]) -> None:
    for entry in entries:
        if entry.needs_undoing and (entry.was_compensated or entry.tool.compensate is None):
            raise CannotUndoError(f"{entry.tool.name} cannot be undone")
        if entry.checkpoint is None:
            raise CannotUndoError("the run's state could not be copied")


async def _wait_for_late_calls(mode: Mode, entries: list[Entry]) -> None:
    """A compensation that overtook its call would leave the call standing."""
    for _ in range(round(LATE_CALL_SECONDS / _POLL_SECONDS)):
        if not any(entry.is_still_running for entry in entries):
            return
        await mode.sleep(_POLL_SECONDS)
    raise CannotUndoError("a call is still running")


async def _compensate(mode: Mode, entry: Entry, compensate: Callable[[Call], object]) -> None:
    tool = entry.tool
    if entry.late_job and entry.call.result is None and not entry.late_job.exception():
        entry.call.result = entry.late_job.result()
    # Whatever comes of it, it is never tried twice.
    entry.was_compensated = True
    try:
        with unguarded():
            await mode.call_back(partial(compensate, entry.call), tool.timeout)
    except Exception as error:
        problem = f"the compensation of {tool.name} raised {type(error).__name__}"
        raise CannotUndoError(problem) from error


def _checkpoint(state: dict[str, Any]) -> Checkpoint:
    if not state:
        return dict
    with suppress(Exception):  # Many times faster than deepcopy, which takes more kinds of value.
        return partial(pickle.loads, pickle.dumps(state))
    with suppress(Exception):
        return deepcopy(state).copy
    return None


def _restore(state: dict[Any, Any], saved: dict[Any, Any]) -> None:
    """In place, so that the agent's own references to its lists and dicts stay good."""
    for key in state.keys() - saved.keys():
        del state[key]
    for key, value in saved.items():
        current = state.get(key)
        if isinstance(current, list) and isinstance(value, list):
            current[:] = value
        elif isinstance(current, dict) and isinstance(value, dict) and current is not state:
            _restore(current, value)
        else:
            state[key] = value
