"""What a run needs from outside itself: rules, a clock, orders, and somewhere to send events."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from typing import Protocol

from keelwatch.rules.actions import ACTIONS
from keelwatch.rules.agent_policy import AgentPolicy
from keelwatch.rules.firing import Firing
from keelwatch.rules.orders import PAUSE, Instruction, Orders, Standing, Suspended
from keelwatch.sdk.backend.active_rules import ActiveRules
from keelwatch.sdk.tools import Approver, Backoff, Intercept

log = logging.getLogger("keelwatch")

_TICK_SECONDS = 0.25


class WatchedRun(Protocol):
    """A live run, as the background threads see it."""

    def tick(self) -> None: ...
    def receive(self, order: Instruction) -> None: ...
    def follow(self, ended: Iterable[Standing]) -> None: ...
    def after_fork(self) -> None: ...


class Backend:
    """By itself it has no server: rules act, and events go nowhere."""

    reaches_operators = False
    # Whether the first run can begin without `wait_for_rules`.
    is_ready = True
    # A recording's replacements for a tool's function, and for the client's approver and backoff.
    intercept: Intercept | None = None
    approver: Approver | None = None
    backoff: Backoff | None = None

    def __init__(
        self, own: AgentPolicy | None, clock: Callable[[], float], rules: ActiveRules | None = None
    ) -> None:
        self.clock = clock
        self.rules = rules or ActiveRules(own, None)
        self.orders = Orders()
        self.runs: dict[str, WatchedRun] = {}
        self._own = own
        self._lock = threading.Lock()
        self._is_ticking = False

    def send(self, line: bytes) -> None:
        """Take one event as JSON, without waiting."""

    def send_soon(self) -> None:
        """What was just sent should not wait for a batch to fill."""

    def note_firing(self, run_id: str, firing: Firing) -> None:
        """A rule fired in this process."""

    def should_report(self, firing: Firing) -> bool:
        """Built-in rules that stand in for an absent server's are reported only where they act."""
        if self.reaches_operators and self.rules.are_a_fallback:
            return any(ACTIONS[action.name].needs_one_run for action in firing.actions)
        return not firing.rule.is_shadow

    @property
    def is_nearly_full(self) -> bool:
        return False

    def wait_for_rules(self) -> None:
        """May block, briefly."""

    def add_run(self, run_id: str, run: WatchedRun) -> None:
        with self._lock:
            self.runs[run_id] = run
            if not self._is_ticking:
                self._is_ticking = True
                threading.Thread(target=self._tick, name="keelwatch-tick", daemon=True).start()

    def remove_run(self, run_id: str, run: WatchedRun) -> None:
        with self._lock:
            if self.runs.get(run_id) is run:
                del self.runs[run_id]

    def deliver(self, directives: Iterable[Instruction]) -> None:
        for directive in directives:
            if run := self.runs.get(directive.run_id):
                run.receive(directive)

    def take_orders(self, orders: Orders, served: AgentPolicy | None) -> None:
        if served:
            self.rules = ActiveRules(self._own, served)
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

    def _tick(self) -> None:
        """Lets time pass for each live run, for as long as there is one."""
        while True:
            time.sleep(_TICK_SECONDS)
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
