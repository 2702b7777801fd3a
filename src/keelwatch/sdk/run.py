"""One task of an agent, as its code sees it."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar, Token, copy_context
from functools import partial, wraps
from types import TracebackType
from typing import Any, ParamSpec, Self, TypeVar

from keelwatch.runs.events import Event, Feedback, ModelCall, RunFinished, RunStarted, Score
from keelwatch.sdk.errors import RunKilled
from keelwatch.sdk.otel import keep_spans_from_counting
from keelwatch.sdk.runtime.endings import ending
from keelwatch.sdk.runtime.events import checked
from keelwatch.sdk.runtime.steps import Steps
from keelwatch.sdk.sync_async import AWAITING, BLOCKING, Mode, call_soon, mode_of_caller, run_sync
from keelwatch.sdk.usage import read_usage
from keelwatch.sdk.values import as_json, as_name, as_text, describe_error

log = logging.getLogger("keelwatch")

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_current: ContextVar["Run | None"] = ContextVar("keelwatch_run", default=None)


def current_run() -> "Run | None":
    """The run whose `with` block this code is in. A task that outlives a kill still sees it."""
    run = _current.get()
    return run if run and (run.status in ("running", "waiting") or run.steps.live.stop) else None


class Run:
    """Made by `Client.run`, and used once, in `with` or `async with`."""

    def __init__(
        self, steps: Steps, parent: "Run | None", opening: dict[str, Any], model: str | None
    ) -> None:
        self.steps = steps
        self._live = live = steps.live
        self.id = live.id
        self.parent = parent
        self.state = live.undo_log.state
        """Checkpointed before each step, and restored in place by a rollback."""
        self.output: Any = None
        self._opening = opening
        self._model = model
        self._switched_to: Any = None
        self._failure: str | None = None
        self._token: Token[Run | None] | None = None
        self._task: asyncio.Task[Any] | None = None
        self._was_interrupted = False

    @property
    def status(self) -> str:
        return self._live.folded.status

    @property
    def model(self) -> str | None:
        """The model to use now: the one given to `Client.run`, until `switch_model` acts."""
        self.switched_model(str)
        return self._model

    def switched_model(self, look_up: Callable[[str], Any]) -> Any:
        """What `look_up` gave for the model that `switch_model` named. None before any switch."""
        live = self._live
        with live.lock:
            while live.switches:
                order = live.switches.pop(0)
                try:
                    self._switched_to = look_up(str(order.argument))
                except Exception as error:
                    live.answer(order, "failed", f"no such model ({type(error).__name__})")
                else:
                    self._model = order.argument
                    live.answer(order, "applied", f"now using {order.argument}")
        return self._switched_to

    def take_nudges(self) -> list[str]:
        """Messages for the model's next turn. Each is handed over once."""
        with self._live.lock:
            nudges, self._live.nudges = self._live.nudges, []
            for _, order in nudges:
                if order:
                    self._live.answer(order, "applied")
        return [text for text, _ in nudges]

    def check(self) -> None:
        """Carry out whatever is due, as every tool call does first. Call it before a model turn."""
        run_sync(self.steps.slow_actions.carry_out_due(BLOCKING))

    async def acheck(self) -> None:
        await self.steps.slow_actions.carry_out_due(AWAITING)

    def checkpoint(self) -> None:
        """Undoing the next step returns `state` to this moment, not to just before its call."""
        with self._live.lock:
            self._live.undo_log.mark()

    def score(self, name: str, value: float, reason: str | None = None) -> None:
        self._record_checked(Score, name=name, value=value, reason=reason and as_text(reason))
        self._react()

    def model_call(
        self,
        reply: Result | None = None,
        *,
        model: str | None = None,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        cache_read_tokens: int | None = None,
        cache_write_tokens: int | None = None,
        cost_usd: float | None = None,
        duration_ms: float | None = None,
        error: BaseException | str | None = None,
    ) -> Result | None:
        """Count a model call, and hand its OpenAI or Anthropic reply back. Keywords override it."""
        given = {
            "model": as_name(model),
            "input_tokens": input_tokens,
            "output_tokens": output_tokens,
            "cache_read_tokens": cache_read_tokens,
            "cache_write_tokens": cache_write_tokens,
            "cost_usd": cost_usd,
            "duration_ms": duration_ms,
            "error": describe_error(error) if isinstance(error, BaseException) else error,
        }
        fields = {"model": self._model} | read_usage(reply)
        fields |= {name: value for name, value in given.items() if value is not None}
        call = checked(ModelCall, fields)
        if isinstance(call, ModelCall):
            self._count(call, fields)
        self._react()
        return reply

    def _count(self, call: ModelCall, fields: dict[str, Any]) -> None:
        backend, cost = self._live.backend, call.cost_usd
        if cost is None:
            cost = backend.rules.prices.cost_of(call, backend.clock())
        self._live.record(ModelCall, **{n: getattr(call, n) for n in fields} | {"cost_usd": cost})
        tokens = (call.input_tokens or 0) + (call.output_tokens or 0)
        run: Run | None = self
        while run:
            budget = run._live.budget
            if cost is None and tokens and budget.max_cost is not None and not budget.tokens:
                log.warning("%s has no known price, so max_cost needs cost_usd", call.model)
            with run._live.lock:
                run._live.exhaust(budget.spend(tokens, cost or 0.0))
            run = run.parent

    def unknown_tool(self, name: str, args: object = None) -> None:
        """Count a call of a tool that does not exist as a step."""
        run_sync(self.steps.refuse_unknown(mode_of_caller(), as_name(name) or "unnamed", args))

    def check_consistency(self, answer: object) -> float | None:
        """Have the verifier score this answer as `self_consistency`. None if it could not."""
        return run_sync(self._check_consistency(BLOCKING, answer))

    async def acheck_consistency(self, answer: object) -> float | None:
        return await self._check_consistency(AWAITING, answer)

    async def _check_consistency(self, mode: Mode, answer: object) -> float | None:
        review = self.steps.review
        score = await review.consistency(mode, answer) if review else None
        if score is not None:
            self._live.record(Score, name="self_consistency", value=score)
        await self.steps.slow_actions.carry_out_due(mode)
        return score

    def feedback(self, *, user_verified: bool) -> None:
        self._record_checked(Feedback, user_verified=user_verified)

    def fail(self, reason: str) -> None:
        """End as failed when the block ends, though nothing was raised."""
        self._failure = as_text(reason)

    def bind(self, function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
        """The function as part of this run, for a thread or a pool, which would not know of it."""
        context = copy_context()
        context.run(_current.set, self)

        @wraps(function)
        def bound(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
            return context.copy().run(function, *args, **kwargs)

        return bound

    def _record_checked(self, kind: type[Event], **fields: Any) -> None:
        if event := checked(kind, fields):
            self._live.record(kind, **{name: getattr(event, name) for name in fields})

    def _react(self) -> None:
        if not self._live.folded.finish:
            run_sync(self.steps.slow_actions.carry_out_due(mode_of_caller()))

    def __enter__(self) -> Self:
        live = self._live
        if self._token:
            raise RuntimeError("a run is used once. Call Client.run() again for the next")
        if not live.backend.is_ready:
            live.backend.wait_for_rules()
        keep_spans_from_counting(current_run)
        self._token = _current.set(self)
        live.record(RunStarted, **self._opening)
        live.backend.add_run(self.id, live)
        live.take_standing(None)
        if self.parent:
            with self.parent._live.lock:
                self.parent._live.children.add(live)
                if stop := self.parent._live.stop:
                    self.parent._live.halt(stop)
        return self

    async def __aenter__(self) -> Self:
        if not self._live.backend.is_ready:
            await asyncio.to_thread(self._live.backend.wait_for_rules)
        self._task, loop = asyncio.current_task(), asyncio.get_running_loop()
        self._live.interrupt = partial(call_soon, loop, self._interrupt)
        return self.__enter__()

    def _interrupt(self) -> None:
        """A slow action is not cut short: it ends by raising RunKilled itself."""
        live = self._live
        if self._task and not (self._was_interrupted or live.has_stopped or live.is_acting):
            self._was_interrupted = self._task.cancel()

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        run_sync(self._end(BLOCKING, error))

    async def __aexit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        task, self._task = self._task, None
        if task and self._was_interrupted:
            self._live.confirm_stop()
            if task.uncancel() == 0 and isinstance(error, asyncio.CancelledError):
                error = None
        await self._end(AWAITING, error)

    async def _end(self, mode: Mode, error: BaseException | None) -> None:
        """Raises RunKilled if the run was stopped, whatever the block made of that."""
        live = self._live
        is_wrapped_kill = live.has_stopped and isinstance(error, Exception | BaseExceptionGroup)
        is_childs_kill = live.stop and isinstance(error, RunKilled) and error.run_id != self.id
        try:
            if error is None or is_wrapped_kill or is_childs_kill:
                await self.steps.slow_actions.carry_out_due(mode, is_ending=True)
        except BaseException as raised:
            error = raised
            raise
        finally:
            if isinstance(error, RunKilled | asyncio.CancelledError) and live.stop:
                live.confirm_stop()
            self._close(*ending(live.stop if live.has_stopped else None, self._failure, error))

    def _close(self, status: str, reason: str | None) -> None:
        live = self._live
        output = None if self.output is None else as_json(self.output)
        with live.lock:
            live.decline_the_rest()
            live.record(RunFinished, status=status, reason=reason, output=output)
        live.backend.remove_run(self.id, live)
        live.backend.send_soon()
        if self.parent:
            with self.parent._live.lock:
                self.parent._live.children.discard(live)
                self.parent._live.is_safe_to_repeat &= live.is_safe_to_repeat
        with suppress(ValueError):  # A generator can end in another context than it began in.
            if self._token:
                _current.reset(self._token)
