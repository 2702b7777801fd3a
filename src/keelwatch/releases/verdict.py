"""The verdict on a sample of runs. It keeps its error rates however often it is asked for."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, log
from typing import Literal

from keelwatch.releases import odds
from keelwatch.releases.evidence import MIN_RUNS, Evidence
from keelwatch.releases.measures import Measure, Ordered, evidence_on, settled_part
from keelwatch.releases.odds import Count

Verdict = Literal["regressed", "safe", "undecided"]

# Odds of 100 would bound false alarms at 1% with nothing to spare.
REGRESSED_AT = log(200)
SAFE_AT = log(20)
# A release that was found to have regressed stays so down to these odds, so that it cannot flap.
STILL_REGRESSED_AT = log(10)
# Task completion's part of the allowance for false alarms, where other measures share it.
_MAIN_WEIGHT = 0.7


@dataclass(frozen=True)
class Finding:
    measure: Measure
    baseline: Count
    candidate: Count
    worse: float
    within: float
    is_side_by_side: bool


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    findings: list[Finding]
    worse: float

    @property
    def deciding(self) -> Finding:
        """The measure that regressed most clearly, or else the one furthest from `safe`."""
        if self.verdict == "regressed":
            return max(self.findings, key=lambda finding: finding.worse)
        required = (finding for finding in self.findings if finding.measure.is_required)
        return min(required, key=lambda finding: finding.within)


def odds_of_harm(evidence: Evidence, margin: float) -> float:
    """A drop that looks smaller than the margin is no regression, however certain it is."""
    drop = (evidence.baseline.rate or 0.0) - (evidence.candidate.rate or 0.0)
    return evidence.worse() if drop >= margin else 0.0


def judge(
    runs: Ordered, measures: Sequence[Measure], margin: float, *, had_regressed: bool = False
) -> Judgement:
    settled = settled_part(runs)
    is_over = all(run.outcome for is_candidate, run in runs if is_candidate)
    findings = [_find(measure, runs, settled, margin, is_over=is_over) for measure in measures]

    main, *others = findings
    worse = odds.weighted_mean(
        [
            (main.worse, _MAIN_WEIGHT if others else 1.0),
            *((other.worse, (1 - _MAIN_WEIGHT) / len(others)) for other in others),
        ]
    )
    if worse >= (STILL_REGRESSED_AT if had_regressed else REGRESSED_AT):
        return Judgement("regressed", findings, worse)
    is_safe = all(finding.within >= SAFE_AT for finding in findings if finding.measure.is_required)
    return Judgement("safe" if is_safe else "undecided", findings, worse)


def _find(
    measure: Measure, runs: Ordered, settled: Ordered, margin: float, *, is_over: bool
) -> Finding:
    """Unfinished runs count as good towards `regressed` (lenient), and bad towards `safe` (strict).

    The counts that are shown to people leave them out.
    """
    shown = lenient = evidence_on(
        measure, settled, until=measure.counts_against_until, unfinished=True
    )
    worse = odds_of_harm(lenient, margin)
    if not is_over:
        # Runs that wait on a person for days must not hide those that fail meanwhile.
        everything = evidence_on(measure, runs, until=measure.counts_against_until, unfinished=True)
        if (harm := odds_of_harm(everything, margin)) > max(worse, STILL_REGRESSED_AT):
            worse, settled = harm, runs
        shown = evidence_on(measure, settled, until=measure.counts_against_until, unfinished=None)

    within = 0.0
    if measure.is_required:
        is_the_same = is_over and measure.counts_for_until == measure.counts_against_until
        strict = (
            lenient
            if is_the_same
            else evidence_on(measure, settled, until=measure.counts_for_until, unfinished=False)
        )
        within = strict.within(margin)
        if within >= SAFE_AT > worse and measure.counts_for_until > measure.counts_against_until:
            until = measure.counts_for_until
            shown = (
                strict if is_over else evidence_on(measure, settled, until=until, unfinished=None)
            )
    return Finding(measure, shown.baseline, shown.candidate, worse, within, shown.is_side_by_side)


def runs_to_a_verdict(finding: Finding, margin: float, most: int) -> int | None:
    """About how many more runs of the candidate it takes, if the rates stay as they look now."""
    baseline, candidate = finding.baseline, finding.candidate
    if baseline.runs < MIN_RUNS and not finding.is_side_by_side:
        return None
    baseline_rate = (baseline.good + 0.5) / (baseline.runs + 1)
    # A few runs say little, so the candidate is first taken to be like the baseline.
    rate = (candidate.good + MIN_RUNS * baseline_rate) / (candidate.runs + MIN_RUNS)
    runs = max(MIN_RUNS, candidate.runs + 1)
    while runs <= most:
        others = baseline.runs
        if finding.is_side_by_side:
            others += min(runs - candidate.runs, baseline.runs * (runs // candidate.runs))
        counts = Count(others, round(others * baseline_rate)), Count(runs, round(runs * rate))
        is_worse = baseline_rate - rate >= margin and odds.worse(*counts) >= REGRESSED_AT
        if is_worse or odds.within_margin(*counts, margin) >= SAFE_AT:
            return runs - candidate.runs
        runs = ceil(runs * 1.1)
    return None
