"""The state of one live run, and what each firing or directive does to it.

Any thread may call in. An action that takes time is queued for the agent: see slow_actions.py.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from keelwatch.rules.actions import ESCALATE, KILL, Action, directive_id
from keelwatch.rules.firing import Firing
from keelwatch.rules.orders import (
    APPROVE,
    ASK_APPROVAL,
    DENY,
    PAUSE,
    RETRY,
    Instruction,
    Standing,
)
from keelwatch.runs.events import (
    MAX_NAME_LENGTH,
    ActionResult,
    Event,
    Heartbeat,
    RuleFired,
    ToolStarted,
    Waiting,
)
from keelwatch.sdk.backend.active_rules import steps_undone_by
from keelwatch.sdk.backend.base import Backend
from keelwatch.sdk.errors import BudgetSpent, RunKilled
from keelwatch.sdk.runtime.budget import Budget
from keelwatch.sdk.runtime.constraints import ConstraintChecker
from keelwatch.sdk.runtime.events import EventWriter
from keelwatch.sdk.runtime.undo import UndoLog
from keelwatch.sdk.tools import Tool

HEARTBEAT_SECONDS = 30.0
# Most calls end sooner, and then cost one event and not two.
ANNOUNCE_CALLS_AFTER = 0.5


@dataclass
class QueuedAction:
    order: Instruction
    occurrence: int
    # For a rollback: how many steps are to remain.
    back_to: int


@dataclass(slots=True)
class OpenCall:
    tool: str
    args: Any
    started_at: float
    is_announced: bool = False


class LiveRun:
    def __init__(
        self,
        backend: Backend,
        events: EventWriter,
        budget: Budget,
        state: dict[str, Any],
        tools: dict[str, Tool],
    ) -> None:
        self.backend, self.events, self.budget = backend, events, budget
        self.id, self.folded = events.run_id, events.run
        self.lock = threading.RLock()
        self.checker = checker = ConstraintChecker()
        self.undo_log = UndoLog(state)
        self.undo_log.on_undone.append(lambda entry: checker.retract(entry.success_keys))
        self.children: set[LiveRun] = set()
        self.steps_begun = 0
        self.is_safe_to_repeat = True
        self.open_calls: dict[int, OpenCall] = {}
        self.waits_on_people = 0
        # Each is a wait of the agent's, which `notify` ends.
        self.waiters: set[Future[None]] = set()

        # A kill is ordered first, and has taken effect once it is raised in the agent.
        self.stop: RunKilled | None = None
        self.has_stopped = False
        self.interrupt: Callable[[], None] | None = None
        self.queued: deque[QueuedAction] = deque()
        self.is_acting = False
        self.nudges: list[tuple[str, Instruction | None]] = []
        self.switches: list[Instruction] = []
        # For each approval being waited for: the operator's decision, once it comes.
        self.decisions: dict[str, Instruction | None] = {}

        self._tools = tools
        self._kills: list[Instruction] = []
        self._retries: dict[str, str | None] = {}  # The tool of each directive; None is any.
        self._seen: set[str] = set()
        self._unanswered: dict[str, Instruction] = {}
        self._occurrences: dict[str, int] = {}
        self._heartbeat_at = 0.0

    def record(self, kind: type[Event], at: float | None = None, /, **fields: Any) -> None:
        with self.lock:
            if self.budget.max_idle is not None and kind is not Heartbeat:
                self.check_clock()
            if firings := self.events.add(kind, at, fields):
                self._act_on(firings)
            if self.waits_on_people and not self.folded.waiting:
                self.record(Waiting)

    def report(self, rule: str, cause: str, *actions: str, **fields: Any) -> int:
        """Open an incident over something that no rule covers. Returns its occurrence."""
        with self.lock:
            occurrence = self._occurrences[rule] = self._occurrences.get(rule, 0) + 1
            self._record_firing(rule, cause, actions, occurrence=occurrence, **fields)
            return occurrence

    def escalate(self, action: QueuedAction, cause: str) -> None:
        """Ask for a person on the incident that the action came from."""
        self._record_firing(action.order.rule, cause, [ESCALATE], occurrence=action.occurrence)

    def _record_firing(self, rule: str, cause: str, actions: Iterable[str], **fields: Any) -> None:
        short = tuple(
            action if len(action) <= MAX_NAME_LENGTH else action.partition("(")[0]
            for action in actions
        )
        step = self.folded.steps
        self.record(RuleFired, rule=rule, cause=cause, actions=short, step=step, **fields)
        self.backend.send_soon()

    def expect(self, order: Instruction) -> bool:
        """Take charge of a directive, unless that has been done before."""
        with self.lock:
            if order.id in self._seen or self.folded.finish:
                return False
            self._seen.add(order.id)
            self._unanswered[order.id] = order
            return True

    def answer(self, order: Instruction, status: str, detail: str | None = None) -> None:
        with self.lock:
            if self._unanswered.pop(order.id, None):
                self.record(ActionResult, directive_id=order.id, status=status, detail=detail)
                self.backend.send_soon()

    def decline_the_rest(self) -> None:
        untaken = {"nudge": "take_nudges()", "switch_model": "run.model"}
        for order in list(self._unanswered.values()):
            how = f", without using {untaken[order.action]}" if order.action in untaken else ""
            self.answer(order, "declined", f"the run ended first{how}")

    def _act_on(self, firings: Sequence[Firing]) -> None:
        for firing in firings:
            self.backend.note_firing(self.id, firing)
            rule, name, occurrence = firing.rule, firing.name, firing.occurrence
            if self.backend.should_report(firing):
                self._record_firing(
                    name,
                    firing.cause,
                    map(str, [*firing.actions, *([ESCALATE] if rule.escalates else [])]),
                    occurrence=occurrence,
                    severity=rule.severity,
                    page=rule.page,
                    tool=firing.subject or None,
                )
            for action in firing.actions:
                order = self.new_order(name, occurrence, action, firing.cause, firing.tool)
                self.act(order, occurrence)

    def act(self, order: Instruction, occurrence: int = 1) -> None:
        """Carry out an automatic action, unless an operator or the breaker has suspended it."""
        if (suspension := self.backend.suspension_of(order.rule)) and self.expect(order):
            self.answer(order, "declined", suspension.explanation)
        self._carry_out(order, occurrence)

    def new_order(
        self, rule: str, occurrence: int, action: Action, reason: str, tool: str | None
    ) -> Instruction:
        run_id = self.id
        identity = directive_id(run_id, rule, occurrence, action.name)
        return Instruction(identity, run_id, action.name, rule, reason, action.argument, tool)

    def _carry_out(self, order: Instruction, occurrence: int = 1) -> None:
        if not self.expect(order):
            return
        action = order.action
        if action == KILL:
            self._kills.append(order)
            self.halt(RunKilled(order.run_id, order.rule, order.reason))
            if self.has_stopped:
                self.confirm_stop()
        elif action == RETRY:
            self._arm_retries(order)
        elif action == "nudge":
            advice = f"This is not going well ({order.reason}). Try a different approach, or stop."
            self.nudges.append((order.argument or advice, order))
        elif action == "switch_model":
            self.switches.append(order)
        elif action in (APPROVE, DENY):
            if order.argument in self.decisions:
                self.decisions[order.argument] = order
                self.notify()
            else:
                self.answer(order, "declined", "the run was no longer waiting")
        elif (steps := steps_undone_by(order)) or action in (ASK_APPROVAL, "compact_memory"):
            self.queued.append(
                QueuedAction(order, occurrence, max(0, self.undo_log.length - steps))
            )
        else:
            self.answer(order, "declined", "this version of the SDK does not know the action")

    def _arm_retries(self, order: Instruction) -> None:
        tool = self._tools.get(order.tool or "")
        if order.tool and not (tool and tool.idempotent):
            self.answer(order, "declined", f"{order.tool} is not declared idempotent")
        else:
            self._retries[order.id] = order.tool
            which = order.tool or "idempotent tools"
            self.answer(order, "applied", f"failed calls of {which} are retried")

    def retries(self, tool: Tool) -> bool:
        with self.lock:
            return tool.idempotent and not {tool.name, None}.isdisjoint(self._retries.values())

    def halt(self, stop: RunKilled) -> None:
        """The agent learns of it when it next calls in, or at once if it is awaiting."""
        with self.lock:
            self.stop = self.stop or stop
            self.notify()
            for child in self.children.copy():
                with child.lock:
                    child.halt(RunKilled(child.id, "parent_stopped", str(stop)))
                    child.interrupt_if_stopped()

    def exhaust(self, limit: tuple[str, str] | None) -> None:
        """Stop the run if its budget named a limit."""
        with self.lock:
            if limit and not self.stop and not self.folded.finish:
                self.halt(BudgetSpent(self.id, *limit))
                self.report(*limit)

    def confirm_stop(self) -> None:
        with self.lock:
            self.has_stopped = True
            while self._kills:
                self.answer(self._kills.pop(0), "applied")

    def raise_if_stopped(self) -> None:
        if stop := self.stop:
            self.confirm_stop()
            raise type(stop)(*stop.args)

    def notify(self) -> None:
        """Something that the agent may be waiting for has changed."""
        with self.lock:
            while self.waiters:
                self.waiters.pop().set_result(None)

    def interrupt_if_stopped(self) -> None:
        if self.stop and self.interrupt and not self.has_stopped:
            self.interrupt()

    def check_clock(self) -> None:
        run, now = self.folded, self.backend.clock()
        with self.lock:
            if run.next_check <= now:
                self._act_on(self.backend.rules.judge.advance(run, now))
            self.exhaust(self.budget.idled_out(run, now))

    def take_standing(self, tool: str | None) -> None:
        """Apply the orders that stand for every run, or for those that use this tool."""
        with self.lock:
            for standing in self.backend.orders.standing:
                is_for_runs = standing.action != PAUSE and standing.tool == tool
                if is_for_runs and standing.covers(self.folded):
                    self._carry_out(standing.for_run(self.id))

    def follow(self, ended: Iterable[Standing]) -> None:
        """The standing orders have changed."""
        with self.lock:
            for standing in ended:
                order = standing.for_run(self.id)
                if self._retries.pop(order.id, False) is not False:
                    self._seen.discard(order.id)  # A suspension that is lifted brings it back.
            for tool in {None, *(call.tool for call in self.open_calls.values())}:
                self.take_standing(tool)
            self.notify()

    def receive(self, order: Instruction) -> None:
        with self.lock:
            self._carry_out(order)
            self.interrupt_if_stopped()

    def tick(self) -> None:
        with self.lock:
            if self.folded.finish:
                return
            now = self.backend.clock()
            for number, call in list(self.open_calls.items()):
                if not call.is_announced and now - call.started_at >= ANNOUNCE_CALLS_AFTER:
                    call.is_announced = True
                    fields = {"tool": call.tool, "call_id": number, "args": call.args}
                    self.record(ToolStarted, call.started_at, **fields)
            self.check_clock()
            if now >= self._heartbeat_at:
                self._heartbeat_at = now + HEARTBEAT_SECONDS
                self.record(Heartbeat)
            self.interrupt_if_stopped()

    def after_fork(self) -> None:
        self.lock, self.interrupt, self.is_acting = threading.RLock(), None, False
        self.waiters = set()
        self.events.renumber()
