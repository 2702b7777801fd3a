"""The actions that take time. They run on the agent's own thread or task, between its steps."""

import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from math import inf
from typing import Any

from keelwatch.rules.orders import APPROVE, ASK_APPROVAL, Instruction
from keelwatch.rules.units import format_duration
from keelwatch.runs.events import Message, Waiting
from keelwatch.sdk.backend.active_rules import steps_undone_by
from keelwatch.sdk.errors import RunKilled
from keelwatch.sdk.memory import Memory
from keelwatch.sdk.runtime.live_run import LiveRun, QueuedAction
from keelwatch.sdk.runtime.undo import CannotUndoError
from keelwatch.sdk.sync_async import Mode
from keelwatch.sdk.tools import Approver, Call, is_unguarded, unguarded
from keelwatch.sdk.values import as_json, as_text, describe_error

log = logging.getLogger("keelwatch")

# A wait ends when the run is notified. It also looks at the clock this often.
_RECHECK_SECONDS = 1.0
_SHOWN_ARGUMENTS = 1000


@dataclass(frozen=True)
class Approvals:
    timeout: float
    approver: Approver | None


class SlowActions:
    def __init__(self, live: LiveRun, approvals: Approvals, memory: Memory | None) -> None:
        self._live = live
        self._approvals = approvals
        self._memory = memory

    async def carry_out_due(self, mode: Mode, *, is_ending: bool = False) -> None:
        """Carry out what is due, and raise RunKilled if the run must stop."""
        if is_unguarded():
            return  # A compensation or a summariser may report too, and must not wait for itself.
        live = self._live
        live.check_clock()
        while live.queued or live.is_acting or live.backend.orders.standing:
            if action := self._claim(mode):
                try:
                    await self._do(mode, action)
                finally:
                    self._end_action()
            elif live.is_acting and mode.may_wait:
                await self.wait_until(mode, lambda: not live.is_acting)
            elif mode.may_wait and not is_ending and live.backend.pause():
                await self._wait_out_pause(mode)
            else:
                break
        live.raise_if_stopped()

    async def wait_until(
        self, mode: Mode, condition: Callable[[], bool], seconds: float = inf
    ) -> None:
        """Or until the time is up. A kill cuts it short. The condition runs under the lock."""
        live, deadline = self._live, time.monotonic() + seconds
        while True:
            with live.lock:
                live.raise_if_stopped()
                if condition() or (left := deadline - time.monotonic()) <= 0:
                    return
                notified: Future[None] = Future()
                live.waiters.add(notified)
            try:
                await mode.wait(notified, min(left, _RECHECK_SECONDS))
            finally:
                with live.lock:
                    live.waiters.discard(notified)

    def _begin_action(self) -> bool:
        """False if another thread or task of the run is in the middle of one."""
        was_free, self._live.is_acting = not self._live.is_acting, True
        return was_free

    def _end_action(self) -> None:
        self._live.is_acting = False
        self._live.notify()

    def _claim(self, mode: Mode) -> QueuedAction | None:
        live = self._live
        with live.lock:
            if live.is_acting:
                return None
            for action in live.queued:
                if steps_undone_by(action.order):
                    is_due = not live.open_calls and (
                        mode.may_wait or live.undo_log.undoes_at_once(action.back_to)
                    )
                else:
                    is_due = mode.may_wait and not live.stop
                if is_due:
                    live.queued.remove(action)
                    live.is_acting = True
                    return action
        return None

    async def _do(self, mode: Mode, action: QueuedAction) -> None:
        order = action.order
        if order.action == ASK_APPROVAL:
            if refusal := await self._await_decision(mode, order, None):
                self._live.halt(RunKilled(order.run_id, order.rule, refusal))
        elif steps_undone_by(order):
            await self._roll_back(mode, action)
        else:
            await self._compact(mode, order)

    async def _roll_back(self, mode: Mode, action: QueuedAction) -> None:
        live, order = self._live, action.order
        try:
            undone = await live.undo_log.undo(mode, action.back_to)
        except CannotUndoError as error:
            cause = error.__cause__
            log.warning("Keelwatch could not roll back: %s", error, exc_info=cause)
            live.escalate(action, f"a run cannot be rolled back: {error}")
            live.answer(order, "failed" if cause else "declined", str(error))
            advice = (
                f"Your last steps are in doubt ({order.reason}), but {error}. Do not redo them."
            )
            live.nudges.append((advice, None))
            return
        if not undone:
            live.answer(order, "declined", "there was no step to undo")
            return
        steps = ", ".join(undone)
        live.answer(order, "applied", f"undid {steps}")
        advice = f"These steps were undone: {steps} ({order.reason}). Check your facts and go on."
        live.nudges.append((advice, None))

    async def _compact(self, mode: Mode, order: Instruction) -> None:
        if self._memory is None:
            self._live.answer(order, "declined", "the run was given no memory")
            return
        try:
            summarised = await self._memory.compact(mode)
        except Exception as error:
            self._live.answer(order, "failed", describe_error(error))
        else:
            status = "applied" if summarised else "declined"
            self._live.answer(order, status, f"{summarised} messages were old enough to summarise")

    async def _wait_out_pause(self, mode: Mode) -> None:
        live = self._live
        live.raise_if_stopped()

        def is_lifted() -> bool:
            pause = live.backend.pause()
            if pause and live.expect(order := pause.for_run(live.id)):
                live.answer(order, "applied")
            return pause is None

        with self._waiting():
            await self.wait_until(mode, is_lifted)

    async def seek_approval(
        self, mode: Mode, call: Call, ask: Callable[[], Instruction]
    ) -> str | None:
        """Why the call may not run, if it may not. A run asks one question at a time."""
        await self.wait_until(mode, self._begin_action)
        try:
            return await self._await_decision(mode, ask(), call)
        finally:
            self._end_action()

    async def _await_decision(
        self, mode: Mode, order: Instruction, call: Call | None
    ) -> str | None:
        live, timeout = self._live, self._approvals.timeout
        approver = live.backend.approver or self._approvals.approver
        if approver is None and not live.backend.reaches_operators:
            live.answer(order, "failed", "there is no server and no approver to ask")
            return "there was nobody to approve it"

        deadline = live.backend.clock() + timeout
        live.decisions[order.id] = None

        def is_over() -> bool:
            return live.decisions[order.id] is not None or live.backend.clock() >= deadline

        try:
            with self._waiting(lambda: live.answer(order, "applied", self._question(call))):
                if approver:
                    return await _ask_approver(mode, partial(approver, call), timeout)
                await self.wait_until(mode, is_over, timeout)
        finally:
            decision = live.decisions.pop(order.id)
        if decision is None:
            return f"nobody approved it within {format_duration(timeout)}"
        live.answer(decision, "applied")
        return None if decision.action == APPROVE else decision.reason

    def _question(self, call: Call | None) -> str:
        if call is None:
            return "May the run go on?"
        shown = bytes(as_json(call.args)).decode() if self._live.events.sends_content else ""
        return f"May it call {call.tool}({as_text(shown, _SHOWN_ARGUMENTS)})?"

    @contextmanager
    def _waiting(self, first: Callable[[], None] = lambda: None) -> Iterator[None]:
        """Time in this block is a person's, and counts against no budget or rule."""
        live = self._live
        with live.lock:
            first()
            live.waits_on_people += 1
            live.record(Waiting)
        live.backend.send_soon()
        try:
            yield
        finally:
            with live.lock:
                live.waits_on_people -= 1
                if not live.stop:  # A run counts as waiting until its next event.
                    live.record(Message, input=as_json("The wait is over."))


async def _ask_approver(mode: Mode, ask: Callable[[], Any], timeout: float) -> str | None:
    try:
        with unguarded():
            return None if await mode.call_back(ask, timeout) is True else "the approver denied it"
    except Exception as error:
        return f"the approver gave no answer ({type(error).__name__})"
