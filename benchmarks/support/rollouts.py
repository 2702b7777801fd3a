"""Simulated rollouts, judged by the product's own code after each run."""

from dataclasses import dataclass
from math import inf, sqrt
from random import Random

from keelwatch.releases.evidence import Evidence
from keelwatch.releases.measures import FeedbackDelay, completion_measures
from keelwatch.releases.samples import Sample, SampledRun
from keelwatch.releases.verdict import REGRESSED_AT, SAFE_AT, judge, odds_of_harm

MARGIN = 0.05


@dataclass(frozen=True)
class Phase:
    runs: int
    share: float  # The candidate's.
    baseline: float
    candidate: float


def history(runs, rate):
    return Phase(runs, 0.0, rate, rate)


def runs_until(verdict, phases, seed, *, skips=True):
    """The candidate's runs when that verdict is first reached, or infinity.

    With `skips`, the product is not asked where plain counts show that it is far from the verdict.
    A test holds that this changes no result.
    """
    draw, evidence = Random(seed).random, Evidence()
    runs = good = baseline_runs = baseline_good = beside_runs = beside_good = 0
    for phase in phases:
        for _ in range(phase.runs):
            is_candidate = draw() < phase.share
            is_good = draw() < (phase.candidate if is_candidate else phase.baseline)
            evidence.add(is_candidate, is_good)
            if is_candidate:
                runs, good = runs + 1, good + is_good
            else:
                baseline_runs, baseline_good = baseline_runs + 1, baseline_good + is_good
                if runs:
                    beside_runs, beside_good = beside_runs + 1, beside_good + is_good
            if not runs or not baseline_runs:
                continue
            rate, overall = good / runs, baseline_good / baseline_runs
            beside = beside_good / beside_runs if beside_runs else overall
            if verdict == "regressed":
                if skips and max(overall, beside) - rate < 0.99 * MARGIN:
                    continue
                if odds_of_harm(evidence, MARGIN) >= REGRESSED_AT:
                    return runs
            else:
                spread = sqrt(rate * (1 - rate) / runs + overall * (1 - overall) / baseline_runs)
                if skips and rate - min(overall, beside) + MARGIN < 1.5 * spread:
                    continue
                if evidence.within(MARGIN) >= SAFE_AT:
                    return runs
    return inf


@dataclass(frozen=True)
class Behaviour:
    completes: float = 0.89
    rated: float = 0.0
    approved: float = 0.9
    # In seconds. One run starts each second.
    success_takes: float = 1.0
    failure_takes: float = 1.0
    approval_after: float = 0.0
    rejection_after: float = 0.0


def runs_until_regressed(baseline, candidate, seed, *, runs, every):
    """After 1,000 runs of the baseline the candidate takes over, and is judged as time passes."""
    random = Random(seed)
    old = [_life(n, baseline, random) for n in range(1000)]
    new = [_life(n, candidate, random) for n in range(1000, 1000 + runs)]
    for started in range(every, runs + 1, every):
        now = 1000 + started
        sample = Sample([_as_of(run, now) for run in old], [_as_of(r, now) for r in new[:started]])
        delay = FeedbackDelay.of(
            rated_at - end for _, end, _, _, rated_at in old if rated_at <= now
        )
        measures = completion_measures(sample, delay, MARGIN, now)
        if judge(sample.in_start_order, measures, MARGIN).verdict == "regressed":
            return started
    return inf


def _life(start, behaviour, random):
    if random.random() >= behaviour.completes:
        return start, start + behaviour.failure_takes, "failed", None, inf
    end = start + behaviour.success_takes * random.uniform(0.5, 1.5)
    if random.random() >= behaviour.rated:
        return start, end, "unverified", None, inf
    is_approved = random.random() < behaviour.approved
    wait = (
        behaviour.approval_after if is_approved else behaviour.rejection_after
    ) * random.random()
    return start, end, "unverified", "verified" if is_approved else "rejected", end + wait


def _as_of(life, now):
    start, end, outcome, rating, rated_at = life
    if end > now:
        return SampledRun(start, start, None, None, None)
    return SampledRun(start, start, end, rating if rated_at <= now else outcome, None)
