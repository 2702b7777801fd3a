"""How each rule is doing, and what it cannot see."""

from typing import Any

from keelwatch.api.queries import Page
from keelwatch.authoring.status import FiringQuery, PastFiring, RuleStatus
from keelwatch.control.views import ActionEffect
from keelwatch.dashboard import words
from keelwatch.dashboard.cards.backtest import backtest_card
from keelwatch.dashboard.cards.coverage import blind_spots, coverage_card
from keelwatch.dashboard.cards.holds import hold_button, holds_in_force
from keelwatch.dashboard.elements import Node
from keelwatch.dashboard.visit import ALL_CONTROLS, Screen, Visit
from keelwatch.dashboard.widgets import (
    Column,
    ago,
    badge,
    card,
    chips,
    clock,
    code,
    csv_link,
    dotted,
    empty,
    link,
    muted,
    pager,
    place,
    stack,
    status,
    table,
)
from keelwatch.ingest.coverage.report import ServiceCoverage
from keelwatch.rules.actions import KILL

_FIRINGS_SHOWN = 10


def firings(visit: Visit, **paging: Any) -> Page[PastFiring]:
    return visit.backend.rules.firings(visit.project, visit.query(FiringQuery, **paging))


def page(visit: Visit) -> Screen:
    covered = visit.backend.coverage.services(visit.project, visit.filters)
    body = (
        holds_in_force(visit),
        _rules(visit, covered),
        _firings(visit),
        backtest_card(visit),
        coverage_card(covered),
    )
    return Screen("Rules", body, ALL_CONTROLS, tools=hold_button(visit))


def _rules(visit: Visit, covered: list[ServiceCoverage]) -> Node:
    found = visit.backend.rules.rules(visit.project, visit.filters)
    chosen = visit.params.get("rule")
    effects = visit.backend.control.effects(visit.project, visit.filters).items

    def outcomes(rule: RuleStatus) -> Node:
        return [_effect(effect) for effect in effects if effect.rule == rule.name] or words.UNKNOWN

    def name(rule: RuleStatus) -> Node:
        title = link(rule.name, visit.here(rule=rule.name))
        actions = " + ".join(action.partition("(")[0] for action in rule.actions)
        return stack(
            title, dotted(code(rule.condition), rule.window and f"over {rule.window}", actions)
        )

    def state(rule: RuleStatus) -> Node:
        if rule.mode == "shadow":
            return status("shadow")
        if rule.state == "ok" and not covered:
            return status("no_data")
        shown = status(rule.state, "Quiet" if rule.state == "ok" else None)
        return link(shown, visit.url("incidents", rule=rule.name)) if rule.open_incidents else shown

    rows = table(
        [rule for rule in found.items if rule.name == chosen] or found.items,
        Column("Rule", name, "wide"),
        Column(
            "After its action",
            outcomes,
            "extra",
            "Of the ended runs that applied the action, those that completed",
        ),
        Column("Severity", lambda rule: badge(rule.severity), "extra"),
        Column("State", lambda rule: stack(state(rule), blind_spots(covered, rule.name))),
        Column(
            "Firings",
            lambda rule: link(words.count(rule.firings), visit.here(rule=rule.name)),
            "num",
        ),
        Column(
            "Last fired",
            lambda r: ago(visit, r.last_fired_at) if r.last_fired_at else words.UNKNOWN,
            "num.extra",
        ),
        key=lambda rule: rule.name,
        otherwise=empty(
            "No rules, so nothing is watched",
            code("keelwatch init"),
            " writes out the built-in ones.",
        ),
    )
    source = muted("Built in" if found.built_in else ("Loaded ", ago(visit, found.loaded_at)))
    return card(
        "Rules in force",
        rows,
        tools=(chips(visit, {"rule": "Only {}"}), source, csv_link(visit, "rules")),
    )


def _effect(effect: ActionEffect) -> Node:
    missed = effect.failed + effect.declined + effect.undeliverable
    outcome = f"{effect.completed:,} of {words.plural(effect.ended, 'run')} completed"
    if effect.action == KILL:
        outcome = f"{words.plural(effect.applied, 'run')} stopped"
    return stack(outcome, dotted(effect.action, f"not applied in {missed:,}" if missed else None))


def _firings(visit: Visit) -> Node:
    def rule(firing: PastFiring) -> Node:
        return stack((firing.rule, " ", badge("shadow") if firing.shadow else None), firing.cause)

    def run(firing: PastFiring) -> Node:
        where = place(firing.service, firing.environment)
        if firing.run_id is None:
            return where
        return stack(link(words.shortened(firing.run_id, 32), visit.run_url(firing.run_id)), where)

    found = firings(visit, limit=_FIRINGS_SHOWN)
    rows = table(
        found.items,
        Column("Rule", rule, "wide"),
        Column("Where", run),
        Column(
            "Incident",
            lambda f: (
                link(f"#{f.incident_id}", visit.incident_url(f.incident_id))
                if f.incident_id
                else None
            ),
            "extra",
        ),
        Column("Time (UTC)", lambda firing: clock(visit, firing.at), "num.extra"),
        otherwise=empty("No firings in this period"),
    )
    tools = csv_link(visit, "firings")
    return card("Recent firings", rows, pager(visit, found.next), tools=tools)
