"""Runs sub-agents side by side as child runs, each once those that it depends on are done."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import Any, Literal

from keelwatch.sdk.client import Client
from keelwatch.sdk.errors import RunKilled, TaskFailed
from keelwatch.sdk.run import Run, current_run
from keelwatch.sdk.sync_async import is_async
from keelwatch.sdk.values import describe_error


@dataclass(frozen=True)
class Task:
    """`work(run, inputs)` gets its own run, and the results of `depends_on` by name."""

    name: str
    work: Callable[[Run, dict[str, Any]], Awaitable[Any]]
    _: KW_ONLY
    depends_on: Sequence[str] = ()
    deadline: float | None = None
    """Seconds for each attempt."""
    retries: int = 0
    on_failure: Literal["abort", "skip"] = "abort"
    """After the last attempt: stop every task, or go on without this one and its dependants."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """For `Client.run`, such as a budget. Tasks share state only if given the same `state`."""

    def __post_init__(self) -> None:
        if isinstance(self.depends_on, str):
            object.__setattr__(self, "depends_on", (self.depends_on,))
        if not is_async(self.work):
            raise ValueError(f"the work of {self.name} must be an async function")
        if self.on_failure not in ("abort", "skip"):
            raise ValueError("on_failure is 'abort' or 'skip'. To retry first, set retries")
        if self.retries < 0 or (self.deadline is not None and self.deadline <= 0):
            raise ValueError(f"{self.name} needs a deadline above 0, and no negative retries")


@dataclass
class Outcomes:
    results: dict[str, Any] = field(default_factory=dict)
    # Why each task that has no result was skipped.
    skipped: dict[str, str] = field(default_factory=dict)


async def supervise(client: Client, tasks: Iterable[Task]) -> Outcomes:
    """Raises ValueError for a plan that cannot work, before any task starts."""
    plan = _in_order(list(tasks))
    outcomes = Outcomes()
    started: dict[str, asyncio.Task[None]] = {}

    async def see_through(task: Task) -> None:
        if task.depends_on:
            await asyncio.wait([started[name] for name in task.depends_on])
        if missing := [name for name in task.depends_on if name not in outcomes.results]:
            outcomes.skipped[task.name] = f"it depends on {missing[0]}, which has no result"
            return
        inputs = {name: outcomes.results[name] for name in task.depends_on}
        try:
            outcomes.results[task.name] = await _with_retries(client, task, inputs)
        except (Exception, RunKilled) as error:
            if task.on_failure == "abort":
                raise TaskFailed(task.name, describe_error(error)) from error
            outcomes.skipped[task.name] = describe_error(error)

    try:
        for task in plan:
            started[task.name] = asyncio.create_task(see_through(task), name=task.name)
        await asyncio.gather(*started.values())
    finally:
        for running in started.values():
            running.cancel()
        await asyncio.gather(*started.values(), return_exceptions=True)
        if parent := current_run():
            parent.steps.live.raise_if_stopped()
    return outcomes


def _in_order(tasks: list[Task]) -> list[Task]:
    by_name: dict[str, Task] = {}
    for task in tasks:
        if by_name.setdefault(task.name, task) is not task:
            raise ValueError(f"two tasks are named {task.name}")
    for task in tasks:
        if unknown := [name for name in task.depends_on if name not in by_name]:
            raise ValueError(f"{task.name} depends on {unknown[0]}, and there is no such task")
    try:
        order = TopologicalSorter({task.name: task.depends_on for task in tasks}).static_order()
        return [by_name[name] for name in order]
    except CycleError as error:
        raise ValueError(f"tasks depend on each other: {' -> '.join(error.args[1])}") from None


async def _with_retries(client: Client, task: Task, inputs: dict[str, Any]) -> Any:
    """An attempt that was killed is not retried, nor one that did something irreversible."""
    retry = 0
    while True:
        run = client.run(**{"agent": task.name, **task.options})
        try:
            async with run, asyncio.timeout(task.deadline):
                await run.acheck()
                run.output = await task.work(run, dict(inputs))
            if run.status == "failed":
                raise RuntimeError(run.steps.live.folded.reason)
        except Exception:
            if retry >= task.retries or not run.steps.live.is_safe_to_repeat:
                raise
        else:
            return run.output
        await asyncio.sleep(run.steps.backoff.delay(retry))
        retry += 1
