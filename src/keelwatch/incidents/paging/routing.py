"""Which policies an incident falls under, and what they ask for at a given time. All pure."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from keelwatch.incidents.channels.base import ESCALATED, OPENED, REMINDER
from keelwatch.incidents.paging.settings import PagingSections, Policy, Step
from keelwatch.rules.rule import matches
from keelwatch.rules.sections import is_at_least
from keelwatch.rules.units import format_duration
from keelwatch.store.tables.incidents import Incident
from keelwatch.store.tables.outbox import Recipient

Labels: TypeAlias = Mapping[str, str]
LabelPatterns: TypeAlias = Mapping[str, Sequence[str]]


@dataclass
class Plan:
    # By channel: the type of its message, and words to go with it.
    pages: dict[str, tuple[str, str | None]] = field(default_factory=dict)
    steps: list[str] = field(default_factory=list)
    deadlines: list[float] = field(default_factory=list)


def labels_fit(labels: Labels, wanted: LabelPatterns) -> bool:
    return all(matches(labels.get(name), patterns) for name, patterns in wanted.items())


def distinct_label_sets(
    labels_of_runs: Iterable[Labels], asked_for: Sequence[LabelPatterns]
) -> list[dict[str, str]]:
    """One for each combination of the patterns that they fit, so that the list stays short."""
    names = sorted({name for wanted in asked_for for name in wanted})
    distinct = dict.fromkeys(
        tuple((name, labels[name]) for name in names if name in labels) for labels in labels_of_runs
    )
    by_fit: dict[tuple[bool, ...], dict[str, str]] = {}
    for labels in map(dict, distinct):
        by_fit.setdefault(tuple(labels_fit(labels, wanted) for wanted in asked_for), labels)
    return list(by_fit.values())


def policies_for(
    settings: PagingSections, incident: Incident, label_sets: Iterable[Labels]
) -> dict[str, Policy]:
    """Each affected run is routed by its own labels, and the incident goes wherever any does."""
    routes = [
        (number, route)
        for number, route in settings.routes_for(incident.service)
        if route.match.fits(incident.rule, incident.environment, incident.severity)
    ]
    policies = {}
    for labels in label_sets:
        fitting = [(n, route) for n, route in routes if labels_fit(labels, route.match.labels)]
        if not fitting:
            policies["every channel"] = _at_once(settings.channels)
        for number, route in fitting:
            if route.escalation:
                policies[route.escalation] = settings.escalations[route.escalation]
            else:
                policies[f"route {number}"] = _at_once(route.notify or ())
            if not route.goes_on:
                break
    if incident.kind == "channel" and not any(audience(settings, incident, policies.values())):
        policies["the other channels"] = _at_once(settings.channels)
    return policies


def audience(
    settings: PagingSections, incident: Incident, policies: Iterable[Policy]
) -> Iterator[tuple[Step, str]]:
    """Every channel that these policies would ever page for the incident, with its step."""
    for policy in policies:
        for step in policy.steps:
            yield from ((step, name) for name in _listeners(settings, incident, step))


def plan(
    settings: PagingSections,
    incident: Incident,
    label_sets: Iterable[Labels],
    told: Mapping[str, Recipient],
    now: float,
) -> Plan:
    """The pages that an open incident is owed now, given who has been told what."""
    owed = Plan()
    began = now if incident.paged_at is None else incident.paged_at
    for name, recipient in told.items():
        if recipient.page < incident.page and incident.paged_at is None:
            owed.pages[name] = ESCALATED, incident.page_reason

    reminders = []
    for policy_name, policy in policies_for(settings, incident, label_sets).items():
        for number, step in enumerate(policy.steps, start=1):
            label = f"{policy_name}, step {number}"
            is_new = label not in incident.steps_taken
            due_at = _due_at(settings, step, began if is_new else 0.0, now)
            if due_at > now:
                owed.deadlines.append(due_at)
                continue
            if is_new:
                owed.steps.append(label)
            why = f"Nobody has acknowledged it in {format_duration(round(now - began))}"
            for name in _listeners(settings, incident, step):
                if name not in told:
                    owed.pages.setdefault(name, (OPENED, why if step.after else None))
                elif is_new and step.after:
                    owed.pages.setdefault(name, (ESCALATED, why))
                if policy.remind_every:
                    reminders.append((name, policy.remind_every, why))

    for name, every, why in reminders:
        if settings.channels[name].hears(REMINDER):
            if name not in owed.pages and told[name].paged_at + every <= now:
                owed.pages[name] = REMINDER, why
            owed.deadlines.append((now if name in owed.pages else told[name].paged_at) + every)
    return owed


def _due_at(settings: PagingSections, step: Step, began: float, now: float) -> float:
    """When the step is due. While its hours do not hold, when to ask again."""
    if hours := step.during or step.outside:
        stretch = settings.working_hours[hours].stretch_at(now)
        if stretch.is_inside != bool(step.during):
            return stretch.end
        began = max(began, stretch.start)
    return began + step.after


def _listeners(settings: PagingSections, incident: Incident, step: Step) -> Iterator[str]:
    for name in step.notify:
        threshold = settings.channels[name].severity_threshold
        if incident.kind == "channel":
            if name != incident.subject:
                yield name
        elif incident.escalated or is_at_least(incident.severity, threshold):
            yield name


def _at_once(channels: Collection[str]) -> Policy:
    return Policy.model_construct(steps=[Step.model_construct(notify=tuple(channels))])
