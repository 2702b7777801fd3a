"""The way into the SDK."""

import logging
import os
import time
from collections.abc import Callable, Mapping
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar, overload
from uuid import uuid4
from weakref import WeakSet

import msgspec

from keelwatch.rules.agent_policy import load_for_agent
from keelwatch.runs.events import Feedback
from keelwatch.runs.state import DEFAULT_ENVIRONMENT, DEFAULT_SERVICE
from keelwatch.sdk.backend.base import Backend
from keelwatch.sdk.backend.recording import current_recording
from keelwatch.sdk.memory import Memory
from keelwatch.sdk.otel import keep_spans_from_counting
from keelwatch.sdk.run import Run, current_run
from keelwatch.sdk.runtime.budget import Budget
from keelwatch.sdk.runtime.events import EventWriter
from keelwatch.sdk.runtime.live_run import LiveRun
from keelwatch.sdk.runtime.outside_a_run import HeldBack, take_alone
from keelwatch.sdk.runtime.slow_actions import Approvals, SlowActions
from keelwatch.sdk.runtime.steps import Steps
from keelwatch.sdk.sync_async import AWAITING, BLOCKING, Mode, is_async, run_sync
from keelwatch.sdk.threads import in_thread
from keelwatch.sdk.tools import Approver, Backoff, Call, Tool, argument_reader, is_unguarded
from keelwatch.sdk.values import as_json, as_labels, as_name
from keelwatch.sdk.verifier import Review, Verifier

if TYPE_CHECKING:
    from keelwatch.sdk.backend.server import ServerBackend

log = logging.getLogger("keelwatch")

Function = TypeVar("Function", bound=Callable[..., Any])

_backends: WeakSet[Backend] = WeakSet()


def _after_fork() -> None:
    for backend in _backends:
        backend.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


