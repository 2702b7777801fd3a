"""The result of an evaluation, and how it stands against the threshold and an earlier one."""

from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from keelwatch.rules.units import Kind, format_value

MAX_SCENARIOS = 10_000
MAX_TEXT = 2000
DEFAULT_THRESHOLD = 0.9
DEFAULT_TOLERANCE = 0.05

Name = Annotated[str, Field(min_length=1, max_length=256, pattern=r"^[^\x00]*$")]
Share = Annotated[float, Field(ge=0, le=1)]
Text = Annotated[str, Field(max_length=MAX_TEXT)]


class _Part(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)


class CriterionResult(_Part):
    name: Name
    score: Share
    reason: Text = ""
    weight: float = Field(default=1.0, gt=0)
    key: bool = False


class ScenarioResult(_Part):
    name: Name
    status: Literal["passed", "failed", "error"] = Field(
        description="`error`: it could not be judged, which never counts as a pass."
    )
    problems: list[Text] = Field(default=[], max_length=100)
    seconds: float = Field(default=0.0, ge=0)
    run_id: Name | None = None
    steps: int | None = Field(default=None, ge=0)
    cost_usd: float | None = Field(default=None, ge=0)
    score: Share | None = Field(default=None, description="The weighted mean of the criteria.")
    criteria: list[CriterionResult] = Field(default=[], max_length=100)


class Report(_Part):
    service: Name
    release: Name
    suite: Name = Field(description="Only evaluations of the same suite are compared.")
    threshold: Share = DEFAULT_THRESHOLD
    tolerance: Share = Field(
        default=DEFAULT_TOLERANCE, description="How far a key criterion's mean may fall."
    )
    scenarios: list[ScenarioResult] = Field(min_length=1, max_length=MAX_SCENARIOS)

    @field_validator("scenarios")
    @classmethod
    def _are_distinct(cls, scenarios: list[ScenarioResult]) -> list[ScenarioResult]:
        if len({scenario.name for scenario in scenarios}) < len(scenarios):
            raise ValueError("two scenarios have the same name")
        return scenarios

    @property
    def passed(self) -> int:
        return sum(scenario.status == "passed" for scenario in self.scenarios)

    @property
    def pass_rate(self) -> float:
        return self.passed / len(self.scenarios)


class CriterionChange(BaseModel):
    name: str
    key: bool
    score: float
    baseline_score: float | None = Field(description="With one, both are of shared scenarios.")
    regressed: bool


class Assessment(BaseModel):
    gate_passed: bool
    summary: str
    objections: list[str] = Field(description="Why the gate did not pass.")
    pass_rate: float
    baseline: str | None
    baseline_pass_rate: float | None
    newly_failing: list[str]
    newly_passing: list[str]
    dropped: list[str] = Field(description="Scenarios that only the baseline was run on.")
    criteria: list[CriterionChange]


def assess(report: Report, baseline: Report | None = None) -> Assessment:
    earlier = {scenario.name: scenario for scenario in baseline.scenarios} if baseline else {}
    flipped = [
        scenario
        for scenario in report.scenarios
        if scenario.name in earlier
        and (scenario.status == "passed") != (earlier[scenario.name].status == "passed")
    ]
    criteria = _criteria(report, earlier.values())

    summary = f"{percent(report.pass_rate)} passed ({report.passed} of {len(report.scenarios)})"
    if baseline:
        summary += f" against {percent(baseline.pass_rate)} for {baseline.release}"
    objections = [
        f"the key criterion {c.name} fell from {c.baseline_score:.2f} to {c.score:.2f}"
        for c in criteria
        if c.regressed
    ]
    if report.pass_rate < report.threshold:
        objections.insert(0, f"the pass rate is below the threshold of {percent(report.threshold)}")
    if errors := sum(scenario.status == "error" for scenario in report.scenarios):
        objections.append(f"{errors} of the scenarios could not be judged")
    return Assessment(
        gate_passed=not objections,
        summary=summary,
        objections=objections,
        pass_rate=report.pass_rate,
        baseline=baseline.release if baseline else None,
        baseline_pass_rate=baseline.pass_rate if baseline else None,
        newly_failing=[scenario.name for scenario in flipped if scenario.status != "passed"],
        newly_passing=[scenario.name for scenario in flipped if scenario.status == "passed"],
        dropped=sorted(earlier.keys() - {scenario.name for scenario in report.scenarios}),
        criteria=criteria,
    )


def percent(share: float | None) -> str:
    return format_value(share, Kind.RATIO)


def _criteria(report: Report, earlier: Iterable[ScenarioResult]) -> list[CriterionChange]:
    before = {(s.name, c.name): c.score for s in earlier for c in s.criteria}
    by_name: dict[str, list[tuple[CriterionResult, float | None]]] = defaultdict(list)
    for scenario in report.scenarios:
        for criterion in scenario.criteria:
            by_name[criterion.name].append((criterion, before.get((scenario.name, criterion.name))))

    changes = []
    for name, results in by_name.items():
        shared = [(now.score, then) for now, then in results if then is not None]
        score = fmean([now for now, _ in shared] or [now.score for now, _ in results])
        baseline_score = fmean(then for _, then in shared) if shared else None
        is_key = any(now.key for now, _ in results)
        fall = 0.0 if baseline_score is None else round(baseline_score - score, 9)
        changes.append(
            CriterionChange(
                name=name,
                key=is_key,
                score=score,
                baseline_score=baseline_score,
                regressed=is_key and fall > report.tolerance,
            )
        )
    return changes
