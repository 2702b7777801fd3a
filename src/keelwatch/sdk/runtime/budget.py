"""What one run may spend. Tokens and cost include those of its child runs."""

from dataclasses import dataclass

from keelwatch.rules.units import Kind, format_duration, format_value
from keelwatch.runs.state import Run


@dataclass(kw_only=True)
class Budget:
    max_steps: int | None = None
    max_idle: float | None = None
    max_tokens: int | None = None
    max_cost: float | None = None
    tokens: int = 0
    cost: float = 0.0

    def __post_init__(self) -> None:
        for name in ("max_steps", "max_idle", "max_tokens", "max_cost"):
            limit = getattr(self, name)
            if limit is not None and not (isinstance(limit, int | float) and limit >= 0):
                raise ValueError(f"{name} must be a number from 0 up, not {limit!r}")

    def spend(self, tokens: int, cost: float) -> tuple[str, str] | None:
        """The limit that this goes over, and the cause in words."""
        self.tokens += tokens
        self.cost += cost
        if self.max_tokens is not None and self.tokens > self.max_tokens:
            return "token_limit", f"{self.tokens:,} tokens of a budget of {self.max_tokens:,}"
        if self.max_cost is not None and round(self.cost, 9) > self.max_cost:
            spent, limit = (format_value(usd, Kind.MONEY) for usd in (self.cost, self.max_cost))
            return "cost_limit", f"{spent} of a budget of {limit}"
        return None

    def refuses_step(self, steps_begun: int) -> tuple[str, str] | None:
        if self.max_steps is not None and steps_begun >= self.max_steps:
            return "step_limit", f"the budget of {self.max_steps} steps is used up"
        return None

    def idled_out(self, run: Run, now: float) -> tuple[str, str] | None:
        idle_for = now - run.active_at if run.events and run.is_working else 0.0
        if self.max_idle is not None and idle_for > self.max_idle:
            return "idle_limit", f"nothing happened for over {format_duration(self.max_idle)}"
        return None
