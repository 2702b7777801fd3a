"""How fast, how reliable and how expensive each tool and model is."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from keelwatch.dashboard import forms, words
from keelwatch.dashboard.elements import Node, h
from keelwatch.dashboard.visit import ALL_CONTROLS, Screen, Visit
from keelwatch.dashboard.widgets import (
    Column,
    card,
    csv_link,
    empty,
    link,
    muted,
    table,
)
from keelwatch.metrics.views import CallFigures, ModelFigures, ToolFigures

Calls = TypeVar("Calls", bound=CallFigures)

_FEW_ROWS, _MOST_ROWS = 15, 50
_ALARMING_ERROR_RATE = 0.05
_ORDERS = {
    "calls": "Most calls",
    "error_rate": "Highest error rate",
    "latency_p99_ms": "Slowest",
}
_PERCENTILES = "Percentiles are within 1% of exact. Click a figure for the runs with such a call."


def matching(visit: Visit) -> list[ToolFigures]:
    """Those whose name or MCP server holds the search text, in the chosen order."""
    text, order = visit.params.get("q", "").casefold(), _order(visit)
    tools = visit.backend.metrics.tools(visit.project, visit.filters)
    found = (t for t in tools if any(text in name.casefold() for name in (t.tool, *t.servers)))
    return sorted(found, key=lambda tool: -(getattr(tool, order) or 0))


def page(visit: Visit) -> Screen:
    models = visit.backend.metrics.models(visit.project, visit.filters)
    body = (_tools(visit, matching(visit)), _models(visit, models))
    return Screen("Tools and models", body, ALL_CONTROLS)


def _order(visit: Visit) -> str:
    return order if (order := visit.params.get("sort", "")) in _ORDERS else "latency_p99_ms"


def _tools(visit: Visit, tools: list[ToolFigures]) -> Node:
    def runs(of: ToolFigures, **filters: object) -> str:
        return visit.url("runs", service=of.service, tool=of.tool, **filters)

    text = visit.params.get("q", "")
    rows = table(
        tools[:_MOST_ROWS],
        Column("Tool", lambda tool: _name(tool.tool, tool, runs(tool)), "wide"),
        Column("MCP server", lambda tool: ", ".join(tool.servers), "extra"),
        *_call_columns(runs, tools),
        key=lambda tool: (tool.service, tool.tool),
        otherwise=empty("No tool matches" if text else "No tool calls in this period"),
    )
    search = forms.text("q", text, type="search", placeholder="Find a tool", aria_label="Search")
    controls = forms.filter_form(
        visit,
        search if text or len(tools) > _FEW_ROWS else None,
        forms.choice("sort", _ORDERS, _order(visit), aria_label="Order"),
    )
    return card(
        "Tools", rows, _rest(tools), tools=(controls, csv_link(visit, "tools")), about=_PERCENTILES
    )


def _models(visit: Visit, models: list[ModelFigures]) -> Node:
    def runs(of: ModelFigures, **filters: object) -> str:
        return visit.url("runs", service=of.service, model=of.model, **filters)

    def spend(of: ModelFigures) -> Node:
        if of.cost_usd is None:
            return muted("No price")
        priced = f"{words.count(of.priced_calls)} of {words.count(of.calls)} calls have a price"
        return h("span", words.money(of.cost_usd), title=priced)

    rows = table(
        models[:_MOST_ROWS],
        Column("Model", lambda m: _name(m.model or "Unnamed", m, runs(m)), "wide"),
        *_call_columns(runs, ()),
        Column("Tokens in", lambda m: words.compact(m.input_tokens), "num.extra"),
        Column("Tokens out", lambda m: words.compact(m.output_tokens), "num.extra"),
        Column("Cache hits", lambda m: words.percent(m.cache_hit_rate), "num.extra"),
        Column("Spend", spend, "num"),
        key=lambda model: (model.service, model.model),
        otherwise=empty("No model calls in this period"),
    )
    about = (
        "Cache hits are the share of input tokens read from a cache. "
        f"Spend covers the calls that have a price. {_PERCENTILES}"
    )
    return card("Models", rows, _rest(models), tools=csv_link(visit, "models"), about=about)


def _name(name: str, of: CallFigures, url: str) -> Node:
    return link(name, url), h(".sub.phone", of.service)


def _call_columns(runs: Callable[..., str], drawn: Sequence[Calls]) -> list[Column[Calls]]:
    slowest = max((of.latency_p99_ms or 0 for of in drawn), default=0)

    def spread(of: Calls) -> Node:
        ranks = (of.latency_p99_ms, of.latency_p95_ms, of.latency_p50_ms)
        bars = (h("i", style={"width": f"{(took or 0) / slowest:.1%}"}) for took in ranks)
        return h(".spread", bars, aria_hidden=True)

    def errors(of: CallFigures) -> Node:
        style = "a.alarming" if (of.error_rate or 0) >= _ALARMING_ERROR_RATE else "a"
        title = words.plural(of.errors, "failed call")
        return h(style, words.percent(of.error_rate), href=runs(of, call_failed=1), title=title)

    def latency(rank: int) -> Callable[[CallFigures], Node]:
        def cell(of: CallFigures) -> Node:
            took = getattr(of, f"latency_p{rank}_ms")
            # A percentile is the middle of a bin that is 1% wide, and its call may lie below it.
            return (
                words.UNKNOWN
                if took is None
                else link(words.duration(took), runs(of, call_ms=int(took * 0.995)))
            )

        return cell

    return [
        Column("Service", lambda of: of.service, "extra"),
        Column("Calls", lambda of: link(words.count(of.calls), runs(of)), "num.extra"),
        Column("Errors", errors, "num"),
        Column("p50", latency(50), "num.extra"),
        Column("p95", latency(95), "num.extra"),
        Column("p99", latency(99), "num"),
        *([Column("p50, p95, p99", spread, "extra")] if slowest else []),
    ]


def _rest(rows: Sequence[object]) -> Node:
    if len(rows) <= _MOST_ROWS:
        return None
    return h(
        "footer.pager.muted",
        f"The first {_MOST_ROWS} of {len(rows):,}. Choose a service, or take the CSV.",
    )
