"""Sends rollbacks. One that cannot safely be repeated is marked first, and never sent twice."""

from concurrent.futures import ThreadPoolExecutor
from typing import TypeAlias

from sqlalchemy import literal_column, update
from sqlmodel import col, select

from keelwatch.access import audit
from keelwatch.incidents.channels.base import PermanentError, RetryableError
from keelwatch.incidents.channels.calls import TIMEOUT, new_client
from keelwatch.incidents.lifecycle import Cause, Lifecycle, open_without_rule
from keelwatch.incidents.sender import backoff
from keelwatch.releases.catalog import components_of
from keelwatch.releases.deployers import Deployer, Order, UnclearError
from keelwatch.releases.incident_links import ROLLBACK_FAILED, incidents_of
from keelwatch.releases.settings import PolicyOf
from keelwatch.rules.actions import ESCALATE
from keelwatch.store.database import Database, Transaction
from keelwatch.store.tables.releases import Release, Rollback

# Connecting, writing and reading may each take the time-out.
LEASE = 3 * TIMEOUT + 2
# A rollback that arrives much later could undo a fix that has been deployed since.
GIVE_UP_AFTER = 600.0
_AT_ONCE = 16
# Spelt as in the partial index: a bound parameter would keep the planner from using it.
_IS_PENDING = col(Rollback.status) == literal_column("'pending'")

_Failure: TypeAlias = RetryableError | PermanentError | UnclearError


class Dispatcher:
    def __init__(self, database: Database, policy_of: PolicyOf, lifecycle: Lifecycle) -> None:
        self._database = database
        self._policy_of = policy_of
        self._lifecycle = lifecycle

    def send_due(self, project_id: int) -> None:
        due = select(Rollback.id).where(_IS_PENDING, Rollback.project_id == project_id)
        with self._database.read() as tx:
            waiting = tx.exec(due.where(Rollback.due_at <= tx.now).limit(_AT_ONCE)).all()
        if waiting:
            with ThreadPoolExecutor(_AT_ONCE, "rollback") as pool:
                list(pool.map(self._send, waiting))

    def _send(self, rollback_id: int) -> None:
        with self._database.write() as tx:
            claimed = self._claim(tx, rollback_id)
        if claimed is None:
            return
        deployer, order, was_in_doubt = claimed
        failure: _Failure | None = None
        try:
            with new_client() as http:
                deployer.send(order, http, self._database.clock())
        except (RetryableError, PermanentError, UnclearError) as error:
            failure = error
        with self._database.write() as tx:
            rollback = tx.get_one(Rollback, rollback_id)
            rollback.in_doubt = was_in_doubt or isinstance(failure, UnclearError)
            may_repeat = deployer.is_idempotent or not rollback.in_doubt
            if failure is None or isinstance(failure, PermanentError) or not may_repeat:
                self._conclude(tx, rollback, str(failure) if failure else None)
                return
            asked = failure.after if isinstance(failure, RetryableError) else None
            rollback.detail = str(failure)
            rollback.due_at = min(
                tx.now + max(asked or 0.0, backoff(rollback.attempts)),
                rollback.created_at + GIVE_UP_AFTER,
            )

    def _claim(self, tx: Transaction, rollback_id: int) -> tuple[Deployer, Order, bool] | None:
        claim = update(Rollback).where(
            col(Rollback.id) == rollback_id, _IS_PENDING, col(Rollback.due_at) <= tx.now
        )
        rollback = tx.scalar(claim.values(due_at=tx.now + LEASE).returning(Rollback))
        if rollback is None:
            return None
        release = tx.get_one(Release, rollback.release_id)
        target = tx.get_one(Release, rollback.target_id)
        deployer = self._policy_of(release.project_id, release.service).rollback
        if deployer is None:
            self._conclude(tx, rollback, "the deployer was taken out of the configuration")
        elif rollback.in_doubt and not deployer.is_idempotent:
            self._conclude(tx, rollback, "Keelwatch stopped while it was sending the request")
        elif tx.now - rollback.created_at >= GIVE_UP_AFTER:
            self._conclude(tx, rollback, rollback.detail or "it could not be sent in time")
        else:
            was_in_doubt, rollback.in_doubt = rollback.in_doubt, True
            rollback.attempts += 1
            order = Order(
                rollback_id=rollback.uid,
                service=release.service,
                environment=release.environment,
                release=release.name,
                target=target.name,
                target_version=target.version or target.name,
                target_components=components_of(target),
                actor=rollback.actor,
                reason=rollback.reason,
                created_at=rollback.created_at,
            )
            return deployer, order, was_in_doubt
        return None

    def _conclude(self, tx: Transaction, rollback: Rollback, problem: str | None) -> None:
        release = tx.get_one(Release, rollback.release_id)
        what = f"the rollback from {release.name} to {tx.get_one(Release, rollback.target_id).name}"
        rollback.detail = problem
        if problem is None:
            rollback.status, rollback.sent_at, rollback.in_doubt = "sent", tx.now, False
            text = f"The deployer accepted {what}"
        elif rollback.in_doubt:
            rollback.status = "unclear"
            text = f"It is unclear whether {what} was taken: {problem}. It will not be sent again"
        else:
            rollback.status, text = "failed", f"Could not start {what}: {problem}"
        action = f"release.rollback_{rollback.status}"
        audit.record(
            tx, release.project_id, rollback.actor, action, release.name, rollback=rollback.uid
        )

        for incident in incidents_of(tx, release):
            self._lifecycle.remark(tx, incident, f"rollback_{rollback.status}", text)
            if incident.rule == ROLLBACK_FAILED and not problem:
                self._lifecycle.clear(tx, incident, "recovered")
        if problem:
            self._open_incident(tx, release, text)

    def _open_incident(self, tx: Transaction, release: Release, text: str) -> None:
        """Whoever acknowledged the regression believes it dealt with, so this pages by itself."""
        incident, is_new = open_without_rule(
            tx,
            release.project_id,
            Cause(ROLLBACK_FAILED, release.service, release.environment, release.name),
            severity="critical",
            title=f"The rollback of {release.service} needs a person",
            detail=text,
            actions=[ESCALATE],
            lasting=True,
        )
        if is_new:
            self._lifecycle.announce(tx, incident)
