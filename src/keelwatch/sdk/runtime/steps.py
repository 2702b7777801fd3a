"""One tool call from start to end: checks, attempts, records, and what follows from it."""

from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter
from typing import Any, NoReturn

from keelwatch.rules.actions import ESCALATE, Action
from keelwatch.rules.orders import ASK_APPROVAL, Instruction
from keelwatch.rules.units import format_duration
from keelwatch.runs.events import MAX_NAME_LENGTH, Score, ToolCall, ToolDenied
from keelwatch.sdk.errors import CallBlocked, ToolTimeout
from keelwatch.sdk.runtime.constraints import Decision, Objection, ToolConstraints
from keelwatch.sdk.runtime.live_run import LiveRun, OpenCall
from keelwatch.sdk.runtime.slow_actions import SlowActions
from keelwatch.sdk.sync_async import Mode, OutOfTimeError, in_mode
from keelwatch.sdk.tools import Backoff, Call, Tool
from keelwatch.sdk.values import as_json, describe_error
from keelwatch.sdk.verifier import Review

# The built-in rule on denied calls has this name too, so that one cause makes one incident.
BLOCKED = "blocked_action"
_NOT_LOADED = Objection("require_constraints", "the agent has not loaded its constraints")
_SIGNS_OF_A_LOST_REPLY = ("Timeout", "TimedOut", "Connection", "ReadError", "Disconnect")


