"""Suspends a rule that starts killing a large share of a service's runs, and pages.

It counts kills that agents confirmed, not those asked for, and only in a service that has been
completing runs. Where nothing completes, the kills take nothing away.
"""

from collections.abc import Callable, Iterator
from typing import Any

from sqlalchemy import distinct, func, or_
from sqlmodel import col, select

from keelwatch.control.holds import BREAKER_RULE, place
from keelwatch.control.settings import BreakerSettings, ControlSections
from keelwatch.control.views import NewHold
from keelwatch.incidents import holds
from keelwatch.incidents.lifecycle import Cause, Lifecycle, open_without_rule
from keelwatch.metrics.figures import COMPLETED
from keelwatch.rules.actions import ESCALATE, KILL
from keelwatch.rules.units import format_duration
from keelwatch.store.database import Database, Transaction
from keelwatch.store.tables.directives import Directive, Hold
from keelwatch.store.tables.incidents import INCIDENT_IS_UNRESOLVED, Incident
from keelwatch.store.tables.runs import RunRow

ACTOR = "the breaker"
# How far back to look for signs that the service used to work.
_HISTORY_SECONDS = 7 * 86400


class Breaker:
    def __init__(
        self, database: Database, lifecycle: Lifecycle, config_of: Callable[[int], ControlSections]
    ) -> None:
        self._database = database
        self._lifecycle = lifecycle
        self._config_of = config_of

    def check(self, project_id: int) -> None:
        settings = self._config_of(project_id).breaker
        if not settings.enabled:
            return
        with self._database.read() as tx:
            runaways = list(_runaways(tx, project_id, settings))
        for incident, why in runaways:
            with self._database.write() as tx:
                if not _is_suspended(tx, incident):
                    self._trip(tx, incident, why)

    def _trip(self, tx: Transaction, killer: Incident, why: str) -> None:
        wanted = NewHold(
            kind="suspension",
            rule=killer.rule,
            service=killer.service,
            environment=killer.environment,
            reason=why,
        )
        hold = place(tx, killer.project_id, ACTOR, wanted)
        incident, _ = open_without_rule(
            tx,
            killer.project_id,
            Cause(BREAKER_RULE, killer.service, killer.environment, killer.rule),
            severity="critical",
            title=f"{killer.rule} was killing too many runs of {killer.service}, and is suspended",
            detail=f"{why}. To let it act again: keelwatch actions resume {hold.id}",
            actions=[ESCALATE],
            lasting=True,
        )
        self._lifecycle.announce(tx, incident)


def _is_suspended(tx: Transaction, incident: Incident) -> bool:
    in_force = holds.in_force(tx, incident.project_id)
    return bool(
        holds.suspension_of(in_force, incident.rule, incident.service, incident.environment)
    )


def _runaways(
    tx: Transaction, project_id: int, settings: BreakerSettings
) -> Iterator[tuple[Incident, str]]:
    suspects = select(Incident).where(
        INCIDENT_IS_UNRESOLVED,
        Incident.project_id == project_id,
        Incident.run_count >= settings.min_kills,
        Incident.last_fired_at >= tx.now - settings.window,
    )
    for incident in tx.exec(suspects).all():
        if KILL not in incident.actions or _is_suspended(tx, incident):
            continue
        since = max(tx.now - settings.window, _last_resumed(tx, incident))
        kills = _kills(tx, incident, since)
        if kills < settings.min_kills:
            continue
        # Past this many runs the share is too small, whatever the true count.
        enough = int(kills / settings.share) + 2
        is_recent = or_(col(RunRow.ended_at) >= since, col(RunRow.ended_at).is_(None))
        runs = max(kills, _count_runs(tx, incident, enough, is_recent))
        did_complete = (
            col(RunRow.ended_at) >= tx.now - _HISTORY_SECONDS,
            col(RunRow.outcome).in_(COMPLETED),
        )
        completed = _count_runs(tx, incident, settings.min_completed, *did_complete)
        if kills / runs >= settings.share and completed >= settings.min_completed:
            within = format_duration(settings.window)
            yield incident, f"It killed {kills} of {runs} runs within {within}"


def _last_resumed(tx: Transaction, incident: Incident) -> float:
    """A person who lifted a suspension has seen the kills before it."""
    lifted = select(func.max(Hold.lifted_at)).where(
        Hold.project_id == incident.project_id,
        Hold.kind == holds.SUSPENSION,
        func.coalesce(Hold.rule, incident.rule) == incident.rule,
        func.coalesce(Hold.service, incident.service) == incident.service,
        func.coalesce(Hold.environment, incident.environment) == incident.environment,
    )
    return tx.exec(lifted).one() or 0.0


def _kills(tx: Transaction, incident: Incident, since: float) -> int:
    """By when the run ended, so that a backlog sent after an outage is not taken for a burst."""
    confirmed = (
        select(func.count(distinct(col(Directive.run_key))))
        .join(RunRow, col(RunRow.key) == Directive.run_key)
        .where(Directive.incident_id == incident.id, Directive.rule == incident.rule)
        .where(Directive.action == KILL, Directive.status == "applied")
        .where(func.coalesce(RunRow.ended_at, Directive.reported_at) > since)
    )
    return tx.exec(confirmed).one()


def _count_runs(tx: Transaction, incident: Incident, most: int, *which: Any) -> int:
    of_service = select(RunRow.key).filter_by(
        project_id=incident.project_id,
        service=incident.service,
        environment=incident.environment,
        origin="live",
    )
    counted = of_service.where(*which).limit(most).subquery()
    return tx.exec(select(func.count()).select_from(counted)).one()
