"""A candidate against its baseline."""

from collections.abc import Iterable, Iterator

from keelwatch.dashboard import forms, words
from keelwatch.dashboard.cards.rollback import rollback_card
from keelwatch.dashboard.elements import Element, Node, h
from keelwatch.dashboard.pages.releases import verdict_badge
from keelwatch.dashboard.visit import Screen, Visit
from keelwatch.dashboard.widgets import (
    Column,
    ago,
    badge,
    card,
    code,
    csv_link,
    dotted,
    empty,
    facts,
    link,
    muted,
    place,
    stack,
    table,
)
from keelwatch.releases.releases import Pair, ReleaseQuery
from keelwatch.releases.views import Comparison, EvaluationView, Figure, ReleaseView

_MOST_NAMED = 12
_INTERVALS = (
    "Each figure has its 95% interval beneath it. "
    "The bar shows the change, and the dashed line is no change. "
    "The verdict is a sequential test, so it stays valid however often you look."
)


def comparison(visit: Visit) -> Comparison:
    return visit.backend.releases.compare(visit.project, visit.query(Pair))


def page(visit: Visit) -> Screen:
    releases, found = visit.backend.releases, comparison(visit)
    siblings = ReleaseQuery(service=found.service, environment=found.environment)
    known = {release.name: release for release in releases.search(visit.project, siblings).items}
    candidate = known.get(found.candidate)
    if found.baseline is None:
        runs = h("p", _runs_link(visit, candidate, "Its runs")) if candidate else None
        details = h(".column.narrow", runs, _evaluations(visit, found))
    else:
        plan = releases.rollbacks.plan(
            visit.project, found.service, found.candidate, found.environment
        )
        details = h(
            ".columns.with-aside",
            h(
                ".column",
                _figures(visit, found),
                _changes(visit, found),
                _evaluations(visit, found),
            ),
            h(".column", rollback_card(visit, plan), _sample(visit, found, known)),
        )
    return Screen(
        f"{found.service} {found.candidate}",
        (_headline(visit, found, candidate.incident_id if candidate else None), details),
        parent=("Releases", "releases"),
        tools=_baselines(visit, found, known),
        refresh=10,
    )


def _headline(visit: Visit, found: Comparison, incident_id: int | None) -> Element:
    against = f" against {found.baseline}" if found.baseline else ""
    incident = (
        link(f"Incident #{incident_id}", visit.incident_url(incident_id)) if incident_id else None
    )
    about = dotted(place(found.service, found.environment), incident)
    return h(
        ".headline",
        h(".badges", verdict_badge(found.baseline and found.verdict), muted(about)),
        h("h1", f"Release {found.candidate}", muted(against)),
        h("p.lead", found.summary),
    )


def _baselines(visit: Visit, found: Comparison, names: Iterable[str]) -> Node:
    others = {name: f"Against {name}" for name in names if name != found.candidate}
    chosen = visit.params.get("baseline", "")
    choice = forms.choice(
        "baseline", {"": "Against its baseline"} | others, chosen, aria_label="Baseline"
    )
    return forms.filter_form(visit, choice) if len(others) > 1 else None


def _figures(visit: Visit, found: Comparison) -> Node:
    def cell(text: str) -> Node:
        value, _, interval = text.partition(" (")
        low, _, high = interval.removesuffix(")").partition(" to ")
        return stack(value, f"{low} to {high}" if high and high != low else None)

    rows = table(
        found.figures,
        Column(
            "Figure",
            lambda f: stack(
                words.capitalised(f.label), "Decides the verdict" if f.judged else None
            ),
            "wide",
        ),
        Column(found.baseline or "Baseline", lambda f: cell(f.cells[0]), "num"),
        Column(found.candidate, lambda f: cell(f.cells[1]), "num"),
        Column("Change", lambda f: cell(f.cells[2]), "num.extra"),
        Column("", _interval, "extra"),
        key=lambda figure: figure.name,
        otherwise=empty("No figures yet", "They appear once runs of this release have ended."),
    )
    return card(
        "Figures",
        rows,
        tools=csv_link(visit, "figures") if found.figures else None,
        about=_INTERVALS,
    )


