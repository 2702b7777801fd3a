"""Measures the loop score on public agent runs.

False kills are successful runs that get flagged. Waste saved is the share of all failed-run steps
that come after the flag. Exits with 1 when a target is missed.
"""

import importlib
import itertools
import json
import sys
import time
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from keelwatch.rules.rulebook import Rulebook
from keelwatch.rules.run_judge import RunJudge
from keelwatch.runs import loop_score
from keelwatch.runs.content import extract_content
from keelwatch.runs.events import ToolCall
from keelwatch.runs.loop_score import LoopState, Verdict, Weights
from keelwatch.runs.state import Run as RunState

DATA = Path(__file__).resolve().parents[2] / "shared" / "data" / "trajectories"
CUT_RESULT_LENGTH = 300
ALL_WEIGHTS = tuple(itertools.product((0.3, 0.4, 0.5), (0.5, 0.65, 0.8)))
# An agent that edits, and sees its test fail in a new way each time, is working. Its evidence
# settles at near_repeat / (1 - kept), which has to stay under the lower level.
CANDIDATE_WEIGHTS = tuple((near, kept) for near, kept in ALL_WEIGHTS if near / (1 - kept) < 2)


@dataclass(frozen=True)
class Level:
    rule: str
    least_evidence: float  # tuning may not flag a call's second try, nor confirm on its third
    max_false_kills: float
    min_gain: float  # waste saved, as a multiple of the baseline's


LEVELS = (
    Level("loop_confirmed", 3.0, max_false_kills=0.01, min_gain=1.4),
    Level("loop_suspected", 2.0, max_false_kills=0.03, min_gain=2.0),
)


@dataclass(frozen=True, eq=False)
class Run:
    source: str
    succeeded: bool
    verdicts: list[Verdict]
    fired: dict[str, int | None]  # the step at which each built-in rule first fired
    baseline_flag: int | None


Flags = dict[Run, int | None]  # the step, counted from 1, at which each run was flagged
Peaks = dict[Run, list[float]]


@dataclass(frozen=True)
class Figures:
    false_kills: int
    successes: int
    saved_steps: int
    failed_steps: int

    @classmethod
    def of(cls, flags: Flags) -> "Figures":
        successes = [step for run, step in flags.items() if run.succeeded]
        failures = [(len(run.verdicts), step) for run, step in flags.items() if not run.succeeded]
        return cls(
            false_kills=sum(step is not None for step in successes),
            successes=len(successes),
            saved_steps=sum(length - step for length, step in failures if step is not None),
            failed_steps=sum(length for length, _ in failures),
        )

    def __str__(self) -> str:
        return (
            f"false kills {self.false_kills / self.successes:5.1%} "
            f"({self.false_kills:2}/{self.successes:<3})   "
            f"waste saved {self.saved_steps / self.failed_steps:5.1%}"
        )


@dataclass(frozen=True)
class Tuning:
    weights: tuple[float, float]
    thresholds: dict[Level, float]

    def __str__(self) -> str:
        thresholds = " and ".join(f"{value:.2f}" for value in self.thresholds.values())
        return f"near repeat {self.weights[0]}, kept {self.weights[1]}, levels at {thresholds}"


def load_runs() -> list[Run]:
    sys.dont_write_bytecode = True  # the data folder is not ours to write in
    sys.path.insert(0, str(DATA))
    baselines = importlib.import_module("baselines")
    judge = RunJudge(Rulebook())
    return [
        Run(
            recorded.source,
            recorded.outcome == "success",
            *replay(judge, recorded.run_id, recorded.steps),
            baselines.first_flag(baselines.openhands, recorded.steps),
        )
        for recorded in baselines.load(DATA / "dev.jsonl.gz")
    ]


def replay(
    judge: RunJudge, run_id: str, steps: Iterable[Any]
) -> tuple[list[Verdict], dict[str, int | None]]:
    """Send the steps through the fold and the rules, noting verdicts, which no weight affects."""
    run = RunState()
    verdicts = []
    fired: dict[str, int | None] = {}
    for number, step in enumerate(steps, start=1):
        was_cut = len(step.result) >= CUT_RESULT_LENGTH
        event = ToolCall(
            run_id=run_id,
            time=float(number),
            tool=step.tool,
            args=json.loads(step.args),
            result=step.result + step.result_sha if was_cut else step.result,
            error="error" if step.error else None,
        )
        extract_content(event)
        assert event.digest is not None
        state = next((progress.loop for progress in run.progress.values()), LoopState())
        verdicts.append(loop_score.judge_step(state, event.digest[-loop_score.FEATURES_SIZE :]))
        for firing in judge.observe(run, event):
            fired.setdefault(firing.name, firing.step)
    return verdicts, fired


def peak_evidence(runs: Sequence[Run], near_repeat: float, kept_on_progress: float) -> Peaks:
    weights = Weights(near_repeat=near_repeat, kept_on_progress=kept_on_progress)
    peaks = {}
    for run in runs:
        evidence = itertools.accumulate(run.verdicts, weights.apply, initial=0.0)
        peaks[run] = list(itertools.accumulate(evidence, max))[1:]
    return peaks


