"""What the configuration says about tools: which calls are polling, and when one has hung."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

import msgspec

from keelwatch.runs.events import Step

DEFAULT_HUNG_AFTER = 600.0


@dataclass(frozen=True)
class Polling:
    """Calls that are meant to repeat, for at most `budget` seconds at a stretch."""

    tool: str
    args: str | None
    budget: float

    def covers(self, step: Step) -> bool:
        if not fnmatchcase(step.tool, self.tool):
            return False
        return self.args is None or fnmatchcase(arguments_text(step), f"*{self.args}*")


def arguments_text(step: Step) -> str:
    if isinstance(step.args, str):
        return step.args
    return msgspec.json.encode(step.args, order="sorted").decode()


@dataclass(frozen=True)
class ToolPolicy:
    polling: Sequence[Polling] = ()
    hung_after: Mapping[str, float] = field(default_factory=dict)

    @property
    def reads_arguments(self) -> bool:
        return any(polling.args is not None for polling in self.polling)

    def polling_budget(self, step: Step) -> float | None:
        return next((polling.budget for polling in self.polling if polling.covers(step)), None)

    def time_limit(self, tool: str) -> float:
        if tool in self.hung_after:
            return self.hung_after[tool]
        limits = (limit for name, limit in self.hung_after.items() if fnmatchcase(tool, name))
        return next(limits, DEFAULT_HUNG_AFTER)
