"""Finds state that leaks from one run into the next, by running again in a new process."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

from keelwatch.evaluation.agent_process import AgentProcess
from keelwatch.evaluation.checks import Problem
from keelwatch.evaluation.scenario_run import ScenarioRun
from keelwatch.evaluation.scenarios import Scenario

LEAK = "state_leak"
# An agent that answers at random passes for a leaking one if it fits the pattern this often.
_ROUNDS = 4
_MOST_CONFIRMED = 10
_WORD = re.compile(r"\w(?:[\w@.+-]*\w)?")

RunInNewProcess: TypeAlias = Callable[[Scenario], ScenarioRun]


def carried_over(
    runs: Iterable[ScenarioRun], in_new_process: RunInNewProcess
) -> Iterator[tuple[ScenarioRun, Problem]]:
    """Runs that use an identifier which only an earlier scenario's input held."""
    known: dict[int, dict[str, tuple[int, str]]] = {}
    cleared: set[str] = set()
    confirmed = 0
    for run in runs:
        history = run.history
        if id(history) not in known:
            known[id(history)] = _first_uses(history)
        sources = known[id(history)]
        foreign = {
            word
            for word in _unexplained(run) - cleared
            if word in sources and sources[word][0] < run.position
        }
        if not foreign or LEAK in run.scenario.allow:
            continue
        # The agent may know the word by itself, say from an example in its prompt.
        if confirmed < _MOST_CONFIRMED:
            cleared |= _unexplained(in_new_process(run.scenario))
        if word := min(foreign - cleared, default=None):
            confirmed += 1
            found = f"used {word!r}, which only the scenario {sources[word][1]!r} was given"
            yield run, (LEAK, found)


def order_dependence(
    first: ScenarioRun, used: AgentProcess, in_new_process: RunInNewProcess
) -> Problem | None:
    """Whether a scenario that ran in a new process always goes otherwise in a used one."""
    original = _behaviour(first)
    for _ in range(_ROUNDS):
        if not used.history:
            return None
        others = [one for one in used.history if one is not first.scenario]
        if others and used.history[-1] is first.scenario:
            used.run(others[-1])
        again = _behaviour(used.run(first.scenario))
        if again == original or _behaviour(in_new_process(first.scenario)) != original:
            return None
    what = next(name for name in original if original[name] != again[name])
    return LEAK, f"a new process always gives the same {what}, and a used one never does"


def _behaviour(run: ScenarioRun) -> dict[str, Any]:
    return {
        "output": (run.ending, run.output),
        "tool calls": [(step["tool"], step.get("args")) for step in run.steps],
        "prompt sizes": [call.get("input_tokens") for call in run.of_type("model_call")],
    }


def _first_uses(history: Sequence[Scenario]) -> dict[str, tuple[int, str]]:
    numbered = reversed(list(enumerate(history)))
    return {word: (n, one.name) for n, one in numbered for word in _identifiers(one.input)}


def _unexplained(run: ScenarioRun) -> set[str]:
    """Identifiers that the run used before its input or a tool had given them."""
    given, used = _identifiers(run.scenario.input), set()
    for event in run.of_type("tool_call", "tool_denied"):
        used |= _identifiers(event.get("args")) - given
        given |= _identifiers([event.get("result"), event.get("error")])
    return used | (_identifiers(run.output) - given)


def _identifiers(value: Any) -> set[str]:
    """Words such as order numbers and mail addresses, which do not turn up by chance."""
    text = value if isinstance(value, str) else re.sub(r"\\[nrt]", " ", json.dumps(value))
    return {
        word.casefold()
        for word in _WORD.findall(text)
        if len(word) >= (6 if word.replace(".", "").isdecimal() else 4)
        and re.search(r"[0-9@]", word)
    }
