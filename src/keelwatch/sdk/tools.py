"""What is declared about a tool, and what is known of one call."""

import inspect
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

_ANY_TOOL = "*"
_unguarded: ContextVar[str | None] = ContextVar("keelwatch_unguarded", default=None)
# The agent's own random numbers may be seeded, and a fleet must not retry in step.
_jitter = random.SystemRandom()


@dataclass(slots=True)
class Call:
    """One call of a tool, as a compensation, an approver or a recording sees it."""

    tool: str
    args: dict[str, Any]
    result: Any = None
    # It timed out or lost its connection, so it may have taken effect without giving a result.
    is_uncertain: bool = False


# Gets the call that needs approval, or None where a rule paused the run. Only True approves.
Approver = Callable[[Call | None], Any]
Intercept = Callable[[Call], Callable[[], Any] | float | None]


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    idempotent: bool = False
    read_only: bool = False
    compensate: Callable[[Call], object] | None = None
    timeout: float | None = None
    server: str | None = None
    # The exceptions with which a framework steers itself. They are no failures.
    control_flow: tuple[type[BaseException], ...] = ()

    def __post_init__(self) -> None:
        if self.timeout is not None and not 0 < self.timeout < 10**6:
            raise ValueError(f"the timeout of {self.name} must be seconds, above 0")
        if self.read_only and self.compensate:
            raise ValueError(f"{self.name} is read-only, so it has nothing to compensate")


@dataclass(frozen=True, kw_only=True)
class Backoff:
    """How `retry_with_backoff` waits: about `first` seconds, doubling up to `longest`."""

    retries: int = 3
    first: float = 0.5
    longest: float = 10.0

    def __post_init__(self) -> None:
        if not (0 <= self.retries <= 100 and self.first >= 0 and self.longest >= 0):
            raise ValueError("a backoff has 0 to 100 retries, and no negative waits")

    def delay(self, retry: int) -> float:
        return min(self.longest, self.first * 2.0**retry) * _jitter.uniform(0.5, 1.0)


def argument_reader(function: Callable[..., Any]) -> Callable[..., dict[str, Any]]:
    """Names a call's arguments, so that f(1), f(x=1) and a default of 1 are the same call."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "args")
    defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
    receiver = names[0] if names[:1] in (["self"], ["cls"]) else None

    def read(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        named = {**defaults, **dict(zip(names, args, strict=False)), **kwargs}
        if len(args) > len(names):
            named[rest] = args[len(names) :]
        if receiver:
            named.pop(receiver, None)
        return named

    return read


@contextmanager
def unguarded(tool: str = _ANY_TOOL) -> Iterator[None]:
    """Calls in this block are no steps: an adapter has them in hand, or they undo a step."""
    token = _unguarded.set(tool)
    try:
        yield
    finally:
        _unguarded.reset(token)


def is_unguarded(tool: str = _ANY_TOOL) -> bool:
    return _unguarded.get() in (tool, _ANY_TOOL)
