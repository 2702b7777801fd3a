"""What each figure means. The API, the board, window rules and backtests all read these."""

from keelwatch.metrics.cells import Cell
from keelwatch.metrics.histogram import percentile
from keelwatch.runs.state import NANOS_PER_DOLLAR

COMPLETED = ("verified", "unverified")


def share(part: float, whole: float) -> float | None:
    return part / whole if whole > 0 else None


def completed(runs: Cell) -> float:
    return sum(runs[outcome] for outcome in COMPLETED)


def task_completion_rate(runs: Cell) -> float | None:
    return share(completed(runs), runs["ended"])


def verified_completion_rate(runs: Cell) -> float | None:
    return share(runs["verified"], runs["ended"])


def recovery_rate(runs: Cell) -> float | None:
    return share(runs["recovered"], runs["troubled"])


def run_error_rate(runs: Cell) -> float | None:
    return share(runs["failed"] + runs["killed"] + runs["lost"], runs["ended"])


def own_rate(runs: Cell, name: str) -> float | None:
    return share(runs[f"true:{name}"], runs[f"of:{name}"])


def burn_rate(runs: Cell, objective: float) -> float | None:
    return share(runs["ended"] - completed(runs), runs["ended"] * (1 - objective))


def error_rate(calls: Cell) -> float | None:
    return share(calls["errors"], calls["calls"])


def latency_ms(cell: Cell, percent: int) -> float | None:
    return percentile(cell.bins, percent)


def spend(model_calls: Cell) -> float | None:
    """Unknown, not zero, where there were calls and none had a price."""
    if model_calls["calls"] and not model_calls["priced"]:
        return None
    return model_calls["cost_nanos"] / NANOS_PER_DOLLAR


def cache_hit_rate(model_calls: Cell) -> float | None:
    return share(model_calls["cache_read_tokens"], model_calls["input_tokens"])


def mean_score(scores: Cell) -> float | None:
    return share(scores["sum"], scores["scores"])


def streak_chance(runs: Cell, streak: int) -> float:
    """An upper bound on the chance that these runs hold such a streak of failures by luck."""
    earlier = max(0.0, runs["ended"] - streak)
    earlier_failures = max(0.0, earlier - completed(runs))
    # One failure in ten is assumed until the service's own record outweighs it.
    failure_rate = (earlier_failures + 1) / (earlier + 10)
    return min(1.0, (earlier + 1) * failure_rate**streak)
