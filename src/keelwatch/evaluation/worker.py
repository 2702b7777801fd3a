"""The process in which an agent runs. It reads a scenario a line, and reports in lines."""

import asyncio
import inspect
import json
import os
import sys
import threading
import traceback
from collections.abc import Callable
from contextvars import copy_context
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from queue import SimpleQueue
from types import ModuleType
from typing import Any, BinaryIO

import msgspec

from keelwatch.evaluation.faults import FaultInjector
from keelwatch.evaluation.scenarios import Fault
from keelwatch.rules.agent_policy import AgentPolicy, load_for_agent
from keelwatch.rules.firing import Firing
from keelwatch.sdk.backend.recording import Recording
from keelwatch.sdk.client import Client
from keelwatch.sdk.errors import RunKilled
from keelwatch.sdk.tools import Backoff
from keelwatch.sdk.values import as_json, as_text, describe_error

_ENTRY_POINTS = ("run", "agent", "main")
# An injected fault is over at once, so there is nothing to wait for.
_BACKOFF = Backoff(first=0.01)


class _UnusableError(Exception):
    pass


class _Pipe:
    def __init__(self, pipe: BinaryIO) -> None:
        self._pipe, self._lock = pipe, threading.Lock()

    def __call__(self, kind: str, content: object) -> None:
        with self._lock:
            self._pipe.write(msgspec.json.encode([kind, content]) + b"\n")
            self._pipe.flush()


class _LiveRecording(Recording):
    """Reports each event as it happens, so that a run that hangs has told where."""

    def __init__(self, rules: AgentPolicy | None, faults: list[Fault], report: _Pipe) -> None:
        super().__init__(rules, intercept=FaultInjector(faults), backoff=_BACKOFF)
        self._report = report

    def send(self, line: bytes) -> None:
        self._report("event", msgspec.Raw(line))

    def note_firing(self, run_id: str, firing: Firing) -> None:
        if not firing.rule.is_shadow:
            self._report("firing", [firing.name, firing.rule.severity, firing.cause])


class _Agent:
    def __init__(self, target: str) -> None:
        source, colon, name = target.rpartition(":")
        if not colon or not name.isidentifier():
            source, name = target, ""
        module = _import(source)
        names = [name] if name else _ENTRY_POINTS
        found = next((n for n in names if callable(getattr(module, n, None))), None)
        if found is None:
            raise _UnusableError(
                f"{source} has no function named {' or '.join(names)}. "
                f"Name the one that takes a scenario's input: {source}:FUNCTION"
            )
        self._function: Callable[[Any], Any] = getattr(module, found)
        try:
            inspect.signature(self._function).bind(None)
        except TypeError:
            raise _UnusableError(f"{found} must take one argument, a scenario's input") from None
        self._reset = getattr(module, "reset", None)
        clients = (value for value in vars(module).values() if isinstance(value, Client))
        self._client = next(clients, None) or Client(offline=True)
        # One loop for all scenarios, because an agent's clients may be bound to it.
        self._loop = asyncio.Runner()

    def run(self, run_id: str, name: str, task: Any) -> Any:
        """Runs that the agent opens itself become children of this one."""
        with self._client.run(run_id, input=task, labels={"scenario": name}) as run:
            if callable(self._reset):
                self._finished(self._reset())
            run.output = self._finished(self._function(task))
        return run.output

    def _finished(self, result: Any) -> Any:
        if inspect.iscoroutine(result):
            return self._loop.run(result, context=copy_context())
        return list(result) if inspect.isgenerator(result) else result


def _import(source: str) -> ModuleType:
    path = Path(source)
    sys.path.insert(0, str(Path.cwd()))
    if path.suffix != ".py" and not path.is_file():
        return import_module(source)
    spec = spec_from_file_location(path.stem, path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise _UnusableError(f"there is no Python file {source}")
    sys.path.insert(0, str(path.resolve().parent))
    module = module_from_spec(spec)
    sys.modules.setdefault(path.stem, module)
    spec.loader.exec_module(module)
    return module


def _describe_with_place(error: BaseException) -> str:
    """The error, and the last line of the agent's own code that it passed through."""
    ours = str(Path(__file__).parents[1])
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith((ours, "<", sys.prefix, sys.base_prefix))
    ]
    place = f" ({Path(frames[-1].filename).name}:{frames[-1].lineno})" if frames else ""
    return as_text(describe_error(error), 1000) + place


def _listen(pipe: BinaryIO, requests: SimpleQueue[bytes]) -> None:
    """An agent that hangs must not outlive a command that was killed."""
    for line in pipe:
        requests.put(line)
    os._exit(0)


def main(target: str, rules_file: str) -> None:
    # The pipes are moved out of the agent's reach: it may print, and may read its standard input.
    requests: SimpleQueue[bytes] = SimpleQueue()
    threading.Thread(
        target=_listen, args=(os.fdopen(os.dup(0), "rb"), requests), daemon=True
    ).start()
    report = _Pipe(os.fdopen(os.dup(1), "wb"))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.argv = [target]
    try:
        rules = load_for_agent(Path(rules_file)) if rules_file else None
        agent = _Agent(target)
    except _UnusableError as error:
        return report("unusable", as_text(error))
    except BaseException as error:
        return report("unusable", _describe_with_place(error))
    report("ready", None)

    while True:
        run_id, name, task, faults = json.loads(requests.get())
        with _LiveRecording(rules, [Fault.model_validate(fault) for fault in faults], report):
            try:
                report("output", as_json(agent.run(run_id, name, task)))
            except RunKilled as stop:
                report("stopped", as_text(stop))
            except BaseException as error:
                report("raised", _describe_with_place(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
