"""The fleet's live runs. They use the SDK, so kills, retries and rollbacks really happen."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import keelwatch
from keelwatch.demo import fleet
from keelwatch.demo.fleet import Consistency, Fleet, ModelCall, Plan, ToolCall

# The web is slow for the first minutes of each half hour.
_SLOW_WEB_LASTS, _SLOW_WEB_EVERY = 6 * 60, 30 * 60
# After a rollback, the customers who were let down try again.
_RUSH_LASTS, _RUSH_FACTOR = 30, 24
_INCONSISTENT = Consistency(0.31, "Three samples of the answer name three different menus")

_planned: ContextVar[ToolCall] = ContextVar("planned_call")


class ToolError(Exception):
    pass


@dataclass
class _Recurring:
    """Runs that start at regular times, in seconds since the fleet went live."""

    plan: Callable[[], Plan]
    due: float
    every: float


class LiveFleet:
    def __init__(self, agents: Fleet, url: str, token: str, stopping: threading.Event) -> None:
        self._agents = agents
        self._stopping = stopping
        self._began = time.monotonic()
        self._refund_release = fleet.BAD_REFUND
        self._refunds = _Recurring(lambda: agents.plan(self._refund_release), 0, 6)
        self._rush_until = 0.0
        self._clients = {
            release: keelwatch.Client(
                release.service,
                release=release.name,
                environment=fleet.ENVIRONMENT,
                url=url,
                token=token,
            )
            for release in fleet.RELEASES
        }
        self._tools = {
            (release, tool): client.tool(
                name=tool.name,
                read_only=tool.read_only,
                idempotent=tool.read_only,
                server=tool.server,
            )(self._use_tool)
            for release, client in self._clients.items()
            for tool in fleet.TOOLS
        }

    def deploy(self, service: str, name: str) -> bool:
        """Send new runs to that release, if there is one."""
        release = next((r for r in fleet.RELEASES if (r.service, r.name) == (service, name)), None)
        if release and service == fleet.REFUND:
            self._refund_release, self._rush_until = release, self._age + _RUSH_LASTS
            self._refunds.due = 0
        return release is not None

    def run(self) -> None:
        """Until it is told to stop."""
        agents = self._agents
        schedule = (
            self._refunds,
            _Recurring(lambda: agents.plan(fleet.SUPPORT_RELEASE), 1, 12),
            _Recurring(self._research, 0, 15),
            _Recurring(agents.loop, 0, 8 * 60),
            _Recurring(partial(agents.support, _INCONSISTENT), 2, 5 * 60),
            _Recurring(lambda: agents.refund(self._refund_release, 1240), 5, 20 * 60),
        )
        while not self._stopping.wait(0.1):
            for recurring in schedule:
                if recurring.due <= self._age:
                    is_rush = recurring is self._refunds and self._age < self._rush_until
                    recurring.due = self._age + recurring.every / (_RUSH_FACTOR if is_rush else 1)
                    self._launch(recurring.plan())

    def close(self) -> None:
        for client in self._clients.values():
            client.close(timeout=1)

    @property
    def _age(self) -> float:
        return time.monotonic() - self._began

    def _research(self) -> Plan:
        is_slow = self._age % _SLOW_WEB_EVERY < _SLOW_WEB_LASTS
        return self._agents.plan(fleet.RESEARCH_RELEASE, slow_web=is_slow)

    def _launch(self, plan: Plan) -> None:
        threading.Thread(target=self._perform, args=(plan,), daemon=True).start()

    def _perform(self, plan: Plan) -> None:
        client = self._clients[plan.release]
        opening = client.run(
            plan.run_id, input=plan.task, session_id=plan.session_id, labels=plan.labels
        )
        with suppress(keelwatch.RunKilled), opening as run:
            try:
                for step in plan.steps:
                    self._take_step(step, plan, run)
            except keelwatch.CallBlocked:
                run.output = "I could not get this approved, so a colleague will write to you."
                return
            run.output = plan.answer
            if plan.failure:
                run.fail(plan.failure)
            if plan.user_verified is not None:
                run.feedback(user_verified=plan.user_verified)

    def _take_step(
        self, step: ModelCall | ToolCall | Consistency, plan: Plan, run: "keelwatch.Run"
    ) -> None:
        if isinstance(step, ModelCall):
            run.check()
            time.sleep(step.seconds)
            run.take_nudges()
            run.model_call(**step.usage(plan.release))
        elif isinstance(step, ToolCall):
            _planned.set(step)
            with suppress(ToolError):
                self._tools[plan.release, step.tool](**step.args)
        else:
            run.score("self_consistency", step.value, step.reason)

    @staticmethod
    def _use_tool(**_: Any) -> object:
        call = _planned.get()
        time.sleep(call.seconds)
        if call.error:
            _planned.set(replace(call, error=None, result="ok"))  # A retry would succeed.
            raise ToolError(call.error)
        return call.result