def flag(runs: Iterable[Run], peaks: Peaks, threshold: float) -> Flags:
    return {
        run: bisect_left(peaks[run], threshold) + 1 if peaks[run][-1] >= threshold else None
        for run in runs
    }


def choose_threshold(runs: Sequence[Run], peaks: Peaks, level: Level) -> float:
    """Midway between the last successful run that the budget can spare and the first it cannot."""
    highest = sorted((peaks[run][-1] for run in runs if run.succeeded), reverse=True)
    spared = int(level.max_false_kills * len(highest))
    return max(level.least_evidence, (highest[spared - 1] + highest[spared]) / 2 + 1e-9)


def tune(runs: Sequence[Run], peaks: dict[tuple[float, float], Peaks]) -> Tuning:
    """The one set of weights that saves most on these runs, over both levels."""

    def saved_steps(tuning: Tuning) -> int:
        return sum(
            Figures.of(flag(runs, peaks[tuning.weights], threshold)).saved_steps
            for threshold in tuning.thresholds.values()
        )

    candidates = (
        Tuning(weights, {level: choose_threshold(runs, peaks[weights], level) for level in LEVELS})
        for weights in peaks
    )
    return max(candidates, key=saved_steps)


def leave_each_source_out(
    runs: Sequence[Run], peaks: dict[tuple[float, float], Peaks]
) -> tuple[dict[Level, Flags], dict[str, Tuning]]:
    pooled: dict[Level, Flags] = {level: {} for level in LEVELS}
    tunings = {}
    for source in sorted({run.source for run in runs}):
        tunings[source] = tuning = tune([run for run in runs if run.source != source], peaks)
        left_out = [run for run in runs if run.source == source]
        for level, threshold in tuning.thresholds.items():
            pooled[level] |= flag(left_out, peaks[tuning.weights], threshold)
    return pooled, tunings


def report(title: str, flags: Flags) -> Figures:
    figures = Figures.of(flags)
    print(f"\n{title}\n  {'all':<15} {figures}")
    for source in sorted({run.source for run in flags}):
        of_source = {run: step for run, step in flags.items() if run.source == source}
        print(f"  {source:<15} {Figures.of(of_source)}")
    return figures


def meets_target(level: Level, figures: Figures, baseline: Figures) -> bool:
    gain = figures.saved_steps / baseline.saved_steps
    met = (
        gain >= level.min_gain and figures.false_kills <= level.max_false_kills * figures.successes
    )
    print(
        f"  {gain:.2f} times the baseline; target of {level.min_gain} times "
        f"at {level.max_false_kills:.0%}: {'met' if met else 'MISSED'}"
    )
    return met


def microseconds_per_step(args_template: bytes) -> float:
    """The best of five passes over steps that never repeat, with results of 400 bytes."""
    steps = [(args_template % number, b'"%0398d"' % number) for number in range(20_000)]
    passes = []
    for _ in range(5):
        state = LoopState()
        started = time.perf_counter()
        for args, result in steps:
            features = loop_score.step_features("lookup", args, result, None)
            loop_score.observe_step(state, "lookup", features)
        passes.append(time.perf_counter() - started)
    return min(passes) / len(steps) * 1e6


def main() -> int:
    if not DATA.is_dir():
        sys.exit(f"The recorded runs are missing: expected them in {DATA}")
    runs = load_runs()
    all_peaks = {weights: peak_evidence(runs, *weights) for weights in ALL_WEIGHTS}
    peaks = {weights: all_peaks[weights] for weights in CANDIDATE_WEIGHTS}
    left_out, tunings = leave_each_source_out(runs, peaks)
    for source, tuning in tunings.items():
        print(f"tuned without {source:<15} {tuning}")
    print(f"tuned on {'every source':<20} {tune(runs, peaks)}")

    baseline = report("OpenHands' rule (the baseline)", {run: run.baseline_flag for run in runs})
    outcomes = []
    for level in LEVELS:
        for method, flags in (
            ("each source left out of tuning", left_out[level]),
            ("as shipped", {run: run.fired.get(level.rule) for run in runs}),
        ):
            outcomes.append(meets_target(level, report(f"{level.rule}, {method}", flags), baseline))

    print("\nLeft out again, also allowing weights that would suspect healthy debugging")
    for level, flags in leave_each_source_out(runs, all_peaks)[0].items():
        print(f"  {level.rule:<15} {Figures.of(flags)}")

    fields = microseconds_per_step(b'{"customer":"ann_lee_4021","order_id":"A-%07d"}')
    text = microseconds_per_step(b'{"query":"where is the refund for order %08d"}')
    print(f"\nµs a step: {fields:.1f} with plain fields as arguments, {text:.1f} with free text")
    return 0 if all(outcomes) else 1
