"""Every change of an incident's state, with its timeline entry and its messages."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self
from uuid import uuid4

from sqlalchemy import bindparam
from sqlmodel import col, select

from keelwatch.incidents import directives, timeline
from keelwatch.incidents.channels.base import ACKNOWLEDGED, REMARKED, RESOLVED
from keelwatch.incidents.evidence.gatherer import SHORTEST_PAUSE
from keelwatch.incidents.outbox import Outbox
from keelwatch.incidents.paging import growth
from keelwatch.incidents.paging.pager import Pager
from keelwatch.incidents.rows import ask_for_review
from keelwatch.incidents.timeline import record
from keelwatch.incidents.views import IncidentKind, Resolution
from keelwatch.rules.actions import ESCALATE
from keelwatch.rules.firing import Firing
from keelwatch.rules.sections import SeverityName, is_at_least
from keelwatch.store.database import Transaction
from keelwatch.store.tables.incidents import INCIDENT_IS_UNRESOLVED, Incident

_RESOLUTIONS: dict[Resolution, str] = {
    "recovered": "Recovered: the condition is no longer true",
    "quiet": "Resolved: the rule has not fired again",
    "no_data": "Closed with no data: there is too little to tell whether it recovered",
    "manual": "Resolved",
    "rule_removed": "Resolved: the rule was removed or put in shadow",
}
_REPEAT_AFTER = 300.0


class Cause(NamedTuple):
    """A project has at most one unresolved incident for each."""

    rule: str
    service: str
    environment: str
    subject: str = ""


class Description(NamedTuple):
    """What a new incident starts with. Of one that is already open, only the severity counts."""

    kind: IncidentKind
    severity: SeverityName
    title: str
    cause: str
    actions: Sequence[str] = ()
    condition: str = ""
    signals: Mapping[str, Any] = {}
    runbook: str | None = None
    held: bool = False
    lasting: bool = False

    @classmethod
    def of(cls, firing: Firing) -> Self:
        rule = firing.rule
        return cls(
            kind="run" if rule.condition.is_about_a_run else "window",
            severity=rule.severity,
            title=firing.title,
            cause=firing.cause,
            actions=[str(action) for action in rule.action],
            condition=rule.condition.text,
            signals=firing.values,
            runbook=rule.runbook,
            held=rule.page == "if_unhandled",
        )


class Opened(NamedTuple):
    incident: Incident
    is_new: bool  # If so, it has yet to be announced.


def cause_of(firing: Firing) -> Cause:
    return Cause(firing.name, firing.service, firing.environment, firing.subject)


_ONE = select(Incident).where(
    INCIDENT_IS_UNRESOLVED,
    *(getattr(Incident, name) == bindparam(name) for name in ("project_id", *Cause._fields)),
)


def find_unresolved(tx: Transaction, project_id: int, cause: Cause) -> Incident | None:
    return tx.exec(_ONE, params={"project_id": project_id, **cause._asdict()}).first()


def new_incident(project_id: int, cause: Cause, description: Description, now: float) -> Incident:
    fields: dict[str, Any] = cause._asdict() | description._asdict()
    fields["actions"] = list(description.actions)
    fields |= {"opened_at": now, "last_fired_at": now, "gather_at": now + SHORTEST_PAUSE}
    return Incident(uid=uuid4().hex, project_id=project_id, **fields)


def open_or_renew(
    tx: Transaction, project_id: int, wanted: Mapping[Cause, Description]
) -> dict[Cause, Opened]:
    """The incident of each cause. They are written together, because a storm brings hundreds."""
    found = {cause: find_unresolved(tx, project_id, cause) for cause in wanted}
    opened = {}
    for cause, description in wanted.items():
        if incident := found[cause]:
            incident.last_fired_at, incident.cleared_as = tx.now, None
            if incident.inhibited_by:
                incident.review_at = tx.now
            raise_severity(tx, incident, description.severity)
        else:
            tx.add(incident := new_incident(project_id, cause, description, tx.now))
        opened[cause] = Opened(incident, is_new=found[cause] is None)
    if new := [incident for incident, is_new in opened.values() if is_new]:
        tx.flush()  # This gives them their ids.
    for incident in new:
        if incident.kind != "manual":
            record(tx, incident, "opened", f"{incident.rule} fired: {incident.cause}")
    return opened


def open_without_rule(
    tx: Transaction,
    project_id: int,
    cause: Cause,
    *,
    severity: SeverityName,
    title: str,
    detail: str,
    actions: Sequence[str] = (),
    kind: IncidentKind = "reported",
    lasting: bool = False,
) -> Opened:
    """For trouble that a person or Keelwatch itself reports.

    Unless it is `lasting`, the incident closes once it has been quiet for a while.
    """
    description = Description(kind, severity, title, detail, actions, lasting=lasting)
    return open_or_renew(tx, project_id, {cause: description})[cause]


def raise_severity(
    tx: Transaction, incident: Incident, severity: str, actor: str | None = None
) -> None:
    if not is_at_least(incident.severity, severity):
        why = f"Its severity rose from {incident.severity} to {severity}"
        incident.severity = severity
        if incident.held:
            record(tx, incident, "worsened", why, actor)
        else:
            page_anew(tx, incident, why, actor)


def page_anew(tx: Transaction, incident: Incident, why: str, actor: str | None = None) -> None:
    """It is worse than what people were told: within a tick, its escalation starts over."""
    record(tx, incident, "worsened", why, actor)
    if incident.paged_at is not None:
        incident.page, incident.page_reason = incident.page + 1, why
    incident.status, incident.acknowledged_at, incident.acknowledged_by = "open", None, None
    incident.held, incident.paged_at, incident.steps_taken = False, None, []
    incident.usual_share, incident.review_at = None, tx.now


class Lifecycle:
    """`origin` names the channel that a change came from, where it must not be sent back."""

    def __init__(self, outbox: Outbox, pager: Pager) -> None:
        self._outbox = outbox
        self._pager = pager

    def announce(self, tx: Transaction, incident: Incident, why: str | None = None) -> None:
        """Tell people: of a new incident, or with `why` of one that was held."""
        incident.held = False
        incident.escalated |= ESCALATE in incident.actions
        if why:
            record(tx, incident, "unhandled", f"Needs a person: {why}")
        self._pager.review(tx, incident)

    def escalate(self, tx: Transaction, incident: Incident, why: str) -> None:
        if incident.status == "open" and not incident.escalated:
            incident.held, incident.escalated = False, True
            self.remark(tx, incident, "escalated", f"Escalated: {why}")
            self._pager.review(tx, incident)

    def remark(
        self, tx: Transaction, incident: Incident, kind: str, text: str, actor: str | None = None
    ) -> None:
        """A timeline entry that also goes to the incident's threads."""
        last = None if actor else timeline.latest(tx, incident, kind)
        if last and last.text == text and tx.now - last.at < _REPEAT_AFTER:
            # A storm's runs can each give the same news. The next digest covers them.
            incident.changed_at = incident.review_at = tx.now
            return
        record(tx, incident, kind, text, actor)
        if incident.silenced_by:
            self._outbox.redraw(tx, incident)
        else:
            self._outbox.follow_up(tx, incident, REMARKED, f"{actor}: {text}" if actor else text)

    def acknowledge(
        self, tx: Transaction, incident: Incident, actor: str, *, origin: str | None = None
    ) -> None:
        incident.status = "acknowledged"
        incident.acknowledged_at, incident.acknowledged_by = tx.now, actor
        if incident.seconds_to_acknowledge is None:
            incident.seconds_to_acknowledge = tx.now - (incident.paged_at or incident.opened_at)
        growth.note_usual_share(tx, incident)
        record(tx, incident, "acknowledged", "Acknowledged", actor)
        self._outbox.follow_up(tx, incident, ACKNOWLEDGED, origin=origin)

    def resolve(
        self,
        tx: Transaction,
        incident: Incident,
        resolution: Resolution,
        actor: str | None = None,
        *,
        origin: str | None = None,
    ) -> None:
        if incident.status == "resolved":
            return
        incident.status, incident.resolution = "resolved", resolution
        incident.resolved_at, incident.resolved_by = tx.now, actor
        incident.review_at, incident.gather_at = None, tx.now
        record(tx, incident, "resolved", _RESOLUTIONS[resolution], actor)
        if incident.kind == "window" or resolution == "rule_removed":
            directives.withdraw(tx, incident)
        ask_for_review(tx, col(Incident.inhibited_by) == incident.id)
        self._outbox.follow_up(tx, incident, RESOLVED, origin=origin)

    def clear(self, tx: Transaction, incident: Incident, resolution: Resolution) -> None:
        """The cause is over. An escalated incident stays until a person has acknowledged it."""
        if not (incident.escalated and incident.status == "open") or incident.inhibited_by:
            self.resolve(tx, incident, resolution)
        elif incident.cleared_as is None:
            incident.cleared_as = resolution
            text = "No longer firing. It was escalated, so it stays open until acknowledged"
            self.remark(tx, incident, "cleared", text)
