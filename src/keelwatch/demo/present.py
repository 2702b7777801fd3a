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
from keelwatch.demo.fleet import Call, Consistency, Fleet, Plan, Thought

# The web is slow for the first minutes of each half hour.
_SLOW_WEB_LASTS, _SLOW_WEB_EVERY = 6 * 60, 30 * 60
# After a rollback, the customers who were let down try again.
_RUSH_LASTS, _RUSH_FACTOR = 30, 24
_DOUBT = Consistency(0.31, "Three samples of the answer name three different menus")

_planned: ContextVar[Call] = ContextVar("planned_call")


class ToolError(Exception):
    pass


@dataclass
class _Series:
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
        self._refunds = _Series(lambda: agents.plan(self._refund_release), 0, 6)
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
            _Series(lambda: agents.plan(fleet.SUPPORT_RELEASE), 1, 12),
            _Series(self._research, 0, 15),
            _Series(agents.loop, 0, 8 * 60),
            _Series(partial(agents.support, _DOUBT), 2, 5 * 60),
            _Series(lambda: agents.refund(self._refund_release, 1240), 5, 20 * 60),
        )
        while not self._stopping.wait(0.1):
            for series in schedule:
                if series.due <= self._age:
                    is_rush = series is self._refunds and self._age < self._rush_until
                    series.due = self._age + series.every / (_RUSH_FACTOR if is_rush else 1)
                    self._launch(series.plan())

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
                for move in plan.moves:
                    self._make(move, plan, run)
            except keelwatch.CallBlocked:
                run.output = "I could not get this approved, so a colleague will write to you."
                return
            run.output = plan.answer
            if plan.failure:
                run.fail(plan.failure)
            if plan.user_verified is not None:
                run.feedback(user_verified=plan.user_verified)

    def _make(self, move: Thought | Call | Consistency, plan: Plan, run: "keelwatch.Run") -> None:
        if isinstance(move, Thought):
            run.check()
            time.sleep(move.seconds)
            run.take_nudges()
            run.model_call(**move.usage(plan.release))
        elif isinstance(move, Call):
            _planned.set(move)
            with suppress(ToolError):
                self._tools[plan.release, move.tool](**move.args)
        else:
            run.score("self_consistency", move.value, move.reason)

    @staticmethod
    def _use_tool(**_: Any) -> object:
        call = _planned.get()
        time.sleep(call.seconds)
        if call.error:
            _planned.set(replace(call, error=None, result="ok"))  # A retry would succeed.
            raise ToolError(call.error)
        return call.result
