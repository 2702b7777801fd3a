"""A quick version of benchmarks/verdicts.py, and the arithmetic under it."""

from itertools import product
from math import exp, inf
from random import Random
from statistics import median

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.support.rollouts import (
    MARGIN,
    Behaviour,
    Phase,
    history,
    runs_until,
    runs_until_regressed,
)
from keelwatch.releases import intervals, odds
from keelwatch.releases.measures import FeedbackDelay, completion_measures
from keelwatch.releases.odds import Count
from keelwatch.releases.samples import Sample, SampledRun
from keelwatch.releases.verdict import judge

counts = st.integers(1, 3000).flatmap(lambda n: st.builds(Count, st.just(n), st.integers(0, n)))


def results(verdict, *phases, trials):
    return [runs_until(verdict, phases, seed) for seed in range(trials)]


def verdict_on(runs):
    """Of (is_candidate, outcome) pairs in start order."""
    arms = {False: [], True: []}
    for n, (is_candidate, outcome) in enumerate(runs):
        arms[is_candidate].append(SampledRun(n, n, n if outcome else None, outcome, None))
    sample = Sample(arms[False], arms[True])
    measures = completion_measures(sample, FeedbackDelay(), MARGIN, len(runs))
    return judge(sample.in_start_order, measures, MARGIN).verdict


@pytest.mark.parametrize("failure_rate", [0.01, 0.3, 0.9])
def test_a_block_is_a_fair_bet_at_any_failure_rate(failure_rate):
    """Its expected ratio is exactly 1, which is why the verdict can be read at any time."""
    expected = 0.0
    for runs in product((0, 1), repeat=7):
        chance = failure_rate ** runs.count(0) * (1 - failure_rate) ** runs.count(1)
        ratios = odds.block_ratios(Count.of(bytes(runs[:4])), Count.of(bytes(runs[4:])))
        expected += chance * exp(odds.mixed(ratios))
    assert expected == pytest.approx(1)


@given(counts, counts)
def test_one_more_failure_never_speaks_for_the_candidate(baseline, candidate):
    worse = Count(candidate.runs, max(0, candidate.good - 1))
    assert odds.within_margin(baseline, worse, 0.05) <= (
        odds.within_margin(baseline, candidate, 0.05) + 1e-4
    )
    if baseline.good + worse.good and baseline.bad + candidate.bad:
        assert odds.worse(baseline, worse) >= odds.worse(baseline, candidate) - 1e-6


def test_intervals_match_published_values():
    """Newcombe (1998), example (a): 56/70 against 48/80."""
    change = intervals.of_change(
        intervals.of_share(Count(80, 48)), intervals.of_share(Count(70, 56))
    )
    assert (change.low, change.high) == pytest.approx((0.0524, 0.3339), abs=1e-4)


@pytest.mark.parametrize(("rate", "share"), [(0.5, 0.5), (0.89, 0.05), (0.99, 0.2)])
def test_identical_releases_are_rarely_condemned(rate, share):
    found = results("regressed", Phase(1000, share, rate, rate), trials=100)
    assert sum(runs < inf for runs in found) <= 2


def test_a_large_drop_is_caught_in_a_few_dozen_runs():
    assert (
        median(results("regressed", history(2000, 0.89), Phase(500, 1, 0.89, 0.62), trials=60))
        <= 30
    )
    assert median(results("regressed", Phase(1000, 0.5, 0.89, 0.62), trials=100)) <= 60


def test_only_a_release_within_the_margin_is_cleared():
    assert median(results("safe", Phase(4000, 0.5, 0.89, 0.89), trials=15)) <= 1000
    beyond = results("safe", Phase(1000, 0.5, 0.89, 0.83), trials=60)
    assert sum(runs < inf for runs in beyond) <= 3


def test_an_outage_while_the_canary_grows_is_not_its_fault():
    phases = history(500, 0.89), Phase(600, 0.05, 0.89, 0.89), Phase(300, 0.5, 0.3, 0.3)
    assert sum(runs < inf for runs in results("regressed", *phases, trials=20)) <= 1


@pytest.mark.parametrize("verdict", ["regressed", "safe"])
def test_the_simulation_skips_no_check_that_matters(verdict):
    for seed, rate in product(range(4), (0.97, 0.82)):
        phases = history(50 * seed, 0.95), Phase(300, 0.4, 0.95, rate)
        assert runs_until(verdict, phases, seed) == runs_until(verdict, phases, seed, skips=False)


@pytest.mark.parametrize("seed", range(3))
def test_the_simulation_stops_where_the_whole_judgement_does(seed):
    draw, runs = Random(seed).random, []
    while verdict_on(runs) != "regressed":
        is_candidate = draw() < 0.5
        is_good = draw() < (0.6 if is_candidate else 0.9)
        runs.append((is_candidate, "unverified" if is_good else "failed"))
    expected = runs_until("regressed", [Phase(5000, 0.5, 0.9, 0.6)], seed)
    assert sum(is_candidate for is_candidate, _ in runs) == expected


@pytest.mark.parametrize(
    "alike", [Behaviour(success_takes=100), Behaviour(rated=0.8, approval_after=300)]
)
def test_bad_news_that_travels_faster_condemns_nobody(alike):
    assert runs_until_regressed(alike, alike, 1, runs=800, every=40) == inf


def test_a_regression_in_feedback_alone_is_caught():
    good, bad = Behaviour(rated=0.2), Behaviour(rated=0.2, approved=0.5)
    assert runs_until_regressed(good, bad, 1, runs=500, every=50) <= 500


def test_an_outage_before_a_cutover_excuses_only_what_it_explains():
    before = history(500, 0.89), history(30, 0.1)
    assert median(results("regressed", *before, Phase(200, 1, 0, 0.1), trials=9)) == inf
    assert median(results("regressed", *before, Phase(200, 1, 0, 0.62), trials=9)) < 60


def test_a_few_failures_just_before_a_cutover_do_not_hide_a_regression():
    phases = history(500, 0.89), history(3, 0), Phase(400, 1, 0, 0.62)
    assert max(results("regressed", *phases, trials=9)) < inf


BASELINE = [(False, "failed" if n % 10 == 0 else "unverified") for n in range(500)]
CANDIDATES = {
    "nine failures are too little": (["failed"] * 9, "undecided"),
    "ten are enough": (["failed"] * 10, "regressed"),
    "only the failures have ended": ((["failed"] + [None] * 9) * 30, "undecided"),
    "only the successes have ended": ((["unverified"] * 3 + [None]) * 200, "undecided"),
    "one run hangs among failures": ([None] + ["failed", "unverified"] * 20, "regressed"),
    "one run hangs among successes": ([None] + ["unverified"] * 200, "safe"),
    "many wait, and the rest fail": ([None, "failed"] * 20, "regressed"),
}


@pytest.mark.parametrize(("outcomes", "verdict"), CANDIDATES.values(), ids=list(CANDIDATES))
def test_unfinished_runs_decide_nothing(outcomes, verdict):
    assert verdict_on(BASELINE + [(True, outcome) for outcome in outcomes]) == verdict
