"""What surrounds every page: navigation, and the controls for service, environment and period."""

from keelwatch.api.errors import RequestError
from keelwatch.dashboard import forms, words
from keelwatch.dashboard.elements import Element, Node, h
from keelwatch.dashboard.visit import DEFAULT_RANGE, Screen, Visit
from keelwatch.dashboard.widgets import icon, link, notice
from keelwatch.incidents.forms import IncidentQuery

_SECTIONS: dict[str, Node] = {
    "": "Overview",
    "incidents": "Incidents",
    "runs": "Runs",
    "tools": ("Tools", h("span.extra", " and models")),
    "releases": "Releases",
    "rules": "Rules",
    "settings": "Settings",
}
_MOST_COUNTED = 99


def frame(visit: Visit, screen: Screen) -> Element:
    is_wall = "wall" in visit.params and not visit.section
    crumb = screen.parent and link(screen.parent[0], visit.url(screen.parent[1]))
    return h(
        ".app.wall" if is_wall else ".app",
        h("a.skip", "Skip to the content", href="#content"),
        None if is_wall else _sidebar(visit),
        h(
            ".work",
            h(
                "header.bar",
                h(".crumbs", crumb, h("span" if crumb else "h1", screen.title)),
                h(
                    ".controls",
                    _scope_controls(visit, screen.controls),
                    screen.tools,
                    h("Freshness"),
                ),
            ),
            h("Stale"),
            h(
                "main",
                _configuration_problem(visit),
                screen.body,
                id="content",
                tabIndex=-1,
                key=visit.path,
            ),
        ),
    )


def period_name(visit: Visit) -> str:
    filters = visit.filters
    return words.period(filters.since, filters.until, filters.period(visit.now), visit.now)


def _sidebar(visit: Visit) -> Element:
    entries = (
        link(
            (icon(path or "overview"), h("span", name), _open_count(visit, path)),
            visit.url(path),
            aria_current="page" if path == visit.section else None,
        )
        for path, name in _SECTIONS.items()
    )
    sign_out = h(
        "form",
        h("button.icon", icon("sign-out"), aria_label="Sign out", title="Sign out"),
        method="post",
        action=f"{visit.backend.links.prefix}/ui/sign-out",
    )
    theme = h(
        "button.icon",
        icon("theme"),
        data_theme_switch="",
        aria_label="Light or dark",
        title="Light or dark",
    )
    who = h(".who", h("strong", visit.caller.name), h("span", words.sentence(visit.caller.role)))
    return h(
        "aside.side",
        h("a.brand", icon("logo"), "Keelwatch", href=visit.url("")),
        h("nav", entries, aria_label="Sections"),
        h(".account", who, theme, sign_out),
    )


def _open_count(visit: Visit, path: str) -> Node:
    if path != "incidents":
        return None
    found = visit.backend.on_call.incidents.search(
        visit.project, IncidentQuery(status="open", limit=_MOST_COUNTED)
    )
    text = f"{len(found.items)}{'+' if found.next else ''}"
    return h("span.count", text, title="Not yet acknowledged") if found.items else None


def _scope_controls(visit: Visit, controls: tuple[str, ...]) -> Node:
    if not controls:
        return None
    choices = []
    for name, known in (
        ("service", visit.scopes.services),
        ("environment", visit.scopes.environments),
    ):
        value = visit.params.get(name, "")
        if name in controls and (len(known) > 1 or value):
            options = {"": f"All {name}s"} | {option: option for option in known}
            choices.append(forms.choice(name, options, value, aria_label=name.capitalize()))
    return (
        forms.filter_form(visit, choices) if choices else None,
        _period_control(visit) if "period" in controls else None,
    )


def _period_control(visit: Visit) -> Element:
    since, until = visit.params.get("since", DEFAULT_RANGE), visit.params.get("until", "")
    try:
        name = period_name(visit)
    except RequestError:
        name = "Choose a period"
    presets = (
        link(
            text,
            visit.here(since=length, until=None),
            aria_current="true" if text == name else None,
        )
        for length, text in words.RANGES.items()
    )
    custom = forms.filter_form(
        visit,
        forms.field("From", forms.text("since", since, placeholder="2h or 2027-01-31 09:00")),
        forms.field("To", forms.text("until", until, placeholder="now")),
        forms.submit("Apply"),
    )
    label = (icon("clock"), name, h("span.muted", "UTC"))
    return forms.popover(label, h("nav.menu", presets, aria_label="Period"), custom)


def _configuration_problem(visit: Visit) -> Node:
    problem = visit.backend.config.problem(visit.project)
    return problem and notice(
        "bad",
        h("strong", "The configuration file has a mistake, so the rules from before still apply."),
        h("pre", problem),
    )