class Client:
    """One for each service in a process. docs/sdk.md lists the settings.

    A mistake in them raises here. After that, the SDK raises only to carry out an action.
    """

    def __init__(
        self,
        agent: str | None = None,
        *,
        service: str | None = None,
        release: str | None = None,
        environment: str | None = None,
        labels: Mapping[str, object] | None = None,
        url: str | None = None,
        token: str | None = None,
        offline: bool = False,
        rules: str | os.PathLike[str] | None = None,
        require_constraints: bool = False,
        verifier: Verifier | None = None,
        backoff: Backoff | None = None,
        approver: Approver | None = None,
        approval_timeout: float = 900.0,
        send_content: bool = True,
        buffer_bytes: int = 32 * 2**20,
        startup_wait: float = 0.5,
        tracer_provider: object = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.tools: dict[str, Tool] = {}
        self._identity = {
            "agent": as_name(agent),
            "service": as_name(service),
            "release": as_name(release),
            "environment": as_name(environment),
        }
        self._service = as_name(service) or as_name(agent) or DEFAULT_SERVICE
        self._labels = dict(labels or {})
        self._requires_constraints = require_constraints
        self._verifier = verifier
        self._backoff = backoff or Backoff()
        self._approvals = Approvals(approval_timeout, approver)
        self._sends_content = send_content
        self._has_warned_of_no_run = False
        if tracer_provider:
            keep_spans_from_counting(current_run, tracer_provider)

        rules = rules or os.environ.get("KEELWATCH_RULES")
        self._own = load_for_agent(Path(rules).expanduser()) if rules else None
        url = (url or os.environ.get("KEELWATCH_URL", "")).strip()
        token = (token or os.environ.get("KEELWATCH_TOKEN", "")).strip()
        self._server: ServerBackend | None = None
        if not offline and (url or token):
            from keelwatch.sdk.backend import server  # It loads httpx.

            settings = server.ServerSettings(
                url=url,
                token=token,
                service=self._service,
                environment=as_name(environment) or DEFAULT_ENVIRONMENT,
                buffer_bytes=buffer_bytes,
                startup_wait=startup_wait,
            )
            self._server = server.ServerBackend(self._own, clock, settings)
        self._is_unconfigured = not offline and self._server is None
        self._backend = self._server or Backend(self._own, clock)
        _backends.add(self._backend)

    def run(
        self,
        run_id: str | None = None,
        *,
        input: object = None,  # noqa: A002 (the event's own name for it)
        agent: str | None = None,
        session_id: str | None = None,
        labels: Mapping[str, object] | None = None,
        max_steps: int | None = None,
        max_idle: float | None = None,
        max_tokens: int | None = None,
        max_cost: float | None = None,
        model: str | None = None,
        state: dict[str, Any] | None = None,
        memory: Memory | None = None,
    ) -> Run:
        """One task, or one turn of a conversation. Inside another run, it is that run's child."""
        budget = Budget(
            max_steps=max_steps, max_idle=max_idle, max_tokens=max_tokens, max_cost=max_cost
        )
        parent = current_run()
        identity = self._identity | {"parent_run_id": parent.id if parent else None}
        inherited = parent.steps.live.folded if parent else None
        if agent:
            identity |= {"agent": as_name(agent), "service": self._service}
        all_labels = {**(inherited.labels if inherited else {}), **self._labels, **(labels or {})}
        opening = {
            "input": None if input is None else as_json(input),
            "session_id": as_name(session_id) or (inherited.session_id if inherited else None),
            "labels": as_labels(all_labels),
        }
        backend = self._backend_in_use()
        steps = self._steps(backend, as_name(run_id), identity, budget, state, memory, input)
        return Run(steps, parent, opening, model)

    def _backend_in_use(self) -> Backend:
        if recording := current_recording():
            recording.fall_back_on(self._own)
            return recording
        if self._is_unconfigured:
            self._is_unconfigured = False
            log.warning("KEELWATCH_URL and KEELWATCH_TOKEN are not set: rules act, nothing is sent")
        return self._backend

    def _steps(
        self,
        backend: Backend,
        run_id: str | None,
        identity: dict[str, Any],
        budget: Budget,
        state: dict[str, Any] | None = None,
        memory: Memory | None = None,
        task: object = None,
    ) -> Steps:
        told = {name: value for name, value in identity.items() if value}
        events = EventWriter(
            backend, run_id or uuid4().hex, told, sends_content=self._sends_content
        )
        review = Review(self._verifier, task) if self._verifier else None
        live = LiveRun(backend, events, budget, {} if state is None else state, self.tools)
        if review:
            live.undo_log.on_undone.append(lambda _: review.forget_latest())
        slow_actions = SlowActions(live, self._approvals, memory)
        return Steps(
            live, slow_actions, review, backend.backoff or self._backoff, self._requires_constraints
        )

    @overload
    def tool(self, function: Function, /) -> Function: ...
    @overload
    def tool(
        self,
        /,
        *,
        name: str | None = None,
        idempotent: bool = False,
        read_only: bool = False,
        compensate: Callable[[Call], object] | None = None,
        timeout: float | None = None,
        server: str | None = None,
    ) -> Callable[[Function], Function]: ...
    def tool(self, function: Any = None, /, *, name: str | None = None, **declared: Any) -> Any:
        """Make each call of a function, sync or async, a step of the current run."""
        if function is None:
            return partial(self.tool, name=name, **declared)
        own_name = getattr(function, "__name__", type(function).__name__)
        tool = self.declare(name or own_name, **declared)
        read_arguments = argument_reader(function)

        def guarded(*args: Any, **kwargs: Any) -> Any:
            work = partial(function, *args, **kwargs)
            if is_unguarded(tool.name):
                return work()
            return run_sync(self.step(BLOCKING, tool, read_arguments(args, kwargs), work))

        async def guarded_async(*args: Any, **kwargs: Any) -> Any:
            work = partial(function, *args, **kwargs)
            if is_unguarded(tool.name):
                return await work()
            return await self.step(AWAITING, tool, read_arguments(args, kwargs), work)

        return wraps(function)(guarded_async if is_async(function) else guarded)

    def declare(
        self,
        name: str,
        *,
        idempotent: bool = False,
        read_only: bool = False,
        compensate: Callable[[Call], object] | None = None,
        timeout: float | None = None,
        server: str | None = None,
    ) -> Tool:
        """Say what `tool` would of a tool that an adapter calls, such as one from an MCP server."""
        name = as_name(name) or "unnamed"
        tool = self.tools[name] = Tool(
            name, idempotent, read_only, compensate, timeout, as_name(server)
        )
        return tool

    async def step(
        self, mode: Mode, tool: Tool, args: dict[str, Any], work: Callable[[], Any]
    ) -> Any:
        """One guarded call, for the decorator and the adapters."""
        if run := current_run():
            return await run.steps.take(mode, tool, args, work)
        return await self._step_outside_a_run(mode, tool, args, work)

    async def _step_outside_a_run(
        self, mode: Mode, tool: Tool, args: dict[str, Any], work: Callable[[], Any]
    ) -> Any:
        if not self._has_warned_of_no_run:
            self._has_warned_of_no_run = True
            log.warning("%s was called outside a run. In a thread, use run.bind()", tool.name)
        backend = self._backend_in_use()
        if not backend.is_ready:
            await mode.wait(in_thread(backend.wait_for_rules), None)
        held_back = HeldBack(backend)
        steps = self._steps(held_back, None, self._identity, Budget())
        return await take_alone(steps, held_back, as_labels(self._labels), mode, tool, args, work)

    def feedback(self, run_id: str, *, user_verified: bool) -> None:
        """A person's verdict on a run, at any later time and from any process."""
        backend, name = self._backend_in_use(), as_name(run_id) or ""
        verdict = Feedback(
            run_id=name, id=uuid4().hex, time=backend.clock(), user_verified=bool(user_verified)
        )
        backend.send(msgspec.json.encode(verdict))

    @property
    def dropped(self) -> int:
        """Events that were lost to a full buffer, rejected by the server, or unsent at `close`."""
        return self._server.dropped if self._server else 0

    def flush(self, timeout: float | None = None) -> bool:
        """Wait until the server has the events so far. If False, they are kept and sent later.

        With no timeout it waits 5 seconds at most, and not at all for a server that is down.
        """
        if self._server is None:
            return True
        return self._server.flush(
            5.0 if timeout is None else timeout, is_patient=timeout is not None
        )

    def close(self, timeout: float = 5.0) -> None:
        """Flush, and stop the background threads. This happens by itself at exit."""
        if self._server:
            self._server.close(timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
