"""What people and pipelines ask about releases, through the API or the board."""

from collections.abc import Callable
from typing import Annotated

from pydantic import BaseModel, Field
from sqlalchemy import and_, or_
from sqlmodel import col, select

from keelwatch.access import audit
from keelwatch.access.callers import Caller
from keelwatch.api.errors import NotFoundError, RequestError
from keelwatch.api.queries import Filters, Page, Paging
from keelwatch.api.times import parse_moment
from keelwatch.evaluation.report import Name
from keelwatch.incidents.lifecycle import Lifecycle
from keelwatch.releases import catalog, comparison
from keelwatch.releases.catalog import BEGAN_AT, NEWEST_FIRST, Lineage
from keelwatch.releases.discovery import discover_in_service
from keelwatch.releases.dispatch import Dispatcher
from keelwatch.releases.evaluations import Evaluations, require_pipeline
from keelwatch.releases.follow_up import FollowUp
from keelwatch.releases.rollbacks import Rollbacks
from keelwatch.releases.settings import ReleasePolicy, ReleaseSections, parse_margin
from keelwatch.releases.verdict import Verdict
from keelwatch.releases.views import Comparison, ReleaseView
from keelwatch.releases.watch import ReleaseWatch
from keelwatch.runs.state import DEFAULT_ENVIRONMENT
from keelwatch.store.database import Database
from keelwatch.store.tables.releases import Release

_MAX_COMPONENTS = 64
_Text = Annotated[str, Field(max_length=512, pattern=r"^[^\x00]*$")]


class ReleaseQuery(Filters, Paging):
    status: Verdict | None = Field(default=None, description="The verdict.")


class Pair(BaseModel):
    service: Name
    candidate: _Text | None = Field(default=None, description="Default: the newest release.")
    baseline: _Text | None = Field(
        default=None, description="Default: the one it replaces, unless that one regressed."
    )
    environment: _Text | None = Field(
        default=None, description="Default: production, if it is one."
    )
    margin: str | None = Field(default=None, description="Such as `5%`. Default: as configured.")


class Announcement(BaseModel):
    service: Name
    release: Name
    environment: Name | None = None
    components: dict[Name, _Text] = Field(
        default={},
        max_length=_MAX_COMPONENTS,
        description="Such as model, prompt, skill:NAME, image and commit. Empty text removes one.",
    )
    baseline: _Text | None = Field(default=None, description="Pins it. Empty text unpins.")
    at: str | None = Field(default=None, description="When it was deployed. Default: now.")


class Releases:
    def __init__(
        self,
        database: Database,
        config_of: Callable[[int], ReleaseSections],
        lifecycle: Lifecycle,
    ) -> None:
        self._database = database
        self._config_of = config_of
        self.rollbacks = Rollbacks(database, self._policy, lifecycle)
        self.evaluations = Evaluations(database)
        self.duties: dict[str, Callable[[int], None]] = {
            "judge releases": ReleaseWatch(database, self._policy).check,
            "follow regressions": FollowUp(database, self._policy, lifecycle, self.rollbacks).check,
            "send rollbacks": Dispatcher(database, self._policy, lifecycle).send_due,
        }

    def search(self, project_id: int, wanted: ReleaseQuery) -> Page[ReleaseView]:
        """The releases that began in a period, newest first."""
        if wanted.service:
            discover_in_service(self._database, project_id, wanted.service)
        filters = {
            "service": wanted.service,
            "environment": wanted.environment,
            "verdict": wanted.status,
        }
        query = select(Release).filter_by(
            project_id=project_id, **{name: value for name, value in filters.items() if value}
        )
        if position := wanted.position():
            at, last_id = position
            query = query.where(
                or_(at > BEGAN_AT, and_(BEGAN_AT.in_([at]), col(Release.id) < last_id))
            )
        with self._database.read() as tx:
            since, until = wanted.period(tx.now)
            if since is not None:
                query = query.where(since <= BEGAN_AT)
            if until is not None:
                query = query.where(until > BEGAN_AT)
            query = query.order_by(*NEWEST_FIRST)
            rows = tx.exec(query.limit(wanted.limit + 1)).all()
        page, cursor = wanted.cut(rows, lambda release: (release.began_at, release.id))
        return Page(items=[ReleaseView.of(release) for release in page], next=cursor)

    def compare(self, project_id: int, pair: Pair) -> Comparison:
        policy = self._policy(project_id, pair.service, pair.margin)
        discover_in_service(self._database, project_id, pair.service, pair.candidate, pair.baseline)
        with self._database.read() as tx:
            lineage = Lineage.holding(
                tx, project_id, pair.service, pair.environment, pair.candidate
            )
            candidate = lineage.find(pair.candidate)
            baseline = (
                lineage.find(pair.baseline)
                if pair.baseline
                else lineage.baseline_of(candidate, policy.baseline)
            )
            if baseline is candidate:
                raise RequestError(f"{candidate.name} cannot be its own baseline")
            return comparison.compare(tx, baseline, candidate, policy)

    def gate(self, project_id: int, pair: Pair) -> Comparison:
        """Like `compare`, but a release that has sent nothing yet is undecided."""
        try:
            return self.compare(project_id, pair)
        except NotFoundError as unknown:
            return comparison.undecided(
                pair.service,
                pair.environment or DEFAULT_ENVIRONMENT,
                pair.candidate or "",
                f"Too little data: {unknown}.",
                self._policy(project_id, pair.service, pair.margin).margin,
            )

    def mark(self, caller: Caller, announced: Announcement) -> ReleaseView:
        require_pipeline(caller)
        if announced.baseline is not None:
            caller.require("operate")
        project_id, service, name = caller.project_id, announced.service, announced.release
        discover_in_service(self._database, project_id, service, name, announced.baseline)
        with self._database.write() as tx:
            lineage = Lineage.holding(tx, project_id, service, announced.environment)
            at = min(parse_moment(announced.at, tx.now, "at") or tx.now, tx.now)
            release = catalog.announce(lineage, name, announced.components, at)
            if len(release.components) > _MAX_COMPONENTS:
                raise RequestError(f"a release has at most {_MAX_COMPONENTS} components")
            if announced.baseline == name:
                raise RequestError(f"{name} cannot be its own baseline")
            if announced.baseline is not None:
                pinned = lineage.find(announced.baseline).name if announced.baseline else None
                release.pinned_baseline, release.settled_at = pinned, None
            detail = announced.model_dump(exclude={"release"}, exclude_none=True)
            audit.record(tx, project_id, caller.name, "release.mark", name, **detail)
        return ReleaseView.of(release)

    def _policy(self, project_id: int, service: str, margin: str | None = None) -> ReleasePolicy:
        policy = self._config_of(project_id).releases.of(service)
        try:
            return policy.model_copy(update={"margin": parse_margin(margin)}) if margin else policy
        except ValueError as error:
            raise RequestError(f"margin: {error}") from None
