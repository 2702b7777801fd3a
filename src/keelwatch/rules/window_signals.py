"""The signals of a service over a window. `keelwatch.metrics` computes them."""

from dataclasses import dataclass
from typing import Literal

from keelwatch.rules.run_signals import Need
from keelwatch.rules.units import Kind

Source = Literal["runs", "tool", "model", "score", "events"]

PERCENTILES = (50, 90, 95, 99)
# Checked for each release, as tool signals are for each tool.
RELEASE_REGRESSED = "release_regressed"

# These take another signal, and read it over an earlier period.
LOOKBACKS = ("earlier", "baseline")


@dataclass(frozen=True)
class WindowSignal:
    kind: Kind
    meaning: str
    # What it is computed from. Tool signals are checked for each tool.
    source: Source
    argument: Kind | None = None
    needs: Need | None = None
    # A total is true of any number of samples; a rate or a percentile needs `min_samples`.
    is_total: bool = False
    choices: tuple[str, ...] = ()


WINDOW_SIGNALS: dict[str, WindowSignal] = {
    "task_completion_rate": WindowSignal(
        Kind.RATIO, "Of ended runs, those completed and not rejected by their user", "runs"
    ),
    "verified_completion_rate": WindowSignal(
        Kind.RATIO, "Of ended runs, those completed and verified", "runs", needs="verdicts"
    ),
    "recovery_rate": WindowSignal(
        Kind.RATIO, "Of ended runs that hit trouble, those that count as completed", "runs"
    ),
    "run_error_rate": WindowSignal(
        Kind.RATIO, "Of ended runs, those that failed, were killed or were lost", "runs"
    ),
    "rate": WindowSignal(
        Kind.RATIO, "One of your own rates, from the rates section", "runs", Kind.TEXT
    ),
    "burn_rate": WindowSignal(
        Kind.NUMBER,
        "How fast the error budget of a completion objective is being spent; 1 is on budget",
        "runs",
        Kind.RATIO,
    ),
    "run_count": WindowSignal(Kind.COUNT, "Runs that ended", "runs", is_total=True),
    "failed_in_a_row": WindowSignal(
        Kind.COUNT, "The latest ended runs in a row that did not complete", "runs", is_total=True
    ),
    "streak_chance": WindowSignal(
        Kind.RATIO,
        "The chance of such a streak in one window, at the failure rate from before it",
        "runs",
        is_total=True,
    ),
    "tool_call_count": WindowSignal(Kind.COUNT, "Calls of the tool", "tool", is_total=True),
    "tool_error_rate": WindowSignal(Kind.RATIO, "Of the tool's calls, those that failed", "tool"),
    "model_error_rate": WindowSignal(Kind.RATIO, "Of model calls, those that failed", "model"),
    "spend": WindowSignal(
        Kind.MONEY, "The cost of priced model calls", "model", needs="prices", is_total=True
    ),
    "cache_hit_rate": WindowSignal(
        Kind.RATIO, "Of input tokens, those read from a cache", "model", needs="tokens"
    ),
    "mean_score": WindowSignal(
        Kind.NUMBER, "The mean of the scores of that name", "score", Kind.TEXT, "scores"
    ),
    RELEASE_REGRESSED: WindowSignal(
        Kind.TRUTH, "The release regressed, and the service has not recovered from it", "events"
    ),
    "silent_for": WindowSignal(
        Kind.DURATION, "Time since the service's last event", "events", is_total=True
    ),
}
_LATENCIES: tuple[tuple[str, str, Source], ...] = (
    ("tool", "the tool's call durations", "tool"),
    ("model", "model call durations", "model"),
    ("run", "the durations of ended runs", "runs"),
)
WINDOW_SIGNALS |= {
    f"{what}_latency_p{percent}": WindowSignal(Kind.DURATION, f"A percentile of {of}", source)
    for percent in PERCENTILES
    for what, of, source in _LATENCIES
}
