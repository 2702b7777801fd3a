"""The box that tries a condition against history."""

from keelwatch.authoring.backtests import BacktestRequest
from keelwatch.authoring.report import Backtest
from keelwatch.dashboard import forms, words
from keelwatch.dashboard.actions import Done, action
from keelwatch.dashboard.elements import Element, Node, h
from keelwatch.dashboard.frame import period_name
from keelwatch.dashboard.visit import Visit
from keelwatch.dashboard.widgets import card, clock, dotted, facts, link, muted


def backtest_card(visit: Visit) -> Element:
    condition = forms.text(
        "condition", placeholder="steps > 20 or cost > $2", required=True, className="code"
    )
    form = forms.action_form(
        "try_condition",
        forms.field("Condition", condition),
        forms.field("Window, for window signals", forms.text("window", placeholder="5m", size=12)),
        forms.submit("Try it", "primary"),
        **visit.filters.model_dump(),
    )
    return card(
        "Try a condition",
        h(".body", form, forms.result_of("try_condition")),
        tools=muted(period_name(visit)),
        about="Replays the period's runs through the rule engine, and changes nothing.",
    )


@action("read", BacktestRequest)
def try_condition(visit: Visit, form: BacktestRequest) -> Done:
    return Done("", _report(visit, visit.backend.backtests.run(visit.project, form)))


def _report(visit: Visit, result: Backtest) -> Element:
    if not result.rules or not result.rules[0].firings:
        return h(
            "p", h("strong", "It would not have fired"), f" in {words.plural(result.runs, 'run')}."
        )
    rule = result.rules[0]

    def run(run_id: str) -> Node:
        return link(words.shortened(run_id, 40), visit.run_url(run_id))

    examples = (
        h("", dotted(clock(visit, e.at), run(e.run_id) if e.run_id else e.service, muted(e.cause)))
        for e in rule.examples
    )
    saved = f"{words.plural(result.tokens_saved, 'token')} and {words.money(result.cost_saved_usd)}"
    killed = (
        f"{words.plural(result.runs_killed, 'run')}, "
        f"of which {result.completed_runs_killed:,} went on to complete"
    )
    return h(
        ".body",
        h(
            "p",
            h("strong", f"It would have fired {words.plural(rule.firings, 'time')}"),
            f" in {words.plural(result.runs, 'run')}.",
        ),
        facts(
            {
                "Incidents": f"{rule.incidents:,}, with {words.plural(rule.pages, 'page')}",
                "A kill would stop": killed if result.runs_killed else None,
                "Wrongly stopped": dotted(*map(run, result.wrongly_killed)),
                "And would save": saved if result.runs_killed else None,
                "Examples (UTC)": list(examples),
            }
        ),
    )
