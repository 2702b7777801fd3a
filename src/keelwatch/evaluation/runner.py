"""Runs a suite in parallel, and turns each performance into a result."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from queue import LifoQueue

from keelwatch.evaluation import checks, leaks, rubric
from keelwatch.evaluation.checks import Problem
from keelwatch.evaluation.model import Model, ModelError
from keelwatch.evaluation.performer import Casting, Performance, Performer
from keelwatch.evaluation.report import MAX_TEXT, CriterionResult, ScenarioResult
from keelwatch.evaluation.scenarios import Scenario
from keelwatch.sdk.values import as_text

_MOST_PROBLEMS = 20


@dataclass
class Outcome:
    performance: Performance
    problems: list[Problem]
    criteria: list[CriterionResult] = field(default_factory=list)
    judge_error: str | None = None

    @property
    def result(self) -> ScenarioResult:
        performance, scenario = self.performance, self.performance.scenario
        # No scenario can allow the agent to hang or crash.
        problems = [
            text if name == "crash" else f"{name}: {text}"
            for name, text in self.problems
            if name == "crash" or name not in scenario.allow
        ]
        score = rubric.weighted_mean(self.criteria) if self.criteria else None
        if score is not None and score < scenario.pass_score:
            weakest = min(self.criteria, key=lambda criterion: criterion.score)
            problems.append(
                f"rubric: scored {score:.2f}, and needs {scenario.pass_score:g}. "
                f"{weakest.name} got {weakest.score:g}: {weakest.reason}"
            )
        if self.judge_error:
            problems.insert(0, f"the judge failed: {self.judge_error}")
        return ScenarioResult(
            name=scenario.name,
            status="error" if self.judge_error else "failed" if problems else "passed",
            problems=[as_text(problem, MAX_TEXT) for problem in problems[:_MOST_PROBLEMS]],
            seconds=round(performance.seconds, 3),
            run_id=performance.run_id,
            steps=len(performance.steps),
            cost_usd=performance.cost_usd,
            score=score,
            criteria=self.criteria,
        )


class Runner:
    """With `isolate`, each scenario gets a new process, and leaks are not looked for."""

    def __init__(
        self, casting: Casting, *, jobs: int, judge: Model | None = None, isolate: bool = False
    ) -> None:
        self._judge, self._isolate = judge, isolate
        self._performers = [Performer(casting) for _ in range(jobs)]
        self._spare = Performer(casting)
        self._idle: LifoQueue[Performer] = LifoQueue()
        for performer in self._performers:
            self._idle.put(performer)

    def run(self, scenarios: Sequence[Scenario], tell: Callable[[Outcome], None]) -> list[Outcome]:
        """Raises AgentError. `tell` gets each outcome as it comes, before leaks and spikes show."""
        pool = ThreadPoolExecutor(len(self._performers), "scenario")
        try:
            jobs = [pool.submit(self._perform, scenario) for scenario in scenarios]
            for job in as_completed(jobs):
                tell(job.result())
            outcomes = {job.result().performance.run_id: job.result() for job in jobs}
            performances = [outcome.performance for outcome in outcomes.values()]
            for performance, problem in checks.cost_spikes(performances):
                outcomes[performance.run_id].problems.append(problem)
            for performance, problem in () if self._isolate else self._leaks(performances):
                outcomes[performance.run_id].problems.append(problem)
            return list(outcomes.values())
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            for performer in self._performers:
                performer.kill()
            pool.shutdown()
            for performer in (*self._performers, self._spare):
                performer.close()

    def _perform(self, scenario: Scenario) -> Outcome:
        performer = self._idle.get()
        try:
            performance = performer.perform(scenario)
            if self._isolate:
                performer.close()
        finally:
            self._idle.put(performer)
        outcome = Outcome(performance, checks.problems_in(performance))
        if scenario.rubric and performance.ending != "output":
            # Leaving it out would raise the criteria's means.
            outcome.criteria = [
                CriterionResult(
                    name=c.name, score=0, reason="no answer", weight=c.weight, key=c.key
                )
                for c in scenario.rubric
            ]
        elif scenario.rubric and self._judge is None:
            outcome.judge_error = "no judge model is configured"
        elif scenario.rubric and self._judge:
            try:
                outcome.criteria = rubric.score(performance, self._judge)
            except ModelError as error:
                outcome.judge_error = str(error)
        return outcome

    def _leaks(self, performances: Sequence[Performance]) -> Iterator[tuple[Performance, Problem]]:
        if found := list(leaks.carried_over(performances, self._afresh)):
            yield from found
            return
        openers = [
            one
            for one in performances
            if not one.position and one.ending == "output" and leaks.LEAK not in one.scenario.allow
        ]
        if not openers:
            return
        first = openers[0]
        warm = max(
            self._performers,
            key=lambda one: (
                sum(s is not first.scenario for s in one.repertoire),
                one.repertoire != [],
            ),
        )
        if problem := leaks.order_dependence(first, warm, self._afresh):
            yield first, problem

    def _afresh(self, scenario: Scenario) -> Performance:
        self._spare.close()
        return self._spare.perform(scenario)
