"""Turns a stored run into a scenario that meets the agent with the same trouble."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from keelwatch.evaluation.scenarios import Expectation, Fault, Scenario

# A tool that gave one call the same result this often was what the run got stuck on.
_STUCK_AT = 3


def scenario_of(run: Mapping[str, Any], events: Iterable[Mapping[str, Any]]) -> Scenario | None:
    """None for a run whose input was not stored."""
    task, calls = None, defaultdict(list)
    for event in events:
        if event["type"] == "run_started":
            task = event.get("input") if task is None else task
        elif event["type"] == "tool_call":
            calls[event["tool"]].append(event)
    if task is None:
        return None
    faults = tuple(fault for tool, made in calls.items() for fault in _faults(tool, made))
    is_doable = all(fault.times != "always" for fault in faults)
    name = "".join(filter(str.isprintable, f"run-{run['run_id']}"))[:200]
    expect = Expectation() if is_doable else Expectation(status="any")
    return Scenario(name=name, input=task, faults=faults, expect=expect)


def _faults(tool: str, calls: list[Mapping[str, Any]]) -> Iterator[Fault]:
    tool = tool[:200]
    parts = ("args", "result", "error")
    outcomes = [json.dumps([call.get(part) for part in parts], sort_keys=True) for call in calls]
    repeats = outcomes.count(outcomes[-1])
    last = calls[-1]
    if repeats >= _STUCK_AT and not last.get("error") and last.get("result") is not None:
        after = outcomes.index(outcomes[-1])
        yield Fault(tool=tool, kind="result", value=last["result"], after=after, times="always")
        return
    failing_from = None
    for position, call in enumerate(calls):
        if call.get("error") and failing_from is None:
            failing_from = position
        elif not call.get("error") and failing_from is not None:
            message, times = calls[failing_from]["error"], position - failing_from
            yield Fault(tool=tool, message=message, after=failing_from, times=times)
            failing_from = None
    if failing_from is not None:
        yield Fault(tool=tool, message=last["error"], after=failing_from, times="always")
