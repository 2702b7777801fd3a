"""Releases, comparisons and rollbacks as the API and the board show them."""

from typing import Literal, Self

from pydantic import BaseModel, Field, computed_field

from keelwatch.api.times import Moment
from keelwatch.evaluation.report import Assessment, Report
from keelwatch.releases.catalog import components_of
from keelwatch.releases.intervals import Estimate
from keelwatch.releases.verdict import Verdict
from keelwatch.store.tables.releases import Release

RollbackStatus = Literal["pending", "sent", "failed", "unclear"]
Unit = Literal["share", "usd", "count", "ms"]


class ReleaseView(BaseModel):
    id: int
    service: str
    environment: str
    name: str
    version: str = Field(description="The `release` that its runs carry; empty for none.")
    components: dict[str, str] = Field(description="Such as model, prompt, image and commit.")
    began_at: Moment = Field(description="Its first run, or else its announcement.")
    first_run_at: Moment | None
    announced_at: Moment | None
    pinned_baseline: str | None
    baseline: str | None = Field(description="What it was last judged against.")
    verdict: Verdict | None = Field(description="Null while there is nothing to judge it against.")
    finding: str | None = Field(description="The reason for the verdict, in words.")
    incident_id: int | None

    @classmethod
    def of(cls, release: Release) -> Self:
        derived = {"components": components_of(release), "began_at": release.began_at}
        return cls.model_validate(release.model_dump() | derived)


class Change(BaseModel):
    component: str
    before: str | None
    after: str | None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def text(self) -> str:
        return f"{self.component}: {self.before or 'not given'} → {self.after or 'not given'}"


class Figure(BaseModel):
    name: str
    label: str
    unit: Unit
    judged: bool = Field(description="Whether the verdict rests on it.")
    baseline: Estimate | None
    candidate: Estimate | None
    change: Estimate | None = Field(description="The candidate less the baseline.")
    cells: tuple[str, str, str] = Field(description="Those three in words, with their intervals.")


class Wait(BaseModel):
    runs: int = Field(description="About this many more runs of the candidate.")
    seconds: float | None = Field(description="At its present traffic.")


class RollbackView(BaseModel):
    id: int
    uid: str = Field(description="What the deployer is given to tell rollbacks apart.")
    service: str
    environment: str
    release: str
    target: str
    status: RollbackStatus = Field(description="`sent`: it was accepted, not yet carried out.")
    detail: str | None
    actor: str
    automatic: bool
    reason: str | None
    created_at: Moment
    sent_at: Moment | None


class Aftermath(BaseModel):
    """What the service has done since a release regressed or was rolled back."""

    traffic_moved: bool
    runs_since: int = Field(description="Runs since the release's last one, up to 1,000.")
    completion: Estimate | None = Field(description="Of the latest of those runs.")
    recovered: bool
    summary: str


class RollbackPlan(BaseModel):
    service: str
    environment: str
    release: str
    target: str | None = Field(description="What a rollback would deploy.")
    obstacle: str | None = Field(description="Why it cannot be rolled back now.")
    rollback: RollbackView | None = Field(description="The latest one of this release.")
    aftermath: Aftermath | None


class EvaluationView(BaseModel):
    id: int
    service: str
    release: str
    suite: str
    created_at: Moment
    passed: int
    total: int
    gate_passed: bool
    summary: str


class EvaluationDetail(EvaluationView):
    assessment: Assessment
    report: Report


class Comparison(BaseModel):
    service: str
    environment: str
    baseline: str | None
    candidate: str
    verdict: Verdict
    summary: str = Field(description="The verdict and its reason, in words.")
    basis: str = Field(description="What was judged, or `exit status only`.")
    margin: float
    odds_of_regression: float = Field(description="Against no change. 200 is `regressed`.")
    odds_of_safety: float = Field(description="Against a drop by the margin. 20 is `safe`.")
    side_by_side: bool = Field(description="Whether the baseline ran in the same period.")
    baseline_runs: int = Field(description="Ended runs in the sample.")
    candidate_runs: int
    unfinished_runs: int = Field(description="Of the candidate.")
    wait: Wait | None = Field(description="While undecided, where it can be estimated.")
    figures: list[Figure]
    changes: list[Change]
    evaluations: list[EvaluationView] = Field(description="The candidate's latest of each suite.")
