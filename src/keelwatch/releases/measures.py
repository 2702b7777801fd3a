"""What a release is judged on, and which runs can fairly be counted so far."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import inf
from typing import TypeAlias

from keelwatch.metrics.figures import COMPLETED
from keelwatch.releases.evidence import MIN_RUNS, Evidence
from keelwatch.releases.samples import Sample, SampledRun
from keelwatch.releases.settings import JudgedScore

RATED = ("verified", "rejected")
# Feedback that is not part of a run's end gets at least this long before it counts as missing.
_LEAST_FEEDBACK_WAIT = 600.0
# An unfinished run is looked past once this many later ones have ended.
_OVERTAKEN_BY = 10

Ordered: TypeAlias = Sequence[tuple[bool, SampledRun]]


@dataclass(frozen=True)
class Measure:
    name: str
    label: str
    # Of an ended run: whether it was good, or None if it does not count.
    read: Callable[[SampledRun], bool | None]
    # Runs that started later are too young to count against the candidate, or for it.
    counts_against_until: float = inf
    counts_for_until: float = inf
    # Whether `safe` has to be shown for it. Otherwise it only counts towards `regressed`.
    is_required: bool = True


@dataclass(frozen=True)
class FeedbackDelay:
    """Seconds after a run's end by which most of its feedback has come, and nearly all."""

    most: float = 0.0
    nearly_all: float = 0.0

    @classmethod
    def of(cls, delays: Iterable[float]) -> "FeedbackDelay":
        ordered = sorted(max(0.0, delay) for delay in delays) or [0.0]
        most, nearly_all = (ordered[len(ordered) * percent // 100] for percent in (90, 99))
        return cls(most, nearly_all and max(nearly_all, _LEAST_FEEDBACK_WAIT))


def completion_measures(
    sample: Sample, delay: FeedbackDelay, margin: float, now: float
) -> list[Measure]:
    rated = sum(run.outcome in RATED for run in sample.baseline)
    # Feedback on fewer runs than the margin cannot move a rate by it, so it is not waited for.
    matters = rated >= max(MIN_RUNS, margin * len(sample.baseline))
    counts_for_until = _first_younger(sample, delay.most, now) if matters else inf
    task = Measure(
        "task_completion_rate",
        "task completion",
        lambda run: run.outcome in COMPLETED,
        counts_for_until=counts_for_until,
    )
    if rated < MIN_RUNS:
        return [task]
    # Feedback that is sent in batches has got no further than the last run that has some.
    reached = max((r.started_at for r in sample.candidate if r.outcome in RATED), default=-inf)
    counts_against_until = min(reached, _first_younger(sample, delay.nearly_all, now))
    verified = Measure(
        "verified_completion_rate",
        "verified completion",
        lambda run: run.outcome == "verified",
        counts_against_until,
        counts_for_until,
        is_required=matters,
    )
    approval = Measure(
        "approval_rate",
        "approval among rated runs",
        lambda run: run.outcome == "verified" if run.outcome in RATED else None,
        counts_against_until,
        is_required=False,
    )
    return [task, verified, approval]


def score_measure(score: JudgedScore, values: Mapping[int, float]) -> Measure:
    """`values` holds the score of each run that has it, by the run's key."""
    sign = -1 if score.lower_is_better else 1
    if score.good is None:
        ordered = sorted(sign * value for value in values.values())
        limit = min(
            dict.fromkeys(reversed(ordered)),
            key=lambda value: abs(bisect_left(ordered, value) - len(ordered) / 2),
            default=0.0,
        )
    else:
        limit = sign * score.good
    return Measure(
        f"score:{score.name}",
        f"runs with {score.name} {'≤' if score.lower_is_better else '≥'} {sign * limit:.3g}",
        lambda run: sign * values[run.key] >= limit if run.key in values else None,
    )


def _first_younger(sample: Sample, age: float, now: float) -> float:
    """Just before the start of the candidate's first run that ended less than `age` ago."""
    young = (run for run in sample.candidate if run.ended_at and run.ended_at > now - age)
    return next((run.started_at - 1e-6 for run in young), inf) if age else inf


def settled_part(runs: Ordered) -> Ordered:
    """The runs up to where the candidate's unfinished ones begin, but for a few stragglers."""
    balance = best = end = 0
    for position, (is_candidate, run) in enumerate(runs, start=1):
        if is_candidate:
            balance += 1 if run.outcome else -_OVERTAKEN_BY
        if balance >= best:
            best, end = balance, position
    return runs[:end]


def evidence_on(
    measure: Measure, runs: Ordered, *, until: float, unfinished: bool | None
) -> Evidence:
    """An unfinished run of the candidate counts as `unfinished`; one of the baseline does not."""
    evidence, read = Evidence(), measure.read
    for is_candidate, run in runs:
        if is_candidate and run.started_at > until:
            break
        is_good = read(run) if run.outcome else unfinished if is_candidate else None
        if is_good is not None:
            evidence.add(is_candidate, is_good)
    return evidence