def _interval(figure: Figure) -> Node:
    change, baseline = figure.change, figure.baseline
    if change is None or baseline is None:
        return None
    # Half of the track is 40 points of a share, and otherwise the baseline's own value.
    reach = max(
        0.4 if figure.unit == "share" else baseline.value, abs(change.low), abs(change.high)
    )
    low, value, high = (
        50 + 50 * at / (reach or 1) for at in (change.low, change.value, change.high)
    )
    is_clear = change.low > 0 or change.high < 0
    is_better = (change.value > 0) == (figure.unit == "share")
    tone = ("good" if is_better else "bad") if is_clear else ""
    span = h("i", style={"left": f"{low:.1f}%", "width": f"{high - low:.1f}%"})
    return h(f".interval.{tone}", span, h("b", style={"left": f"{value:.1f}%"}), aria_hidden=True)


def _changes(visit: Visit, found: Comparison) -> Node:
    rows = table(
        found.changes,
        Column("Component", lambda change: change.component, "wide"),
        Column("Before", lambda change: change.before or muted("Not given"), "prose"),
        Column("After", lambda change: change.after or muted("Not given"), "prose"),
        otherwise=h(
            "p.muted",
            "No difference is known. ",
            code("keelwatch releases mark"),
            " records a release's prompt, image and commit.",
        ),
    )
    return card("What changed", rows, tools=csv_link(visit, "changes") if found.changes else None)


def _evaluations(visit: Visit, found: Comparison) -> Node:
    def suite(evaluation: EvaluationView) -> Node:
        return stack(evaluation.suite, evaluation.summary, _assessment(visit, evaluation))

    rows = table(
        found.evaluations,
        Column("Suite", suite, "wide"),
        Column("Gate", lambda e: badge("passed" if e.gate_passed else "failed")),
        Column("Run", lambda e: ago(visit, e.created_at), "num.extra"),
        key=lambda evaluation: evaluation.id,
        otherwise=h(
            "p.muted",
            "None for this release. ",
            code("keelwatch test"),
            " runs scenarios before you deploy.",
        ),
    )
    return card(
        "Evaluations", rows, tools=csv_link(visit, "evaluations") if found.evaluations else None
    )


def _assessment(visit: Visit, evaluation: EvaluationView) -> Iterator[Element]:
    found = visit.backend.releases.evaluations.get(visit.project, evaluation.id).assessment
    lists = {
        "Held back because": found.objections,
        "Newly failing:": found.newly_failing,
        "Newly passing:": found.newly_passing,
    }
    for heading, names in lists.items():
        rest = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
        if names:
            yield h("p", f"{heading} {', '.join(names[:_MOST_NAMED])}{rest}")


def _sample(visit: Visit, found: Comparison, known: dict[str, ReleaseView]) -> Node:
    def runs(name: str, number: int) -> Node:
        text = words.plural(number, "ended run")
        return _runs_link(visit, known[name], text) if name in known else text

    wait = found.wait
    time = f", or {words.duration(wait.seconds * 1000)}" if wait and wait.seconds else ""
    return card(
        "Sample",
        facts(
            {
                "Judged on": found.basis,
                "Candidate": runs(found.candidate, found.candidate_runs),
                "Unfinished": words.plural(found.unfinished_runs, "run")
                if found.unfinished_runs
                else None,
                "Baseline": runs(found.baseline or "", found.baseline_runs),
                "They ran": "Side by side" if found.side_by_side else "One after the other",
                "Safe means": f"A drop of less than {words.points(found.margin)}",
                "Verdict due": wait and f"In about {words.plural(wait.runs, 'run')}{time}",
            }
        ),
    )


def _runs_link(visit: Visit, release: ReleaseView, text: str) -> Node:
    """A swap of the model makes a new release of the same version, and runs carry the version."""
    where = {"service": release.service, "environment": release.environment}
    since = f"{release.began_at:%FT%TZ}"
    return link(
        text,
        visit.url("runs", **where, release=release.version or None, since=since, until=None),
    )
