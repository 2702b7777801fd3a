"""Runs scenarios in a process apart, so that an agent that hangs or dies harms nothing."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, cast

from keelwatch.evaluation.scenario_run import Ending, ScenarioRun
from keelwatch.evaluation.scenarios import Scenario
from keelwatch.rules.units import format_duration

# Loading a framework can take longer than a scenario may.
_LEAST_TIME_TO_LOAD = 30.0
_MAX_REPORTED_BYTES = 32 * 2**20
_TAIL_BYTES = 300
# Without these, nothing that the agent does can reach a server as live traffic.
_WITHHELD = ("KEELWATCH_URL", "KEELWATCH_TOKEN", "KEELWATCH_ADMIN_TOKEN")


class AgentError(Exception):
    """The agent cannot be loaded."""


@dataclass(frozen=True)
class AgentOptions:
    agent: str  # A file or a module, and after a colon the function.
    rules: Path | None = None
    timeout: float = 60.0
    shows_output: bool = False


class AgentProcess:
    """One process at a time. It is kept from one scenario to the next, as in production."""

    def __init__(self, options: AgentOptions) -> None:
        self._options = options
        self._process: subprocess.Popen[bytes] | None = None
        self.history: list[Scenario] = []

    def run(self, scenario: Scenario) -> ScenarioRun:
        process = self._process or self._start()
        run = ScenarioRun(scenario, position=len(self.history), history=self.history)
        self.history.append(scenario)
        faults = [fault.model_dump(mode="json") for fault in scenario.faults]
        request = json.dumps([run.run_id, scenario.name, scenario.input, faults])
        limit, began = scenario.timeout or self._options.timeout, time.monotonic()
        with self._at_most(limit) as is_late, suppress(BrokenPipeError):
            requests = cast(IO[bytes], process.stdin)
            requests.write(f"{request}\n".encode())
            requests.flush()
            for kind, content in self._reports(process):
                if kind == "event":
                    run.events.append(content)
                elif kind == "firing":
                    run.firings.append(tuple(content))
                else:
                    run.ending = cast(Ending, kind)
                    run.output, run.problem = (
                        (content, None) if kind == "output" else (None, content)
                    )
                    break
        run.seconds = time.monotonic() - began
        if run.ending == "died":
            run.problem = (
                f"timed out after {format_duration(limit)}{_last_activity(run)}"
                if is_late.is_set()
                else self._why_it_died(process)
            )
        if run.ending == "died" or is_late.is_set():
            self.close()
        return run

    def kill(self) -> None:
        """Safe from any thread. It takes along whatever the agent has started."""
        if (process := self._process) is None:
            return
        with suppress(ProcessLookupError, PermissionError):
            if hasattr(os, "killpg"):
                os.killpg(process.pid, signal.SIGKILL)
            process.kill()

    def close(self) -> None:
        """The next scenario starts in a new process."""
        if process := self._process:
            self.kill()
            self._process, self.history = None, []
            with suppress(BrokenPipeError), self._log, process:
                pass

    def _start(self) -> "subprocess.Popen[bytes]":
        options = self._options
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the process)
        self._process = process = subprocess.Popen(
            [
                *(sys.executable, "-P", "-m", "keelwatch.evaluation.worker"),
                *(options.agent, str(options.rules or "")),
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=None if options.shows_output else self._log,
            env={name: value for name, value in os.environ.items() if name not in _WITHHELD}
            | {"PYTHONUNBUFFERED": "1"},
            start_new_session=True,
        )
        limit = max(options.timeout, _LEAST_TIME_TO_LOAD)
        with self._at_most(limit) as is_late:
            kind, problem = next(self._reports(process), (None, None))
        if kind == "ready":
            return process
        if is_late.is_set():
            problem = (
                f"importing it took more than {format_duration(limit)}. "
                "Put what it runs under `if __name__ == '__main__':`"
            )
        problem = problem or self._why_it_died(process)
        self.close()
        raise AgentError(f"Cannot load the agent {options.agent}: {problem}")

    def _reports(self, process: "subprocess.Popen[bytes]") -> Iterator[tuple[str, Any]]:
        left = _MAX_REPORTED_BYTES
        while (line := cast(IO[bytes], process.stdout).readline(left)).endswith(b"\n"):
            left -= len(line)
            yield json.loads(line)
        if len(line) == left:
            yield "died", None

    @contextmanager
    def _at_most(self, seconds: float) -> Iterator[threading.Event]:
        is_late = threading.Event()

        def stop() -> None:
            is_late.set()
            self.kill()

        timer = threading.Timer(seconds, stop)
        timer.start()
        try:
            yield is_late
        finally:
            timer.cancel()
            timer.join()

    def _why_it_died(self, process: "subprocess.Popen[bytes]") -> str:
        try:
            code = process.wait(1.0)
        except subprocess.TimeoutExpired:
            return f"the run reported more than {_MAX_REPORTED_BYTES >> 20} MiB, and was stopped"
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _TAIL_BYTES))
        last_line = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
        how = f"was ended by signal {-code}" if code < 0 else f"exited with code {code}"
        return f"the agent's process {how}" + (f": {last_line}" if last_line else "")


def _last_activity(run: ScenarioRun) -> str:
    calls = run.of_type("tool_started", "tool_call", "tool_denied")
    if calls and calls[-1]["type"] == "tool_started":
        return f", in a call of {calls[-1]['tool']}"
    return f", after step {len(run.steps)}" if run.steps else ""
