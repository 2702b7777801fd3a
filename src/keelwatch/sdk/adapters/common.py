"""What every adapter does the same way."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from time import perf_counter
from typing import Any

from keelwatch.sdk.client import Client
from keelwatch.sdk.run import Run
from keelwatch.sdk.sync_async import AWAITING, Mode
from keelwatch.sdk.tools import Tool, unguarded
from keelwatch.sdk.values import as_name, as_text


class ToolError(Exception):
    """Carries a failure that the framework returned as a result, so that it counts as one."""

    def __init__(self, text: object, result: object) -> None:
        super().__init__(as_text(text))
        self.result = result


async def guarded_call(
    client: Client,
    mode: Mode,
    name: str,
    args: dict[str, Any],
    work: Callable[[], Any],
    control_flow: tuple[type[BaseException], ...] = (),
) -> Any:
    """One step, under the declaration of that name. A `@watch.tool` inside adds no second one."""

    def call() -> Any:
        with unguarded(name):
            return work()

    async def call_async() -> Any:
        with unguarded(name):
            return await work()

    tool = replace(
        client.tools.get(name) or Tool(as_name(name) or "unnamed"), control_flow=control_flow
    )
    return await client.step(mode, tool, args, call_async if mode is AWAITING else call)


@dataclass
class Turn:
    usage: dict[str, Any] = field(default_factory=dict)


@contextmanager
def counting_model_call(run: Run, model: str | None) -> Iterator[Turn]:
    """Reports the model call in this block, with the usage that the block sets or its error."""
    turn, began = Turn(), perf_counter()
    try:
        yield turn
    except Exception as error:
        run.model_call(model=model, error=error, duration_ms=(perf_counter() - began) * 1000)
        raise
    usage: dict[str, Any] = {"model": model} | turn.usage
    run.model_call(**usage, duration_ms=(perf_counter() - began) * 1000)
