"""The status and reason with which a run ends."""

from asyncio import CancelledError

from keelwatch.sdk.errors import BudgetSpent, RunKilled
from keelwatch.sdk.values import describe_error


def ending(
    stop: RunKilled | None, failure: str | None, error: BaseException | None
) -> tuple[str, str | None]:
    """`stop` is a kill that took effect, and `error` is what left the run's block."""
    if stop:
        return "failed" if isinstance(stop, BudgetSpent) else "killed", stop.rule
    if failure:
        return "failed", failure
    if error is None or (isinstance(error, SystemExit) and not error.code):
        return "completed", None
    if isinstance(error, CancelledError | KeyboardInterrupt | GeneratorExit):
        return "cancelled", type(error).__name__
    if _is_a_step_limit(error):
        return "failed", "step_limit"
    return "failed", "child_stopped" if isinstance(error, RunKilled) else describe_error(error)


def _is_a_step_limit(error: BaseException) -> bool:
    """As OpenAI Agents, LangGraph and pydantic-ai each say it."""
    name = type(error).__name__
    return name in ("MaxTurnsExceeded", "GraphRecursionError") or (
        name == "UsageLimitExceeded" and "tokens_limit" not in str(error)
    )
