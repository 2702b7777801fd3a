"""Judges one stored release against another, and says why in words."""

from dataclasses import dataclass
from math import inf

from keelwatch.evaluation.report import percent
from keelwatch.releases import samples
from keelwatch.releases.evidence import MIN_RUNS
from keelwatch.releases.measures import RATED, FeedbackDelay, completion_measures, score_measure
from keelwatch.releases.samples import Sample
from keelwatch.releases.settings import ReleasePolicy
from keelwatch.releases.verdict import Judgement, judge, runs_to_a_verdict
from keelwatch.releases.views import Wait
from keelwatch.rules.units import format_duration
from keelwatch.store.database import Transaction
from keelwatch.store.tables.releases import Release

_DELAYS_READ = 300
# The candidate's traffic is taken from this many of its latest runs.
_PACE_RUNS = 100


@dataclass(frozen=True)
class Analysis:
    baseline: Release
    candidate: Release
    policy: ReleasePolicy
    sample: Sample
    judgement: Judgement
    delay: FeedbackDelay
    now: float

    @classmethod
    def run(
        cls,
        tx: Transaction,
        baseline: Release,
        candidate: Release,
        policy: ReleasePolicy,
        until: float = inf,
    ) -> "Analysis":
        sample = samples.read_sample(tx, baseline, candidate, policy.max_runs, until)
        delay = _feedback_delay(tx, sample, policy)
        measures = completion_measures(sample, delay, policy.margin, tx.now)
        if score := policy.score:
            values = samples.scores(tx, (*sample.baseline, *sample.candidate), score.name)
            measures.append(score_measure(score, values))
        had_regressed = candidate.verdict == "regressed" and candidate.baseline == baseline.name
        judgement = judge(
            sample.in_start_order, measures, policy.margin, had_regressed=had_regressed
        )
        return cls(baseline, candidate, policy, sample, judgement, delay, tx.now)

    @property
    def basis(self) -> str:
        labels = [finding.measure.label for finding in self.judgement.findings]
        if len(labels) > 1:
            return ", ".join(labels)
        is_rated = any(run.outcome in RATED for run in self.sample.candidate + self.sample.baseline)
        return labels[0] if is_rated else "exit status only"

    @property
    def awaits_feedback(self) -> bool:
        """Whether time alone, with no new event, will bring more runs into the verdict."""
        latest_end = max((run.ended_at or 0.0 for run in self.sample.candidate), default=0.0)
        return bool(self.delay.nearly_all) and latest_end > self.now - self.delay.nearly_all

    @property
    def wait(self) -> Wait | None:
        if self.judgement.verdict != "undecided":
            return None
        finding, runs = self.judgement.deciding, self.sample.candidate
        needed = runs_to_a_verdict(finding, self.policy.margin, self.policy.max_runs)
        if needed is None:
            return None
        # Runs that have started, and cannot be counted yet, are on their way.
        underway = 0 if finding.measure.name.startswith("score:") else len(runs)
        more = max(0, needed - max(0, underway - finding.candidate.runs))
        latest = runs[-_PACE_RUNS:]
        if len(latest) < 2 or self.now <= latest[0].started_at:
            return Wait(runs=more, seconds=None)
        seconds = more * (self.now - latest[0].started_at) / len(latest) + self.delay.most
        return Wait(runs=more, seconds=round(seconds) or None)

    @property
    def finding(self) -> str:
        """Names and numbers only, because incidents send it to outside services."""
        finding, verdict = self.judgement.deciding, self.judgement.verdict
        new, old = self.candidate.name, self.baseline.name
        if verdict == "safe":
            finding = self.judgement.findings[0]
        rates = (
            f"{finding.measure.label} {percent(finding.candidate.rate)} over "
            f"{finding.candidate.runs:,} runs, against {percent(finding.baseline.rate)} over "
            f"{finding.baseline.runs:,}"
        )
        if verdict == "regressed":
            return f"{new} is worse than {old}: {rates}"
        if verdict == "safe":
            points = f"{self.policy.margin * 100:.3g}"
            return f"{new} is no more than {points} points worse than {old}: {rates}"
        if min(finding.candidate.runs, finding.baseline.runs) < MIN_RUNS:
            return (
                f"Too little data on {finding.measure.label}: {finding.candidate.runs:,} runs of "
                f"{new} and {finding.baseline.runs:,} of {old} can be counted so far"
            )
        return f"Too early to tell {new} from {old}: {rates}"

    @property
    def summary(self) -> str:
        sentences = [self.finding]
        if wait := self.wait:
            more = (
                f"about {max(wait.runs, 2):,} more runs"
                if wait.runs
                else "the runs that are under way"
            )
            time = f", or about {format_duration(wait.seconds)}" if wait.seconds else ""
            if wait.seconds and self.delay.most > wait.seconds / 2:
                time = f", and about {format_duration(wait.seconds)} for their feedback to come in"
            sentences.append(f"A verdict needs {more}{time}")
        elif self.judgement.verdict == "undecided":
            sentences.append(
                "At these rates no verdict is in sight. It needs more runs of the baseline, "
                "a wider margin or a higher max_runs"
            )
        if self.basis == "exit status only":
            sentences.append("This rests on exit status only")
        return ". ".join(sentences) + "."


def _feedback_delay(tx: Transaction, sample: Sample, policy: ReleasePolicy) -> FeedbackDelay:
    if policy.feedback_within is not None:
        return FeedbackDelay(policy.feedback_within, policy.feedback_within)
    rated = [run for run in sample.baseline if run.outcome in RATED]
    runs = samples.states(tx, samples.evenly(rated, _DELAYS_READ))
    return FeedbackDelay.of(
        run.verdict[0] - run.ended_at for run in runs if run.verdict and run.ended_at
    )
