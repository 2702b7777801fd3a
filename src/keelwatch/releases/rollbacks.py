"""Deciding on a rollback: to what, whether it may be done, and by whom."""

from collections.abc import Sequence
from uuid import uuid4

from pydantic import BaseModel, Field
from sqlalchemy import or_
from sqlalchemy.exc import IntegrityError
from sqlmodel import col, select
from sqlmodel.sql.expression import SelectOfScalar

from keelwatch.access import audit
from keelwatch.access.callers import Caller
from keelwatch.api.errors import ConflictError, NotFoundError
from keelwatch.api.queries import Filters, Page, Paging
from keelwatch.evaluation.report import Name
from keelwatch.incidents.hooks import Button
from keelwatch.incidents.lifecycle import Lifecycle
from keelwatch.releases import aftermath
from keelwatch.releases.catalog import UNVERSIONED, Lineage, components_of, rollbacks_of
from keelwatch.releases.discovery import discover_in_service
from keelwatch.releases.incident_links import incidents_of, release_of
from keelwatch.releases.settings import PolicyOf
from keelwatch.releases.views import RollbackPlan, RollbackView
from keelwatch.store.database import Database, Transaction
from keelwatch.store.tables.incidents import Incident
from keelwatch.store.tables.releases import Release, Rollback

AUTOMATIC = "Keelwatch"


class RollbackRequest(BaseModel):
    service: Name
    release: Name = Field(description="The release to take out.")
    environment: Name | None = None
    target: Name | None = Field(default=None, description="Default: the last good one before it.")
    reason: str | None = Field(default=None, max_length=500, pattern=r"^[^\x00]*$")
    force: bool = Field(
        default=False, description="Repeat a rollback, or go back to a release that regressed."
    )


class RollbackQuery(Filters, Paging):
    status: str | None = None


