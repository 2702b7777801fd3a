"""What `keelwatch doctor` can tell from the configuration alone."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from ipaddress import ip_address
from typing import Literal
from urllib.parse import urlsplit

from pydantic import BaseModel

from keelwatch.incidents.channels.pagerduty import PagerDuty
from keelwatch.incidents.channels.slack import SlackBot
from keelwatch.incidents.evidence.words import counted
from keelwatch.incidents.lifecycle import Cause, Description, new_incident
from keelwatch.incidents.paging import routing
from keelwatch.incidents.paging.settings import PagingSections, Route
from keelwatch.rules.rule import Rule
from keelwatch.rules.sections import SEVERITIES, is_at_least
from keelwatch.rules.spelling import suggest

Check = Literal[
    "configuration", "store", "tokens", "channels", "links", "coverage", "events", "heartbeat"
]
# A service and an environment.
Place = tuple[str, str]

_ROUTING_KEY_LENGTH = 32
_PRIVATE_ENDINGS = (".local", ".internal", ".svc", ".lan")


class Finding(BaseModel):
    check: Check
    status: Literal["ok", "warning", "failed"]
    message: str
    fix: str | None = None


def ok(check: Check, message: str) -> Finding:
    return Finding(check=check, status="ok", message=message)


def warning(check: Check, message: str, fix: str) -> Finding:
    return Finding(check=check, status="warning", message=message, fix=fix)


def failed(check: Check, message: str, fix: str | None = None) -> Finding:
    return Finding(check=check, status="failed", message=message, fix=fix)


def about_settings(settings: PagingSections) -> Iterator[Finding]:
    sizes = counted(len(settings.incidents), "rule"), counted(len(settings.channels), "channel")
    yield ok("configuration", " and ".join(sizes))
    for name, rule in settings.incidents.items():
        for other in rule.inhibited_by.rule if rule.inhibited_by else ():
            if other not in settings.incidents:
                message = f"{name} is inhibited by {other!r}, which is not a rule here"
                yield warning("configuration", message, suggest(other, settings.incidents))
    for name in settings.escalations.keys() - {route.escalation for route in settings.routes}:
        yield warning(
            "configuration", f"no route uses the escalation {name}", "Add one under routes"
        )
    for number, route in enumerate(settings.routes, start=1):
        for name in _channels_above(settings, route):
            message = f"route {number} takes incidents below the severity_threshold of {name}"
            yield warning("configuration", message, f"Lower the threshold, or {name} misses them")

    if not settings.channels:
        yield failed(
            "channels", "there is no channel, so nobody is ever paged", "Add one under channels"
        )
    for name, channel in settings.channels.items():
        if isinstance(channel, SlackBot) and channel.has_buttons and not channel.operators:
            message = f"{name}: nobody may kill, approve or roll back from Slack"
            yield warning("channels", message, "List their member IDs under operators")
        if isinstance(channel, PagerDuty):
            yield from _about_pagerduty(name, channel)


def _about_pagerduty(name: str, channel: PagerDuty) -> Iterator[Finding]:
    if len(channel.routing_key) != _ROUTING_KEY_LENGTH:
        message = (
            f"{name}: a routing_key has {_ROUTING_KEY_LENGTH} characters, and this one does not"
        )
        yield warning(
            "channels", message, "Copy the integration key of an Events API v2 integration"
        )
    if not channel.api_key:
        comes_back = "may not be matched" if channel.webhook_secret else "do not come back"
        message = f"{name}: acknowledgements made in PagerDuty {comes_back}"
        yield warning("channels", message, "Add a read-only api_key")


def _channels_above(settings: PagingSections, route: Route) -> list[str]:
    """The route's channels whose threshold is above a severity that it asks for."""
    if route.match.severity:
        lowest = min(route.match.severity, key=SEVERITIES.index)
    elif "min_severity" in route.match.model_fields_set:
        lowest = route.match.min_severity
    else:
        return []
    steps = settings.escalations[route.escalation].steps if route.escalation else ()
    names = dict.fromkeys(route.notify or (name for step in steps for name in step.notify))
    return [n for n in names if not is_at_least(lowest, settings.channels[n].severity_threshold)]


def about_coverage(settings: PagingSections, places: Iterable[Place]) -> Iterator[Finding]:
    """Whether each critical rule would reach somebody, wherever it can fire."""
    places = sorted(places)
    critical = {
        name: rule
        for name, rule in settings.incidents.items()
        if rule.severity == "critical" and not rule.is_shadow
    }
    gaps = [gap for name, rule in critical.items() for gap in _gaps(settings, name, rule, places)]
    yield from gaps
    if not gaps:
        yield ok("coverage", f"every critical rule reaches somebody ({len(critical)} checked)")


def _gaps(
    settings: PagingSections, name: str, rule: Rule, places: list[Place]
) -> Iterator[Finding]:
    unheard, part_time = [], []
    labels = {label: patterns[0] for label, patterns in rule.match.labels.items() if patterns}
    covered = [place for place in places if rule.match.covers_service(*place)]
    # Never stored: it only asks the routes who would hear of it.
    incident = new_incident(0, Cause(name, "", ""), Description("run", rule.severity, "", ""), 0.0)
    for service, environment in covered or [_example(rule)]:
        incident.service, incident.environment = service, environment
        policies = routing.policies_for(settings, incident, [labels]).values()
        steps = [step for step, _ in routing.audience(settings, incident, policies)]
        during, outside = {step.during for step in steps}, {step.outside for step in steps}
        if not steps:
            unheard.append(f"{service} in {environment}")
        elif all(step.during or step.outside for step in steps) and not during & outside - {None}:
            part_time.append(f"{service} in {environment}")
    if unheard:
        message = f"the critical rule {name} reaches nobody for {_some(unheard)}"
        yield failed("coverage", message, "Add a channel, or a route that names one")
    if part_time:
        message = f"the critical rule {name} pages only at some hours for {_some(part_time)}"
        yield warning("coverage", message, "Add an escalation step for the other hours")


def _example(rule: Rule) -> Place:
    """For a rule whose services have sent nothing yet."""
    match = rule.match
    return (*match.service, "any service")[0], (*match.environment, "any environment")[0]


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def about_links(base: str) -> Finding:
    host = urlsplit(base).hostname or ""
    is_here = host == "localhost" or host.endswith(".localhost")
    is_private = "." not in host or host.endswith(_PRIVATE_ENDINGS)
    with suppress(ValueError):
        address = ip_address(host)
        is_here, is_private = address.is_loopback or address.is_unspecified, not address.is_global
    fix = "Set KEELWATCH_PUBLIC_URL to an address that the person on call can open"
    if is_here:
        return warning("links", f"links in pages lead to {base}, which a phone cannot open", fix)
    if is_private:
        return warning(
            "links", f"links in pages lead to {base}, which a phone needs a VPN to open", fix
        )
    return ok("links", f"links in pages lead to {base}")
