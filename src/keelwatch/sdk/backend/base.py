"""What a run needs from outside itself: rules, a clock, orders, and somewhere to send events."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any, Protocol

from keelwatch.rules.actions import ACTIONS, Action
from keelwatch.rules.agent_policy import AgentPolicy
from keelwatch.rules.firing import Firing
from keelwatch.rules.orders import PAUSE, Instruction, Orders, Standing, Suspended
from keelwatch.rules.run_judge import RunJudge
from keelwatch.sdk.tools import Backoff, Call

log = logging.getLogger("keelwatch")

TICK_SECONDS = 0.25
_FEWEST_STEPS_KEPT = 16


class Watched(Protocol):
    """A live run, as the background threads see it."""

    def tick(self) -> None: ...
    def receive(self, order: Instruction) -> None: ...
    def follow(self, ended: Iterable[Standing]) -> None: ...
    def after_fork(self) -> None: ...


def steps_undone_by(action: Action | Instruction) -> int:
    name = action.name if isinstance(action, Action) else action.action
    if name == "rollback_steps":
        return int(action.argument or 0)
    return 2 if name == "rollback_last_two_steps" else 0


class Rules:
    """The agent's own file decides, but one with no constraints leaves those to the server."""

    def __init__(self, own: AgentPolicy | None, served: AgentPolicy | None) -> None:
        policy = own or served or AgentPolicy()
        self.judge = RunJudge(policy)
        self.are_a_fallback = own is None and served is None
        strict = own if own and "constraints" in own.model_fields_set else served
        self.prices = (policy if policy.prices or not served else served).price_list
        self.has_loaded_constraints = strict is not None
        self.constraints = strict.constraints if strict else {}
        rules = [rule for book in (policy, served) if book for rule in book.run_rules.values()]
        deepest = max((steps_undone_by(a) for rule in rules for a in rule.action), default=0)
        self.steps_kept = max(_FEWEST_STEPS_KEPT, 3 * deepest)


class Backend:
    """By itself it has no server: rules act, and events go nowhere."""

    reaches_operators = False
    # Stand-ins for a tool's function, and for the client's approver and backoff.
    intercept: Callable[[Call], Callable[[], Any] | None] | None = None
    approver: Callable[[Call | None], Any] | None = None
    backoff: Backoff | None = None

    def __init__(
        self, own: AgentPolicy | None, clock: Callable[[], float], rules: Rules | None = None
    ) -> None:
        self.clock = clock
        self.rules = rules or Rules(own, None)
        self.orders = Orders()
        self.runs: dict[str, Watched] = {}
        self._own = own
        self._lock = threading.Lock()
        self._is_ticking = False

    def send(self, line: bytes) -> None:
        """Take one event as JSON, without waiting."""

    def send_soon(self) -> None:
        """What was just sent should not wait for company."""

    def note(self, run_id: str, firing: Firing) -> None:
        """A rule fired in this process."""

    def should_report(self, firing: Firing) -> bool:
        """A server that was out of reach may not want the built-in rules, but must hear of harm."""
        if self.reaches_operators and self.rules.are_a_fallback:
            return any(ACTIONS[action.name].needs_one_run for action in firing.actions)
        return not firing.rule.is_shadow

    @property
    def is_ready(self) -> bool:
        return True

    def wait_for_rules(self) -> None:
        """May block, briefly."""

    def add_run(self, run_id: str, run: Watched) -> None:
        with self._lock:
            self.runs[run_id] = run
            if not self._is_ticking:
                self._is_ticking = True
                threading.Thread(
                    target=self._keep_ticking, name="keelwatch-tick", daemon=True
                ).start()

    def remove_run(self, run_id: str, run: Watched) -> None:
        with self._lock:
            if self.runs.get(run_id) is run:
                del self.runs[run_id]

    def deliver(self, directives: Iterable[Instruction]) -> None:
        for directive in directives:
            if run := self.runs.get(directive.run_id):
                run.receive(directive)

    def take_orders(self, orders: Orders, served: AgentPolicy | None) -> None:
        if served:
            self.rules = Rules(self._own, served)
        before, self.orders = self.orders.standing, orders
        if before != orders.standing:
            lasting = {order.occurrence for order in orders.standing}
            ended = [order for order in before if order.occurrence not in lasting]
            for run in self.runs.copy().values():
                run.follow(ended)
        self.deliver(orders.directives)

    def suspension_of(self, rule: str) -> Suspended | None:
        covering = (s for s in self.orders.suspended if s.rule in (None, rule))
        return next((s for s in covering if self._lasts(s.until)), None)

    def pause(self) -> Standing | None:
        for order in self.orders.standing:
            if order.action == PAUSE and self._lasts(order.until):
                return order
        return None

    def _lasts(self, until: float | None) -> bool:
        return until is None or self.clock() < until

    def after_fork(self) -> None:
        """The parent goes on watching its own runs, and none of its threads is here."""
        for run in self.runs.values():
            run.after_fork()
        self._lock, self.runs, self._is_ticking = threading.Lock(), {}, False

    def _keep_ticking(self) -> None:
        while True:
            time.sleep(TICK_SECONDS)
            with self._lock:
                runs = list(self.runs.values())
                if not runs:
                    self._is_ticking = False
                    return
            for run in runs:
                try:
                    run.tick()
                except Exception:
                    log.exception("Keelwatch could not check on a run")
