"""Finding runs."""

from collections.abc import Iterator
from typing import Any

from keelwatch.api.queries import Page
from keelwatch.dashboard import forms, words
from keelwatch.dashboard.elements import Node, h
from keelwatch.dashboard.tables import run_table
from keelwatch.dashboard.visit import ALL_CONTROLS, PLACE, Screen, Visit
from keelwatch.dashboard.widgets import chips, csv_link, empty, link, muted, pager, tabs
from keelwatch.history.search import RunQuery
from keelwatch.history.views import RunView

_PAGE_SIZE = 50
# These name their runs outright, so no period applies.
_LOOKUPS = ("q", "session_id", "parent_run_id", "incident")
# The figures behind these count child runs too.
_UNCOUNTED = (*_LOOKUPS, "origin", "rule", "tool", "model")
_FILTERS = {
    "agent": "Agent: {}",
    "release": "Release: {}",
    "label": "Label: {}",
    "rule": "Fired: {}",
    "tool": "Tool: {}",
    "model": "Model: {}",
    "call_failed": "The call failed",
    "call_ms": "The call took {} ms or more",
    "session_id": "Conversation: {}",
    "parent_run_id": "Children of: {}",
    "incident": "Incident #{}",
    "origin": "Origin: {}",
}
_MEANINGS = {
    "verified": "Completed, and its user said that the task was done",
    "unverified": "Completed, with no word from its user",
    "rejected": "Completed, but its user said that the task was not done",
    "lost": "Fell silent without finishing",
    "troubled": "Ended after a failed call or a rule that fired",
}
_TYPED = {"agent": "", "release": "", "label": "tier=gold", "rule": "", "tool": "", "model": ""}
_ORIGINS = {
    "": "Live and imported",
    "live": "Live",
    "imported": "Imported",
    "evaluation": "Evaluation",
}


def matching(visit: Visit, **paging: Any) -> Page[RunView]:
    period = {"since": None, "until": None} if _is_lookup(visit) else {}
    counted = not any(name in visit.params for name in _UNCOUNTED)
    wanted = visit.query(RunQuery, counted=counted, quick=True, **period, **paging)
    return visit.backend.history.search(visit.project, wanted)


def page(visit: Visit) -> Screen:
    found = matching(visit, limit=_PAGE_SIZE)
    is_cut_short = bool(found.next) and len(found.items) < _PAGE_SIZE
    search = forms.text(
        "q",
        visit.params.get("q", ""),
        type="search",
        placeholder="Search by run id or session id",
        aria_label="Search",
    )
    body = (
        h(
            ".toolbar.search",
            forms.filter_form(visit, search),
            _more_filters(visit),
            csv_link(visit, "runs"),
        ),
        h(
            ".toolbar",
            tabs(_tabs(visit), "Outcome"),
            h(".badges", chips(visit, _FILTERS | _having(visit))),
        ),
        h(
            "section.card",
            run_table(visit, found.items, otherwise=_nothing(visit, is_cut_short)),
            pager(
                visit,
                found.next,
                "Search further back" if is_cut_short else "Older",
                follows=not found.items,
            ),
        ),
    )
    return Screen("Runs", body, PLACE if _is_lookup(visit) else ALL_CONTROLS)


def _is_lookup(visit: Visit) -> bool:
    return any(name in visit.params for name in _LOOKUPS)


def _having(visit: Visit) -> dict[str, str]:
    kind, _, rate = visit.params.get("having", "").partition(":")
    if kind == "troubled":
        return {}
    name = rate.replace("{", "{{").replace("}", "}}")
    return {"having": {"of": f"Judged by {name}", "true": f"Meets {name}"}.get(kind, "Only {}")}


def _tabs(visit: Visit) -> Iterator[tuple[Node, str, bool]]:
    """With their counts, where the rollups count exactly what the list holds."""
    figures = visit.backend.metrics.run_figures(visit.project, visit.filters)
    params = visit.params
    kept = params.get("having") if _having(visit) else None
    has_counts = not kept and not any(name in params for name in (*_FILTERS, *_LOOKUPS))
    options: list[tuple[str, str, int]] = [
        ("status", "", figures.runs),
        *(("status", name, getattr(figures, name)) for name in ("running", "waiting", "ended")),
        *(("outcome", name, number) for name, number in figures.outcomes),
        ("status", "cancelled", figures.cancelled),
        ("having", "troubled", figures.troubled),
    ]
    chosen: dict[str, str] = {
        name: params[name] for name in ("status", "outcome") if name in params
    }
    chosen |= {"having": "troubled"} if params.get("having") == "troubled" else {}
    for name, value, number in options:
        is_chosen = chosen == ({name: value} if value else {})
        if number or is_chosen or value not in ("waiting", "cancelled"):
            label = (
                h("span", words.sentence(value or "all"), title=_MEANINGS.get(value)),
                muted(words.count(number)) if has_counts else None,
            )
            cleared = {"status": None, "outcome": None, "having": kept}
            yield label, visit.here(**cleared | {name: value or None}), is_chosen


def _more_filters(visit: Visit) -> Node:
    typed = (
        forms.field(
            name.capitalize(), forms.text(name, visit.params.get(name, ""), placeholder=hint)
        )
        for name, hint in _TYPED.items()
    )
    origin = forms.field("Origin", forms.choice("origin", _ORIGINS, visit.params.get("origin", "")))
    return forms.popover(
        "Filters", forms.filter_form(visit, typed, origin, forms.submit("Apply", "primary"))
    )


def _nothing(visit: Visit, is_cut_short: bool) -> Node:
    if is_cut_short:
        return empty("Searching…", "None so far. This filter has to look through runs one by one.")
    if not visit.scopes.services:
        return empty("No runs yet", link("Connect an agent", visit.url("")), " to see them here.")
    if "cursor" in visit.params:
        return empty("No runs found", "The search has reached the oldest run.")
    if "q" in visit.params:
        return empty("No runs match", "Give the start of a run id, or a whole session id.")
    return empty("No runs match", "Try a longer period, or fewer filters.")
