"""How often the verdict on a release is wrong, and how soon it is right. Seeded, and not timed."""

from dataclasses import replace
from math import inf
from statistics import median

from benchmarks.support.report import Report
from benchmarks.support.rollouts import (
    Behaviour,
    Phase,
    history,
    runs_until,
    runs_until_regressed,
)

TRIALS = 1000
RATES = (0.5, 0.75, 0.89, 0.99)
SHARES = (0.05, 0.2, 0.5)


def main():
    report = Report()
    for part in (_false_alarms, _detection, _safety, _traps):
        part(report)
    return report.missed


def _results(verdict, *phases, trials=TRIALS):
    """Each setting has seeds of its own, so that their results are independent."""
    return [runs_until(verdict, phases, f"{phases}/{number}") for number in range(trials)]


def _percent(results):
    return 100 * sum(result < inf for result in results) / len(results)


def _at_most(report, name, value, unit, limit):
    report.figure(name, value, unit, under=limit + 0.01)  # No result lies in between.


def _false_alarms(report):
    for rate in RATES:
        for share in SHARES:
            results = _results("regressed", Phase(5000, share, rate, rate), trials=500)
            name = f"Identical at {rate:.0%}, {share:.0%} canary: regressed"
            _at_most(report, name, _percent(results), "%", 1)
    for share in (0.2, 1.0):
        phases = history(2000, 0.89), Phase(5000, share, 0.89, 0.89)
        name = f"Identical at 89%, 2,000 earlier, {share:.0%} canary: regressed"
        _at_most(report, name, _percent(_results("regressed", *phases, trials=500)), "%", 1)


def _detection(report):
    for share in (1.0, 0.1, 0.5):
        results = _results("regressed", history(2000, 0.89), Phase(5000, share, 0.89, 0.62))
        name = f"89% to 62%, 2,000 earlier, {share:.0%} canary: median"
        _at_most(report, name, median(results), "runs", 30)
    results = _results("regressed", Phase(5000, 0.5, 0.89, 0.62))
    _at_most(report, "89% to 62%, started together: median", median(results), "runs", 60)
    for rated in (1.0, 0.2):
        good = Behaviour(rated=rated)
        bad = replace(good, approved=0.6)
        results = [runs_until_regressed(good, bad, n, runs=1000, every=10) for n in range(50)]
        name = f"Approval 90% to 60%, {rated:.0%} rated"
        report.figure(f"{name}: caught in 1,000 runs", _percent(results), "%", at_least=95)
        report.figure(f"{name}: median", median(results), "runs")


def _safety(report):
    for rate, share in ((0.5, 0.5), (0.89, 0.5), (0.89, 0.05), (0.99, 0.5)):
        results = _results("safe", Phase(5000, share, rate, rate - 0.0501), trials=500)
        name = f"5.01 points under {rate:.0%}, {share:.0%} canary: safe"
        _at_most(report, name, _percent(results), "%", 5)
    for rate in RATES:
        results = _results("safe", Phase(10_000, 0.5, rate, rate), trials=200)
        name = f"Equal at {rate:.0%}, started together: median to safe"
        _at_most(report, name, median(results), "runs", 1000)
    results = _results("safe", history(2000, 0.89), Phase(5000, 1.0, 0.89, 0.89), trials=200)
    _at_most(report, "Equal at 89%, 2,000 earlier: median to safe", median(results), "runs", 1000)


def _traps(report):
    before = history(2000, 0.89)
    outages = {
        "to 30%, from a 50% canary's start": (before, Phase(600, 0.5, 0.3, 0.3)),
        "to 62%, from a 50% canary's start": (before, Phase(600, 0.5, 0.62, 0.62)),
        "to 62%, from a 10% canary's start": (before, Phase(600, 0.1, 0.62, 0.62)),
        "to 30%, as 5% is raised to 50%": (
            *(before, Phase(1000, 0.05, 0.89, 0.89)),
            Phase(600, 0.5, 0.3, 0.3),
        ),
        "to 30%, 30 runs before a full cutover": (
            *(before, history(30, 0.3)),
            Phase(300, 1.0, 0.3, 0.3),
        ),
    }
    for name, phases in outages.items():
        results = _results("regressed", *phases, trials=300)
        report.figure(f"Outage {name}: regressed", _percent(results), "%")
    alike = {
        "Successes take 100 times as long": Behaviour(success_takes=100),
        "Approvals come late, rejections at once": Behaviour(rated=0.8, approval_after=300),
    }
    for name, behaviour in alike.items():
        results = [
            runs_until_regressed(behaviour, behaviour, n, runs=1200, every=40) for n in range(100)
        ]
        _at_most(report, f"{name}: regressed", _percent(results), "%", 1)
