"""What an agent did in one scenario."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal
from uuid import uuid4

from keelwatch.evaluation.scenarios import Scenario

# It returned, Keelwatch stopped it, it raised, or its process crashed or ran out of time.
Ending = Literal["output", "stopped", "raised", "died"]


@dataclass
class ScenarioRun:
    scenario: Scenario
    run_id: str = field(default_factory=lambda: f"eval-{uuid4().hex}")
    events: list[dict[str, Any]] = field(default_factory=list)
    firings: list[tuple[str, str, str]] = field(default_factory=list)  # rule, severity, cause
    ending: Ending = "died"
    output: Any = None
    problem: str | None = None
    seconds: float = 0.0
    # How many scenarios its process had run before, and the list that starts with them.
    position: int = 0
    history: list[Scenario] = field(default_factory=list)

    def of_type(self, *types: str) -> list[dict[str, Any]]:
        return [event for event in self.events if event["type"] in types]

    @property
    def steps(self) -> list[dict[str, Any]]:
        return self.of_type("tool_call", "tool_denied")

    @property
    def cost_usd(self) -> float | None:
        costs = [call.get("cost_usd") for call in self.of_type("model_call")]
        known = [cost for cost in costs if cost is not None]
        return sum(known) if known else None

    @property
    def tokens(self) -> int:
        calls = self.of_type("model_call")
        return sum((c.get("input_tokens") or 0) + (c.get("output_tokens") or 0) for c in calls)

    @property
    def text(self) -> str:
        return as_plain_text(self.output)


def as_plain_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)
