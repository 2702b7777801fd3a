"""The actions that take time. They run on the agent's own thread or task, between its steps."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from keelwatch.rules.orders import APPROVE, ASK_APPROVAL, Instruction
from keelwatch.rules.units import format_duration
from keelwatch.runs.events import Message, Waiting
from keelwatch.sdk.errors import RunKilled
from keelwatch.sdk.flow import Flow
from keelwatch.sdk.journal import CannotUndoError
from keelwatch.sdk.link import steps_undone_by
from keelwatch.sdk.memory import Memory
from keelwatch.sdk.pilot import Chore, Pilot
from keelwatch.sdk.tools import Call, is_passed_over, passing_over
from keelwatch.sdk.values import as_json, as_text, describe_error

log = logging.getLogger("keelwatch")

_POLL_SECONDS = 0.05
_SHOWN_ARGUMENTS = 1000


@dataclass(frozen=True)
class Approvals:
    timeout: float
    approver: Callable[[Call | None], Any] | None


class Chores:
    def __init__(self, pilot: Pilot, approvals: Approvals, memory: Memory | None) -> None:
        self._pilot = pilot
        self._approvals = approvals
        self._memory = memory

    async def settle(self, flow: Flow, *, is_ending: bool = False) -> None:
        """Carry out what is due, and raise RunKilled if the run must stop."""
        if is_passed_over():
            return  # A compensation or a summariser may report too, and must not wait for itself.
        pilot = self._pilot
        pilot.check_clock()
        while pilot.chores or pilot.is_at_a_chore or pilot.link.orders.standing:
            if chore := self._claim(flow):
                try:
                    await self._do(flow, chore)
                finally:
                    pilot.is_at_a_chore = False
            elif pilot.is_at_a_chore and flow.may_wait:
                await self.sleep(flow, _POLL_SECONDS)
            elif flow.may_wait and not is_ending and pilot.link.pause():
                await self._sit_out_pause(flow)
            else:
                break
        pilot.raise_if_stopped()

    async def sleep(self, flow: Flow, seconds: float) -> None:
        """A sleep that a kill cuts short."""
        while seconds > 0:
            self._pilot.raise_if_stopped()
            await flow.sleep(min(seconds, _POLL_SECONDS))
            seconds -= _POLL_SECONDS

    def _claim(self, flow: Flow) -> Chore | None:
        pilot = self._pilot
        with pilot.lock:
            if pilot.is_at_a_chore:
                return None
            for chore in pilot.chores:
                if steps_undone_by(chore.order):
                    is_due = not pilot.open_calls and (
                        flow.may_wait or pilot.journal.undoes_at_once(chore.back_to)
                    )
                else:
                    is_due = flow.may_wait and not pilot.stop
                if is_due:
                    pilot.chores.remove(chore)
                    pilot.is_at_a_chore = True
                    return chore
        return None

    async def _do(self, flow: Flow, chore: Chore) -> None:
        order = chore.order
        if order.action == ASK_APPROVAL:
            if refusal := await self._await_decision(flow, order, None):
                self._pilot.halt(RunKilled(order.run_id, order.rule, refusal))
        elif steps_undone_by(order):
            await self._roll_back(flow, chore)
        else:
            await self._compact(flow, order)

    async def _roll_back(self, flow: Flow, chore: Chore) -> None:
        pilot, order = self._pilot, chore.order
        try:
            undone = await pilot.journal.undo(flow, chore.back_to)
        except CannotUndoError as error:
            cause = error.__cause__
            log.warning("Keelwatch could not roll back: %s", error, exc_info=cause)
            pilot.escalate(chore, f"a run cannot be rolled back: {error}")
            pilot.answer(order, "failed" if cause else "declined", str(error))
            advice = (
                f"Your last steps are in doubt ({order.reason}), but {error}. Do not redo them."
            )
            pilot.nudges.append((advice, None))
            return
        if not undone:
            pilot.answer(order, "declined", "there was no step to undo")
            return
        steps = ", ".join(undone)
        pilot.answer(order, "applied", f"undid {steps}")
        advice = f"These steps were undone: {steps} ({order.reason}). Check your facts and go on."
        pilot.nudges.append((advice, None))

    async def _compact(self, flow: Flow, order: Instruction) -> None:
        if self._memory is None:
            self._pilot.answer(order, "declined", "the run was given no memory")
            return
        try:
            summarised = await self._memory.compact(flow)
        except Exception as error:
            self._pilot.answer(order, "failed", describe_error(error))
        else:
            status = "applied" if summarised else "declined"
            self._pilot.answer(order, status, f"{summarised} messages were old enough to summarise")

    async def _sit_out_pause(self, flow: Flow) -> None:
        pilot = self._pilot
        pilot.raise_if_stopped()
        with self._waiting():
            while pause := pilot.link.pause():
                if pilot.expect(order := pause.for_run(pilot.trail.run_id)):
                    pilot.answer(order, "applied")
                await self.sleep(flow, _POLL_SECONDS)

    async def seek_approval(
        self, flow: Flow, call: Call, ask: Callable[[], Instruction]
    ) -> str | None:
        """Why the call may not run, if it may not. A run asks one question at a time."""
        pilot = self._pilot
        while True:
            with pilot.lock:
                if not pilot.is_at_a_chore:
                    pilot.is_at_a_chore = True
                    break
            await self.sleep(flow, _POLL_SECONDS)
        try:
            return await self._await_decision(flow, ask(), call)
        finally:
            pilot.is_at_a_chore = False

    async def _await_decision(
        self, flow: Flow, order: Instruction, call: Call | None
    ) -> str | None:
        pilot, timeout = self._pilot, self._approvals.timeout
        approver = pilot.link.approver or self._approvals.approver
        if approver is None and not pilot.link.reaches_operators:
            pilot.answer(order, "failed", "there is no server and no approver to ask")
            return "there was nobody to approve it"

        deadline = pilot.link.clock() + timeout
        pilot.decisions[order.id] = None
        try:
            with self._waiting(lambda: pilot.answer(order, "applied", self._question(call))):
                if approver:
                    return await _ask_approver(flow, partial(approver, call), timeout)
                while (decision := pilot.decisions[order.id]) is None:
                    if pilot.link.clock() >= deadline:
                        return f"nobody approved it within {format_duration(timeout)}"
                    await self.sleep(flow, _POLL_SECONDS)
        finally:
            del pilot.decisions[order.id]
        pilot.answer(decision, "applied")
        return None if decision.action == APPROVE else decision.reason

    def _question(self, call: Call | None) -> str:
        if call is None:
            return "May the run go on?"
        shown = bytes(as_json(call.args)).decode() if self._pilot.trail.sends_content else ""
        return f"May it call {call.tool}({as_text(shown, _SHOWN_ARGUMENTS)})?"

    @contextmanager
    def _waiting(self, first: Callable[[], None] = lambda: None) -> Iterator[None]:
        """Time in this block is a person's, and counts against no budget or rule."""
        pilot = self._pilot
        with pilot.lock:
            first()
            pilot.waits += 1
            pilot.record(Waiting)
        pilot.link.hurry()
        try:
            yield
        finally:
            with pilot.lock:
                pilot.waits -= 1
                if not pilot.stop:  # A run counts as waiting until its next event.
                    pilot.record(Message, input=as_json("The wait is over."))


async def _ask_approver(flow: Flow, ask: Callable[[], Any], timeout: float) -> str | None:
    try:
        with passing_over():
            return None if await flow.consult(ask, timeout) is True else "the approver denied it"
    except Exception as error:
        return f"the approver gave no answer ({type(error).__name__})"
