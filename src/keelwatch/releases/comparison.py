"""A comparison of two releases: the verdict, the figures beside it, and what changed."""

from collections.abc import Iterator, Sequence
from math import exp, log

from keelwatch.metrics import figures
from keelwatch.metrics.cells import Cell, total
from keelwatch.releases import evaluations, intervals, samples
from keelwatch.releases.analysis import Analysis
from keelwatch.releases.catalog import changes
from keelwatch.releases.intervals import Estimate
from keelwatch.releases.measures import settled_part
from keelwatch.releases.odds import Count
from keelwatch.releases.settings import ReleasePolicy
from keelwatch.releases.views import Change, Comparison, Figure, Unit
from keelwatch.rules.units import Kind, format_value
from keelwatch.store.database import Transaction
from keelwatch.store.tables.releases import Release

# Cost, steps, latency and recovery are taken from this many runs of each release at most.
_DESCRIBED_RUNS = 1000
_LONGEST_ODDS = log(1e12)
_DESCRIPTIVE: tuple[tuple[str, str, Unit], ...] = (
    ("recovery_rate", "recovery", "share"),
    ("cost_usd", "cost per run", "usd"),
    ("steps", "steps per run", "count"),
    ("latency_p50_ms", "median run time", "ms"),
)


def compare(
    tx: Transaction, baseline: Release | None, candidate: Release, policy: ReleasePolicy
) -> Comparison:
    if baseline is None:
        why = _why_no_baseline(candidate, policy)
        result = undecided(
            candidate.service, candidate.environment, candidate.name, why, policy.margin
        )
        result.evaluations = evaluations.latest_of(tx, candidate)
        return result
    analysis = Analysis.run(tx, baseline, candidate, policy)
    judgement, sample = analysis.judgement, analysis.sample
    safety = min(finding.within for finding in judgement.findings if finding.measure.is_required)
    ended = sum(run.outcome is not None for run in sample.candidate)
    return Comparison(
        service=candidate.service,
        environment=candidate.environment,
        baseline=baseline.name,
        candidate=candidate.name,
        verdict=judgement.verdict,
        summary=analysis.summary,
        basis=analysis.basis,
        margin=policy.margin,
        odds_of_regression=_odds(judgement.worse),
        odds_of_safety=_odds(safety),
        side_by_side=judgement.findings[0].is_side_by_side,
        baseline_runs=sum(run.outcome is not None for run in sample.baseline),
        candidate_runs=ended,
        unfinished_runs=len(sample.candidate) - ended,
        wait=analysis.wait,
        figures=list(_figures(tx, analysis)),
        changes=changes_between(baseline, candidate),
        evaluations=evaluations.latest_of(tx, candidate),
    )


def undecided(
    service: str, environment: str, candidate: str, why: str, margin: float
) -> Comparison:
    """Undecided, because there is nothing to compare."""
    return Comparison(
        service=service,
        environment=environment,
        baseline=None,
        candidate=candidate,
        verdict="undecided",
        summary=why,
        basis="no data",
        margin=margin,
        odds_of_regression=1.0,
        odds_of_safety=1.0,
        side_by_side=False,
        baseline_runs=0,
        candidate_runs=0,
        unfinished_runs=0,
        wait=None,
        figures=[],
        changes=[],
        evaluations=[],
    )


def changes_between(before: Release, after: Release) -> list[Change]:
    return [Change(component=n, before=old, after=new) for n, old, new in changes(before, after)]


def _why_no_baseline(candidate: Release, policy: ReleasePolicy) -> str:
    pinned = candidate.pinned_baseline or policy.baseline
    if pinned and pinned != candidate.name:
        return f"The baseline of {candidate.name} is pinned to {pinned}, which has not been seen."
    return f"There is no earlier good release to compare {candidate.name} with."


def _odds(logarithm: float) -> float:
    return float(f"{exp(max(-_LONGEST_ODDS, min(logarithm, _LONGEST_ODDS))):.3g}")


def _figures(tx: Transaction, analysis: Analysis) -> Iterator[Figure]:
    for finding in analysis.judgement.findings:
        before, after = intervals.of_share(finding.baseline), intervals.of_share(finding.candidate)
        yield _figure(finding.measure.name, finding.measure.label, "share", before, after, True)

    settled = settled_part(analysis.sample.in_start_order)
    arms = (analysis.sample.baseline, [run for is_candidate, run in settled if is_candidate])
    old, new = (
        _describe(samples.cells(tx, samples.evenly([r for r in arm if r.outcome], _DESCRIBED_RUNS)))
        for arm in arms
    )
    for (name, label, unit), before, after in zip(_DESCRIPTIVE, old, new, strict=True):
        yield _figure(name, label, unit, before, after, False)


def _describe(runs: Sequence[Cell]) -> tuple[Estimate | None, ...]:
    together = total(runs)
    times = (figures.latency_ms(run, 50) for run in runs)
    return (
        intervals.of_share(Count(int(together["troubled"]), int(together["recovered"]))),
        intervals.of_mean([run["cost_usd"] for run in runs if run["priced"]]),
        intervals.of_mean([run["steps"] for run in runs]),
        intervals.of_median([time for time in times if time is not None]),
    )


def _figure(
    name: str, label: str, unit: Unit, before: Estimate | None, after: Estimate | None, judged: bool
) -> Figure:
    change = intervals.of_change(before, after)
    return Figure(
        name=name,
        label=label,
        unit=unit,
        judged=judged,
        baseline=before,
        candidate=after,
        change=change,
        cells=(_in_words(before, unit), _in_words(after, unit), _in_words(change, unit, True)),
    )


def _in_words(estimate: Estimate | None, unit: Unit, is_change: bool = False) -> str:
    if estimate is None:
        return "no data"

    def written(value: float) -> str:
        sign = "" if not is_change or not value else "+" if value > 0 else "−"
        if unit == "share":
            return f"{sign}{abs(value) * 100:.1f}{'' if is_change else '%'}"
        if unit == "count":
            return f"{sign}{abs(value):,.2f}"
        if unit == "usd":
            return sign + format_value(abs(value), Kind.MONEY)
        return sign + format_value(abs(value) / 1000, Kind.DURATION)

    points = " points" if is_change and unit == "share" else ""
    reach = f"{written(estimate.low)} to {written(estimate.high)}"
    return f"{written(estimate.value)}{points} ({reach})"
