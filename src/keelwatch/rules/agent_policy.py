"""The part of the configuration that an agent enforces itself, and all that it is sent."""

import os
import re
from collections.abc import Callable
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Self

from pydantic import Field, model_validator

from keelwatch.rules import yaml_file
from keelwatch.rules.constraints import Constraint
from keelwatch.rules.rule import signal_names
from keelwatch.rules.rulebook import Name, Rulebook
from keelwatch.rules.window_signals import WINDOW_SIGNALS

_SECTIONS = ("incidents", "polling", "tools", "prices", "constraints")
# Only the server uses these, and they may hold internal links.
_SERVER_ONLY_KEYS = ("summary", "runbook", "resolve_after", "inhibited_by")
_VARIABLE_WITHOUT_DEFAULT = re.compile(r"\$\{(\w+)\}")


class AgentPolicy(Rulebook):
    constraints: dict[Name, Constraint] = Field(default_factory=dict)
    """What agents that use the SDK may do, by name. A call must pass all of them."""

    def for_agents(self, service: str, environment: str) -> dict[str, Any]:
        """A document for `yaml_file.from_document`: what binds this service, and nothing else."""
        written = self._written | {"constraints": self._written.get("constraints") or {}}
        document = {name: written[name] for name in _SECTIONS if written.get(name) is not None}
        for section, entries in (("incidents", self.run_rules), ("constraints", self.constraints)):
            if section in document:
                document[section] = {
                    name: _for_agent(document[section][name])
                    for name, entry in entries.items()
                    if entry.match.covers_service(service, environment)
                }
        return document


class _PolicyInServerFile(AgentPolicy):
    """Passes over what only a server reads, so that its whole file will do for an agent."""

    @model_validator(mode="wrap")
    @classmethod
    def _drops_the_rest(cls, document: Any, validate: Callable[[Any], Self]) -> Self:
        if not isinstance(document, dict):
            return validate(document)
        # A near miss stays, to be refused: a misspelt `constraints` must not switch them off.
        kept = {
            k: v for k, v in document.items() if get_close_matches(k.lower(), _SECTIONS, 1, 0.85)
        }
        for key, rules in kept.items():
            if key.lower() == "incidents" and isinstance(rules, dict):
                kept[key] = {n: _for_agent(r) for n, r in rules.items() if not _is_window_rule(r)}
        return validate(kept)


def _for_agent(rule: Any) -> Any:
    if not isinstance(rule, dict):
        return rule
    return {key: value for key, value in rule.items() if key.lower() not in _SERVER_ONLY_KEYS}


def _is_window_rule(rule: Any) -> bool:
    return not signal_names(rule).isdisjoint(WINDOW_SIGNALS)


def load_for_agent(path: Path) -> AgentPolicy:
    """Variables need only be set where the agent's own sections use them."""
    text = yaml_file.read_text(path)
    if not text.strip():
        # More likely a failed write than a wish to do without constraints.
        problem = yaml_file.Problem(1, 1, "the file is empty. For the built-in rules, write {}")
        raise yaml_file.FileError(str(path), [problem])
    unset = {
        found[1]: found
        for found in _VARIABLE_WITHOUT_DEFAULT.finditer(text)
        if not os.environ.get(found[1])
    }
    variables = {**os.environ, **{name: found[0] for name, found in unset.items()}}
    policy = yaml_file.load(text, _PolicyInServerFile, name=str(path), variables=variables)
    in_force = repr(policy)
    problems = [
        yaml_file.Problem(
            text.count("\n", 0, found.start()) + 1,
            found.start() - text.rfind("\n", 0, found.start()),
            f"the agent needs the environment variable {name}. Set it, or write a value here",
        )
        for name, found in unset.items()
        if found[0] in in_force
    ]
    if problems:
        raise yaml_file.FileError(str(path), problems)
    return policy
