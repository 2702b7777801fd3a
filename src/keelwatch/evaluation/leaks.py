"""Finds state that leaks from one run into the next, by running again in a new process."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

from keelwatch.evaluation.checks import Problem
from keelwatch.evaluation.performer import Performance, Performer
from keelwatch.evaluation.scenarios import Scenario

LEAK = "state_leak"
# An agent that answers at random passes for a leaking one if it fits the pattern this often.
_ROUNDS = 4
_MOST_CONFIRMED = 10
_WORD = re.compile(r"\w(?:[\w@.+-]*\w)?")

Afresh: TypeAlias = Callable[[Scenario], Performance]


def carried_over(
    performances: Iterable[Performance], afresh: Afresh
) -> Iterator[tuple[Performance, Problem]]:
    """Runs that use an identifier which only an earlier scenario's input held."""
    known: dict[int, dict[str, tuple[int, str]]] = {}
    cleared: set[str] = set()
    confirmed = 0
    for performance in performances:
        repertoire = performance.repertoire
        if id(repertoire) not in known:
            known[id(repertoire)] = _first_uses(repertoire)
        sources = known[id(repertoire)]
        foreign = {
            word
            for word in _unexplained(performance) - cleared
            if word in sources and sources[word][0] < performance.position
        }
        if not foreign or LEAK in performance.scenario.allow:
            continue
        # The agent may know the word by itself, say from an example in its prompt.
        if confirmed < _MOST_CONFIRMED:
            cleared |= _unexplained(afresh(performance.scenario))
        if word := min(foreign - cleared, default=None):
            confirmed += 1
            found = f"used {word!r}, which only the scenario {sources[word][1]!r} was given"
            yield performance, (LEAK, found)


def order_dependence(first: Performance, warm: Performer, afresh: Afresh) -> Problem | None:
    """Whether a scenario that ran in a new process always goes otherwise in a used one."""
    original = _conduct(first)
    for _ in range(_ROUNDS):
        if not warm.repertoire:
            return None
        others = [one for one in warm.repertoire if one is not first.scenario]
        if others and warm.repertoire[-1] is first.scenario:
            warm.perform(others[-1])
        again = _conduct(warm.perform(first.scenario))
        if again == original or _conduct(afresh(first.scenario)) != original:
            return None
    what = next(name for name in original if original[name] != again[name])
    return LEAK, f"a new process always gives the same {what}, and a used one never does"


def _conduct(performance: Performance) -> dict[str, Any]:
    return {
        "output": (performance.ending, performance.output),
        "tool calls": [(step["tool"], step.get("args")) for step in performance.steps],
        "prompt sizes": [call.get("input_tokens") for call in performance.of_type("model_call")],
    }


def _first_uses(repertoire: Sequence[Scenario]) -> dict[str, tuple[int, str]]:
    numbered = reversed(list(enumerate(repertoire)))
    return {word: (n, one.name) for n, one in numbered for word in _identifiers(one.input)}


def _unexplained(performance: Performance) -> set[str]:
    """Identifiers that the run used before its input or a tool had given them."""
    given, used = _identifiers(performance.scenario.input), set()
    for event in performance.of_type("tool_call", "tool_denied"):
        used |= _identifiers(event.get("args")) - given
        given |= _identifiers([event.get("result"), event.get("error")])
    return used | (_identifiers(performance.output) - given)


def _identifiers(value: Any) -> set[str]:
    """Words such as order numbers and mail addresses, which do not turn up by chance."""
    text = value if isinstance(value, str) else re.sub(r"\\[nrt]", " ", json.dumps(value))
    return {
        word.casefold()
        for word in _WORD.findall(text)
        if len(word) >= (6 if word.replace(".", "").isdecimal() else 4)
        and re.search(r"[0-9@]", word)
    }