@dataclass(frozen=True)
class Steps:
    live: LiveRun
    slow_actions: SlowActions
    review: Review | None
    backoff: Backoff
    requires_constraints: bool

    async def take(
        self, mode: Mode, tool: Tool, args: dict[str, Any], work: Callable[[], Any]
    ) -> Any:
        live, call, args_json = self.live, Call(tool.name, args), as_json(args)
        if live.backend.orders.standing:
            live.take_standing(tool.name)
        number = await self._begin_step(mode)
        allowed_by = await self._admit(mode, call, args_json)

        retry = 0
        while True:
            try:
                await self._attempt(mode, tool, call, number, args_json, work, allowed_by)
            except tool.control_flow:
                raise
            except Exception as error:
                is_final = retry >= self.backoff.retries or isinstance(error, CallBlocked)
                if is_final or not live.retries(tool):
                    await self._review(mode, call, describe_error(error))
                    raise
            else:
                if self.review:
                    await self._review(mode, call, call.result)
                return call.result
            await self.slow_actions.wait_until(mode, lambda: False, self.backoff.delay(retry))
            number = await self._begin_step(mode)
            retry += 1

    async def refuse_unknown(self, mode: Mode, name: str, args: object) -> None:
        await self._begin_step(mode)
        self._record_denial(Call(name, {}), as_json(args), "there is no such tool", "unknown_tool")

    async def _begin_step(self, mode: Mode) -> int:
        live = self.live
        await self.slow_actions.carry_out_due(mode)
        with live.lock:
            if limit := live.budget.refuses_step(live.steps_begun):
                live.exhaust(limit)
            live.raise_if_stopped()
            live.steps_begun += 1
            return live.steps_begun

    async def _admit(self, mode: Mode, call: Call, args_json: Any) -> str | None:
        """Raises CallBlocked, or names the constraints that let the call through."""
        live, rules = self.live, self.live.backend.rules
        if self.requires_constraints and not rules.has_loaded_constraints:
            self._block(call, args_json, _NOT_LOADED)
        if not rules.constraints and not self.review:
            return None
        with live.lock:
            decision = live.checker.decide(self._constraints_on(call), live.folded, call)
            live.checker.count(decision)
        if decision.objection:
            self._block(call, args_json, decision.objection)
        try:
            await self._ask_verifier(mode, call, args_json)
            await self._ask_approval(mode, call, args_json, decision)
            # Waiting took time, in which the run may have been killed or paused.
            await self.slow_actions.carry_out_due(mode)
        except BaseException:
            with live.lock:
                live.checker.count(decision, -1)
            raise
        names = (f"{n} (approved)" if c.needs_approval else n for n, c in decision.passed.items())
        return ", ".join(names)[:MAX_NAME_LENGTH] or None

    def _constraints_on(self, call: Call) -> ToolConstraints:
        rules, run = self.live.backend.rules, self.live.folded
        return rules.constraints_on(run.service_name, run.environment_name, call.tool)

    async def _ask_verifier(self, mode: Mode, call: Call, args_json: Any) -> None:
        if self.review and (veto := await self.review.objection(mode, call.tool, call.args)):
            self._record_denial(call, args_json, veto, "verifier")
            raise CallBlocked(f"A reviewer stopped this call of {call.tool}: {veto}")

    async def _ask_approval(
        self, mode: Mode, call: Call, args_json: Any, decision: Decision
    ) -> None:
        name = next((n for n, c in decision.passed.items() if c.needs_approval), None)
        if name is None:
            return
        live, constraint = self.live, decision.passed[name]
        cause = f"a call of {call.tool} needs approval"

        def ask() -> Instruction:
            with live.lock:
                occurrence = live.report(name, cause, ASK_APPROVAL, severity=constraint.severity)
                order = live.new_order(name, occurrence, Action(ASK_APPROVAL), cause, call.tool)
                live.expect(order)
            return order

        if refusal := await self.slow_actions.seek_approval(mode, call, ask):
            objection = Objection(name, f"it needs approval, and {refusal}", constraint)
            self._block(call, args_json, objection, has_incident=True)

    def _block(
        self, call: Call, args_json: Any, objection: Objection, *, has_incident: bool = False
    ) -> NoReturn:
        constraint = objection.constraint
        cause = f"{objection.name} blocked {call.tool}: {objection.problem}"
        with self.live.lock:
            self._record_denial(call, args_json, cause, "constraint")
            if not has_incident:
                severity = constraint.severity if constraint else "major"
                self.live.report(BLOCKED, cause, ESCALATE, severity=severity)
        advice = f" {constraint.message}" if constraint and constraint.message else ""
        raise CallBlocked(f"This call of {call.tool} was blocked: {objection.problem}.{advice}")

    def _record_denial(self, call: Call, args_json: Any, reason: str, by: str) -> None:
        live = self.live
        with live.lock:
            live.undo_log.begin(Tool(call.tool), call, live.backend.rules.steps_kept)
            live.record(ToolDenied, tool=call.tool, args=args_json, reason=reason, by=by)
        if self.review:
            self.review.remember(call.tool, call.args, f"blocked: {reason}")

    async def _attempt(
        self,
        mode: Mode,
        tool: Tool,
        call: Call,
        number: int,
        args_json: Any,
        work: Callable[[], Any],
        allowed_by: str | None,
    ) -> None:
        live = self.live
        if live.backend.intercept:
            work = _intercepted(mode, work, live.backend.intercept(call))
        with live.lock:
            entry = live.undo_log.open(tool, call, live.backend.rules.steps_kept)
            opened = live.open_calls[number] = OpenCall(tool.name, args_json, live.backend.clock())
        result_json = failure = None
        began = perf_counter()
        try:
            try:
                call.result = await mode.call(work, tool.timeout)
            except OutOfTimeError as late:
                entry.late_job = late.job
                raise self._timed_out(tool) from None
        except tool.control_flow:
            entry.happened, result_json = True, as_json(f"<handed over at step {number}>")
            raise
        except BaseException as error:
            failure = describe_error(error)
            if _may_have_happened(error):
                entry.happened = call.is_uncertain = True
            raise
        else:
            entry.happened, call.is_uncertain, result_json = True, False, as_json(call.result)
            with live.lock:
                entry.success_keys = live.checker.note_success(self._constraints_on(call), call)
        finally:
            duration_ms = round((perf_counter() - began) * 1000, 3)
            with live.lock:
                del live.open_calls[number]
                entry.is_open = False
                if entry.needs_undoing and not tool.idempotent:
                    live.is_safe_to_repeat = False
                live.record(
                    ToolCall,
                    tool=tool.name,
                    call_id=number if opened.is_announced or live.open_calls else None,
                    args=args_json,
                    result=result_json,
                    error=failure,
                    duration_ms=duration_ms,
                    server=tool.server,
                    allowed_by=allowed_by,
                )

    def _timed_out(self, tool: Tool) -> ToolTimeout:
        cause = f"{tool.name} did not answer within {format_duration(tool.timeout or 0)}"
        self.live.report("tool_time_limit", cause, severity="warning", tool=tool.name)
        return ToolTimeout(cause)

    async def _review(self, mode: Mode, call: Call, outcome: object) -> None:
        review, live = self.review, self.live
        if review is None or live.stop:
            return
        review.remember(call.tool, call.args, outcome)
        score, reason = await review.progress(mode) or (None, "")
        if score is not None:
            live.record(Score, name="progress", value=score, reason=reason)
        if review.has_stalled(score):
            steps = review.verifier.stalled_steps
            cause = f"the verifier saw no progress in {steps} steps"
            with live.lock:
                occurrence = live.report("no_progress", cause, "nudge", severity="info")
                live.act(live.new_order("no_progress", occurrence, Action("nudge"), cause, None))


def _intercepted(
    mode: Mode, work: Callable[[], Any], change: Callable[[], Any] | float | None
) -> Callable[[], Any]:
    """The call as a recording wants it. A delay is within the call, so it counts for a timeout."""
    if change is None:
        return work

    async def changed() -> Any:
        if callable(change):
            return await mode.call_back(change)
        await mode.sleep(change)
        return await mode.call(work)

    return in_mode(mode, changed)


def _may_have_happened(error: BaseException) -> bool:
    """An ordinary error is the tool's word that it did nothing. Silence is not."""
    kinds = (kind.__name__ for raised in (error, error.__cause__) for kind in type(raised).__mro__)
    return not isinstance(error, Exception) or any(
        sign in kind for kind in kinds for sign in _SIGNS_OF_A_LOST_REPLY
    )
