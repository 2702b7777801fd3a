"""What rules cannot see in a service, and which actions cannot reach it."""

from keelwatch.dashboard import words
from keelwatch.dashboard.elements import Element, Node, h
from keelwatch.dashboard.widgets import badge, card, dotted, empty, muted, stack
from keelwatch.ingest.coverage.report import LATEST_RUNS, Gap, ServiceCoverage

_MOST_SERVICES = 50


def coverage_card(services: list[ServiceCoverage]) -> Element:
    worst = sorted(services, key=lambda service: -len(service.gaps))[:_MOST_SERVICES]
    entries = [_service(service, is_open=len(services) == 1) for service in worst]
    return card(
        "Coverage",
        entries or empty("No live runs in this period"),
        tools=muted("Choose a service to see the rest") if len(worst) < len(services) else None,
        about=f"Which rules can fire in each service, judged by its latest {LATEST_RUNS} runs.",
    )


def blind_spots(services: list[ServiceCoverage], rule: str) -> Node:
    """A quiet rule is not good news where it cannot fire."""
    blind = [s.service for s in services for r in s.rules if r.rule == rule and r.can_fire == "no"]
    text = f"Cannot fire in {words.plural(len(blind), 'service')}"
    return h("span", text, title=", ".join(blind[:_MOST_SERVICES])) if blind else None


def _service(service: ServiceCoverage, *, is_open: bool) -> Element:
    working = sum(rule.can_fire == "yes" for rule in service.rules)
    partly = sum(rule.can_fire == "partly" for rule in service.rules)
    reach = set(service.actions.values())
    actions = (
        "no action reaches it"
        if "no" in reach
        else "actions reach some runs"
        if "partly" in reach
        else "actions reach it"
    )
    standing = dotted(
        f"{working} of {words.plural(len(service.rules), 'rule')} can fire",
        f"{partly} partly" if partly else None,
        actions,
    )
    verdict = (
        badge("major", words.plural(len(service.gaps), "gap"))
        if service.gaps
        else badge("ok", "Covered")
    )
    gaps = h("ul.list", map(_gap, service.gaps)) if service.gaps else muted("Nothing is missing.")
    summary = h("summary", stack(h("strong", service.service), standing), verdict)
    return h("details.fold", summary, gaps, open=is_open or None, key=service.service)


def _gap(gap: Gap) -> Element:
    problem = f"{gap.problem}{' (in some runs)' if gap.is_partial else ''}"
    return h(
        "li", stack(problem, gap.fix, h(".badges", (badge("rule", rule) for rule in gap.rules)))
    )
