"""One run."""

from collections.abc import Iterator

from keelwatch.control.views import ApprovalQuery
from keelwatch.dashboard import words
from keelwatch.dashboard.cards import run_actions
from keelwatch.dashboard.cards.waterfall import PAGE_SIZE, waterfall_card
from keelwatch.dashboard.elements import Element, Node, h
from keelwatch.dashboard.tables import run_state, run_table
from keelwatch.dashboard.tiles import tile
from keelwatch.dashboard.visit import Screen, Visit
from keelwatch.dashboard.widgets import (
    ago,
    badge,
    card,
    csv_link,
    dotted,
    facts,
    link,
    muted,
    place,
)
from keelwatch.history.search import RunQuery
from keelwatch.history.views import RunDetail
from keelwatch.history.waterfall import WaterfallQuery

_MOST_TURNS = 50
_LONG_RUN = 5000  # Events. Each refresh reads them all.


def page(visit: Visit) -> Screen:
    run_id = visit.subject or visit.params["id"]
    waterfall = visit.backend.history.waterfall(
        visit.project, visit.query(WaterfallQuery, run_id=run_id, limit=PAGE_SIZE)
    )
    run = waterfall.run
    body = (
        _headline(visit, run),
        run_actions.approvals(visit, ApprovalQuery(run_id=run_id))
        if run.status == "waiting"
        else None,
        h(".tiles.small", _tiles(run)),
        h(
            ".columns.with-aside",
            h(".column", waterfall_card(visit, waterfall), _conversation(visit, run)),
            h(".column", _details(visit, run)),
        ),
    )
    refresh = 15 if run.ended_at else 2 if run.events < _LONG_RUN else 5
    return Screen(run.run_id, body, parent=("Runs", "runs"), refresh=refresh)


def _headline(visit: Visit, run: RunDetail) -> Element:
    about = dotted(
        place(run.service, run.environment), run.release, ("started ", ago(visit, run.started_at))
    )
    return h(
        ".headline",
        h(".badges", badge(*run_state(run)), muted(about)),
        h("h1", run.run_id),
        h("p.lead", "Reason: ", words.shortened(run.reason, 300)) if run.reason else None,
        run_actions.kill_button(visit, run),
    )


def _tiles(run: RunDetail) -> Iterator[Element]:
    yield tile("Duration", words.duration(run.duration_ms), "Waiting time left out")
    denied = run.denied_calls + run.unknown_tool_calls
    yield tile(
        "Steps",
        words.count(run.steps),
        dotted(words.plural(run.tool_errors, "error"), f"{denied:,} denied" if denied else None),
    )
    yield tile(
        "Tokens",
        words.count(run.input_tokens + run.output_tokens),
        f"{words.compact(run.input_tokens)} in, {words.compact(run.output_tokens)} out",
        f", {words.compact(run.cache_read_tokens)} cached" if run.cache_read_tokens else None,
    )
    yield tile(
        "Cost",
        words.money(run.cost_usd if run.model_calls else None),
        "A model has no price"
        if run.cost_usd is None
        else words.plural(run.model_calls, "model call"),
    )


def _details(visit: Visit, run: RunDetail) -> Node:
    def others(text: str | None, **filters: object) -> Node:
        return text and link(text, visit.url("runs", **filters))

    incidents = dict.fromkeys((f.incident_id, f.rule) for f in run.firings if f.incident_id)
    first_steps = {firing.rule: firing.step for firing in reversed(run.firings)}
    details = {
        "Service": others(run.service, service=run.service),
        "Environment": run.environment,
        "Agent": others(run.agent, agent=run.agent),
        "Release": others(run.release, service=run.service, release=run.release),
        "Conversation": others(run.session_id, session_id=run.session_id),
        "Parent run": run.parent_run_id
        and link(run.parent_run_id, visit.run_url(run.parent_run_id)),
        "Started": words.exact(run.started_at),
        "Ended": words.exact(run.ended_at) if run.ended_at else None,
        "Origin": None if run.origin == "live" else words.sentence(run.origin),
        "Fired": [
            h("", link(f"{rule} at step {step:,}", visit.here(step=step, offset=None)))
            for rule, step in reversed(first_steps.items())
        ],
        "Incidents": [
            h("", link(f"#{key} {rule}", visit.incident_url(key))) for key, rule in incidents
        ],
    }
    labels = {
        name: others(value or '""', label=f"{name}={value}") for name, value in run.labels.items()
    }
    scores = {name: f"{value:g}" for name, value in run.scores.items()}
    return (
        card("Details", facts(details)),
        card("Scores", facts(scores)) if scores else None,
        card("Labels", facts(labels)) if labels else None,
    )


def _conversation(visit: Visit, run: RunDetail) -> Node:
    if not run.session_id:
        return None
    turns = visit.backend.history.search(
        visit.project, RunQuery(session_id=run.session_id, limit=_MOST_TURNS)
    )
    if len(turns.items) < 2:
        return None
    every_turn = link("Earlier turns", visit.url("runs", session_id=run.session_id))
    return card(
        "Conversation",
        run_table(visit, turns.items[::-1], brief=True, current=run.run_id),
        tools=(
            every_turn if turns.next else muted(words.plural(len(turns.items), "turn")),
            csv_link(visit, "runs", session_id=run.session_id, service=None, environment=None),
        ),
    )
