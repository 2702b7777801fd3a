"""Counts a run's tokens and cost once: from its model calls, or else from reported totals."""

from keelwatch.runs.events import MAX_TOKENS, Metered, ModelCall, Usage
from keelwatch.runs.state import NANOS_PER_DOLLAR, Run, Totals

MAX_SOURCES = 256


def include_cached(usage: Metered) -> None:
    """Some frameworks pass on Anthropic's own count of input, which leaves cached tokens out."""
    cached = (usage.cache_read_tokens or 0) + (usage.cache_write_tokens or 0)
    if cached > (usage.input_tokens or 0):
        usage.input_tokens = min(cached + (usage.input_tokens or 0), MAX_TOKENS)


def count_model_call(run: Run, call: ModelCall) -> None:
    if not run.is_metered and (
        call.input_tokens or call.output_tokens or call.cost_usd is not None
    ):
        run.is_metered = True
        if run.totals:
            run.totals = {}
            _count_totals(run)
            run.unpriced_calls = run.model_calls - run.model_errors

    run.model_calls += 1
    if call.error:
        run.model_errors += 1
        run.model_error_streak += 1
    else:
        run.model_error_streak = 0
    if run.totals:
        return
    run.input_tokens += call.input_tokens or 0
    run.output_tokens += call.output_tokens or 0
    run.cache_read_tokens += call.cache_read_tokens or 0
    run.cache_write_tokens += call.cache_write_tokens or 0
    if call.cost_usd is not None:
        run.priced_calls += 1
        run.cost_nanos = min(run.cost_nanos + round(call.cost_usd * NANOS_PER_DOLLAR), 2**62)
    elif call.input_tokens or call.output_tokens or not call.error:
        run.unpriced_calls += 1


def record_totals(run: Run, usage: Usage, at: float) -> None:
    known = run.totals.get(usage.source)
    if run.is_metered or (known is None and len(run.totals) >= MAX_SOURCES):
        return
    totals = Totals(
        usage.input_tokens or 0,
        usage.output_tokens or 0,
        usage.cache_read_tokens or 0,
        usage.cache_write_tokens or 0,
        usage.cost_usd is not None,
        usage.cost_usd or 0.0,
        usage.model or "",
        at,
        usage.parent_id or "",
    )
    run.totals[usage.source] = max(known, totals) if known else totals
    _count_totals(run)


def totals_as_calls(run: Run) -> list[ModelCall]:
    """The reported totals that count, in the form that rollups take usage in."""
    return [
        ModelCall(
            run_id="-",
            time=totals.at,
            model=totals.model,
            input_tokens=totals.input_tokens,
            output_tokens=totals.output_tokens,
            cache_read_tokens=totals.cache_read_tokens,
            cache_write_tokens=totals.cache_write_tokens,
            cost_usd=totals.cost_usd if totals.is_priced else None,
        )
        for totals in _counting(run)
    ]


def _counting(run: Run) -> list[Totals]:
    """Agents side by side add up, and the agent above them repeats their sum."""
    levels: dict[str, list[Totals]] = {}
    for _, totals in sorted(run.totals.items(), key=lambda item: (item[1].level, item[0])):
        levels.setdefault(totals.level, []).append(totals)
    return max(
        levels.values(),
        key=lambda level: sum(totals.input_tokens + totals.output_tokens for totals in level),
        default=[],
    )


def _count_totals(run: Run) -> None:
    reported = _counting(run)
    run.input_tokens = sum(totals.input_tokens for totals in reported)
    run.output_tokens = sum(totals.output_tokens for totals in reported)
    run.cache_read_tokens = sum(totals.cache_read_tokens for totals in reported)
    run.cache_write_tokens = sum(totals.cache_write_tokens for totals in reported)
    run.cost_nanos = sum(round(totals.cost_usd * NANOS_PER_DOLLAR) for totals in reported)
    run.priced_calls = sum(totals.is_priced for totals in reported)
    run.unpriced_calls = len(reported) - run.priced_calls