class Rollbacks:
    def __init__(self, database: Database, policy_of: PolicyOf, lifecycle: Lifecycle) -> None:
        self._database = database
        self._policy_of = policy_of
        self._lifecycle = lifecycle

    def plan(
        self, project_id: int, service: str, release: str | None, environment: str | None = None
    ) -> RollbackPlan:
        """What rolling back would do, or has done. With no release named, for the newest."""
        discover_in_service(self._database, project_id, service, release)
        with self._database.read() as tx:
            lineage = Lineage.holding(tx, project_id, service, environment, release)
            return self._plan(lineage, lineage.find(release))

    def plan_for(self, project_id: int, incident_id: int) -> RollbackPlan | None:
        """None for an incident that is not about a release."""
        with self._database.read() as tx:
            incident = tx.get(Incident, incident_id)
            is_ours = incident and incident.project_id == project_id
            release = release_of(tx, incident) if incident and is_ours else None
            return self._plan(Lineage.around(tx, release), release) if release else None

    def request(self, caller: Caller, wanted: RollbackRequest) -> RollbackView:
        """An operator orders a rollback, with or without a verdict. The next tick sends it."""
        caller.require("operate")
        project_id, service = caller.project_id, wanted.service
        discover_in_service(self._database, project_id, service, wanted.release, wanted.target)
        try:
            with self._database.write() as tx:
                lineage = Lineage.holding(
                    tx, project_id, service, wanted.environment, wanted.release
                )
                release = lineage.find(wanted.release)
                target = (
                    lineage.find(wanted.target)
                    if wanted.target
                    else lineage.last_good_before(release)
                )
                obstacle = self._obstacle(lineage, release, target, force=wanted.force)
                if obstacle or target is None:
                    raise ConflictError(obstacle)
                return view(tx, self._order(tx, release, target, caller.name, wanted.reason))
        except IntegrityError:
            raise ConflictError(f"{wanted.release} is already being rolled back") from None

    def get(self, project_id: int, rollback_id: int) -> RollbackView:
        with self._database.read() as tx:
            rollback = tx.get(Rollback, rollback_id)
            if rollback is None or rollback.project_id != project_id:
                raise NotFoundError(f"there is no rollback {rollback_id}")
            return view(tx, rollback)

    def search(self, project_id: int, wanted: RollbackQuery) -> Page[RollbackView]:
        query = _of_service(project_id, wanted.service, wanted.environment)
        if wanted.status:
            query = query.where(Rollback.status == wanted.status)
        if position := wanted.position():
            query = query.where(Rollback.id < position[1])
        with self._database.read() as tx:
            since, until = wanted.period(tx.now)
            query = query.where(col(Rollback.created_at).between(since or 0.0, until or tx.now))
            rows, cursor = wanted.cut(
                tx.exec(query.limit(wanted.limit + 1)).all(), lambda row: (0, row.id)
            )
            return Page(items=[view(tx, row) for row in rows], next=cursor)

    def offers(self, tx: Transaction, incident: Incident) -> Sequence[Button]:
        """The button on an incident's Slack message."""
        if (release := release_of(tx, incident)) is None:
            return ()
        lineage = Lineage.around(tx, release)
        target = lineage.last_good_before(release)
        if target is None or self._obstacle(lineage, release, target):
            return ()
        question = f"Roll {release.service} back from {release.name} to {target.name}?"
        label = f"Roll back to {target.name}"
        return [Button("rollback", label, target.name, confirm=question, is_drastic=True)]

    def press(self, caller: Caller, incident_id: int, action: str, value: str) -> str:
        """Somebody pressed that button. `value` is the target that it showed."""
        if (plan := self.plan_for(caller.project_id, incident_id)) is None or not value:
            raise NotFoundError(f"incident {incident_id} is not about a release")
        wanted = RollbackRequest(
            service=plan.service, environment=plan.environment, release=plan.release, target=value
        )
        return f"Rolling back {plan.release} to {self.request(caller, wanted).target}"

    def propose(self, tx: Transaction, release: Release, incident: Incident) -> None:
        """The action `rollback_release`: do it where that is allowed, or else ask for it."""
        lineage = Lineage.around(tx, release)
        target = lineage.last_good_before(release)
        obstacle = self._obstacle(lineage, release, target)
        if obstacle or target is None:
            text = f"Not rolled back: {obstacle}"
        elif reason := self._needs_an_operator(tx, release):
            text = f"Waiting for an operator to confirm a rollback to {target.name}: {reason}"
        else:
            self._order(tx, release, target, AUTOMATIC, release.finding, automatic=True)
            return
        self._lifecycle.remark(tx, incident, "rollback_proposed", text)

    def _plan(self, lineage: Lineage, release: Release) -> RollbackPlan:
        tx, target = lineage.tx, lineage.last_good_before(release)
        earlier = rollbacks_of(tx, release)
        margin = self._policy_of(release.project_id, release.service).margin
        is_followed = earlier or release.regressed_at
        return RollbackPlan(
            service=release.service,
            environment=release.environment,
            release=release.name,
            target=target.name if target else None,
            obstacle=self._obstacle(lineage, release, target),
            rollback=view(tx, earlier[-1]) if earlier else None,
            aftermath=aftermath.observe(tx, release, margin) if is_followed else None,
        )

    def _obstacle(
        self, lineage: Lineage, release: Release, target: Release | None, *, force: bool = False
    ) -> str | None:
        if self._policy_of(release.project_id, release.service).rollback is None:
            return "no deployer is configured. Add 'rollback' to the 'releases' section"
        if target is None:
            return f"no good release before {release.name} is known. Name a target"
        if target is release:
            return f"{release.name} cannot be rolled back to itself"
        if target.name == UNVERSIONED and not components_of(target):
            return "the runs before it carry no version, so there is nothing to name as the target"
        statuses = {rollback.status for rollback in rollbacks_of(lineage.tx, release)}
        if "pending" in statuses:
            return f"{release.name} is already being rolled back"
        if force:
            return None
        if "sent" in statuses:
            return f"{release.name} has already been rolled back. Use force to do it again"
        if "unclear" in statuses:
            return "an earlier rollback may have gone through. Check the deployer, then use force"
        if lineage.is_bad(target):
            return f"{target.name} regressed or was rolled back itself. Use force to go back to it"
        return None

    def _needs_an_operator(self, tx: Transaction, release: Release) -> str | None:
        deployer = self._policy_of(release.project_id, release.service).rollback
        if deployer is None or not deployer.automatic:
            return "automatic rollback is off"
        related = _of_service(release.project_id, release.service, release.environment)
        is_recent = col(Rollback.created_at) > tx.now - deployer.cooldown
        if tx.exec(related.where(or_(is_recent, col(Rollback.release_id) == release.id))).first():
            return "there has been another rollback of this service"
        for earlier in tx.exec(related):
            target = tx.get_one(Release, earlier.target_id)
            # Going back to a model makes a new release that is the old one in all but name.
            if (target.version, target.model) == (release.version, release.model):
                return f"{release.name} is what an earlier rollback went back to"
        return None

    def _order(
        self,
        tx: Transaction,
        release: Release,
        target: Release,
        actor: str,
        reason: str | None,
        *,
        automatic: bool = False,
    ) -> Rollback:
        rollback = Rollback(
            uid=f"rb_{uuid4().hex}",
            project_id=release.project_id,
            release_id=release.id,
            target_id=target.id,
            number=len(rollbacks_of(tx, release)) + 1,
            actor=actor,
            automatic=automatic,
            reason=reason,
            created_at=tx.now,
            due_at=tx.now,
        )
        tx.add(rollback)
        tx.flush()
        audit.record(
            tx,
            release.project_id,
            actor,
            "release.rollback",
            release.name,
            service=release.service,
            environment=release.environment,
            to=target.name,
            rollback=rollback.uid,
            verdict=release.verdict,
        )
        how = "started automatically" if automatic else "confirmed"
        for incident in incidents_of(tx, release):
            text = f"Rollback from {release.name} to {target.name} {how}"
            self._lifecycle.remark(tx, incident, "rollback_confirmed", text, actor)
        return rollback


def view(tx: Transaction, rollback: Rollback) -> RollbackView:
    release = tx.get_one(Release, rollback.release_id)
    names = {
        "service": release.service,
        "environment": release.environment,
        "release": release.name,
        "target": tx.get_one(Release, rollback.target_id).name,
    }
    return RollbackView.model_validate(rollback.model_dump() | names)


def _of_service(
    project_id: int, service: str | None, environment: str | None
) -> SelectOfScalar[Rollback]:
    query = select(Rollback).join(Release, col(Release.id) == Rollback.release_id)
    if service:
        query = query.where(Release.service == service)
    if environment:
        query = query.where(Release.environment == environment)
    return query.where(Rollback.project_id == project_id).order_by(col(Rollback.id).desc())
