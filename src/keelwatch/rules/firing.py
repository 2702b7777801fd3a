"""A rule that became true, with what it saw."""

from dataclasses import dataclass
from typing import Any

from keelwatch.rules.actions import Action
from keelwatch.rules.checker import definition
from keelwatch.rules.rule import PLACEHOLDER, Rule
from keelwatch.rules.units import format_value


@dataclass(frozen=True, kw_only=True)
class Firing:
    name: str
    rule: Rule
    at: float
    service: str
    environment: str
    # The tool or release, for a rule that is about one: each then has an incident of its own.
    subject: str = ""
    values: dict[str, Any]
    # The cause in words, made of names and numbers only: it is sent to outside services.
    cause: str
    occurrence: int
    # For run rules:
    step: int | None = None
    tool: str | None = None
    actions: tuple[Action, ...] = ()

    @property
    def title(self) -> str:
        if self.rule.summary is None:
            where = f"{self.subject} in {self.service}" if self.subject else self.service
            return f"{self.name}: {where}"
        first = self.rule.condition.signals[0]
        words = {
            "service": self.service,
            "environment": self.environment,
            "tool": self.subject or self.tool or "a tool",
            "release": self.subject or "a release",
            "value": format_value(self.values[str(first)], definition(first).kind),
        }
        return PLACEHOLDER.sub(lambda found: words[found[1]], self.rule.summary)
