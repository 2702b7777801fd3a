"""Runs a suite in parallel, and turns each run into a result."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from queue import LifoQueue

from keelwatch.evaluation import checks, leaks, rubric
from keelwatch.evaluation.agent_process import AgentOptions, AgentProcess
from keelwatch.evaluation.checks import Problem
from keelwatch.evaluation.model import Model, ModelError
from keelwatch.evaluation.report import MAX_TEXT, CriterionResult, ScenarioResult
from keelwatch.evaluation.scenario_run import ScenarioRun
from keelwatch.evaluation.scenarios import Scenario
from keelwatch.sdk.values import as_text

_MOST_PROBLEMS = 20


@dataclass
class Outcome:
    run: ScenarioRun
    problems: list[Problem]
    criteria: list[CriterionResult] = field(default_factory=list)
    judge_error: str | None = None

    @property
    def result(self) -> ScenarioResult:
        run, scenario = self.run, self.run.scenario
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
            seconds=round(run.seconds, 3),
            run_id=run.run_id,
            steps=len(run.steps),
            cost_usd=run.cost_usd,
            score=score,
            criteria=self.criteria,
        )


class Runner:
    """With `isolate`, each scenario gets a new process, and leaks are not looked for."""

    def __init__(
        self, options: AgentOptions, *, jobs: int, judge: Model | None = None, isolate: bool = False
    ) -> None:
        self._judge, self._isolate = judge, isolate
        self._processes = [AgentProcess(options) for _ in range(jobs)]
        self._spare = AgentProcess(options)
        self._idle: LifoQueue[AgentProcess] = LifoQueue()
        for process in self._processes:
            self._idle.put(process)

    def run(
        self, scenarios: Sequence[Scenario], on_done: Callable[[Outcome], None]
    ) -> list[Outcome]:
        """Raises AgentError. `on_done` gets each outcome before leaks and cost spikes are known."""
        pool = ThreadPoolExecutor(len(self._processes), "scenario")
        try:
            jobs = [pool.submit(self._run_one, scenario) for scenario in scenarios]
            for job in as_completed(jobs):
                on_done(job.result())
            outcomes = {job.result().run.run_id: job.result() for job in jobs}
            runs = [outcome.run for outcome in outcomes.values()]
            for run, problem in checks.cost_spikes(runs):
                outcomes[run.run_id].problems.append(problem)
            for run, problem in () if self._isolate else self._leaks(runs):
                outcomes[run.run_id].problems.append(problem)
            return list(outcomes.values())
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            for process in self._processes:
                process.kill()
            pool.shutdown()
            for process in (*self._processes, self._spare):
                process.close()

    def _run_one(self, scenario: Scenario) -> Outcome:
        process = self._idle.get()
        try:
            run = process.run(scenario)
            if self._isolate:
                process.close()
        finally:
            self._idle.put(process)
        outcome = Outcome(run, checks.problems_in(run))
        if scenario.rubric and run.ending != "output":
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
                outcome.criteria = rubric.score(run, self._judge)
            except ModelError as error:
                outcome.judge_error = str(error)
        return outcome

    def _leaks(self, runs: Sequence[ScenarioRun]) -> Iterator[tuple[ScenarioRun, Problem]]:
        if found := list(leaks.carried_over(runs, self._in_new_process)):
            yield from found
            return
        opening = (run for run in runs if not run.position and run.ending == "output")
        first = next((run for run in opening if leaks.LEAK not in run.scenario.allow), None)
        if first is None:
            return

        def how_used(process: AgentProcess) -> tuple[int, int]:
            return sum(one is not first.scenario for one in process.history), len(process.history)

        most_used = max(self._processes, key=how_used)
        if problem := leaks.order_dependence(first, most_used, self._in_new_process):
            yield first, problem

    def _in_new_process(self, scenario: Scenario) -> ScenarioRun:
        self._spare.close()
        return self._spare.run(scenario)
