"""What sets one group of runs apart from another."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from math import comb
from typing import TypeAlias

from keelwatch.incidents.evidence.affected import KeyedRun
from keelwatch.incidents.views import Difference
from keelwatch.runs.events import Event, ModelCall, RunFinished, ToolCall
from keelwatch.store import bulk
from keelwatch.store.database import Transaction
from keelwatch.store.event_format import unpack

Trait: TypeAlias = tuple[str, str]  # A kind and a value, such as ("model", "gpt-4o").

MOST_DIFFERENCES = 5
_LEAST_GAP = 0.25
_FALSE_ALARM_RATE = 0.05
_EVENTS_PER_RUN = 50
_ERROR_LENGTH = 120
# Ids and numbers would make every error text unique.
_VARYING = re.compile(r"\b(?![45][0-9]{2}\b)[\w-]*[0-9][\w-]*")
_LATEST_EVENTS = (
    "SELECT run_key, body FROM events WHERE id IN (SELECT id FROM ("
    "SELECT id, row_number() OVER (PARTITION BY run_key ORDER BY id DESC) AS age "
    f"FROM events WHERE run_key IN ({{list}})) AS numbered WHERE age <= {_EVENTS_PER_RUN})"
)


def traits_of(tx: Transaction, runs: Iterable[KeyedRun]) -> list[set[Trait]]:
    traits: dict[int, set[Trait]] = {}
    for key, _, run in runs:
        named = [("release", run.release), ("agent", run.agent)]
        named += [("tool", tool) for tool in run.calls]
        named += [("label", f"{name}={value}") for name, value in run.labels.items()]
        traits[key] = {(kind, value) for kind, value in named if value}
    for key, body in bulk.execute(tx, _LATEST_EVENTS, [(key,) for key in traits]):
        traits[key].update(_in_event(unpack("-", 0.0, body)))
    return list(traits.values())


def _in_event(event: Event) -> Iterable[Trait]:
    if isinstance(event, ModelCall) and event.model:
        yield "model", event.model
    error = event.error if isinstance(event, ModelCall | ToolCall) else None
    if isinstance(event, RunFinished) and event.status == "failed":
        error = event.reason
    if error and (words := " ".join(error[:_ERROR_LENGTH].split())):
        yield "error", _VARYING.sub("#", words)


def differences(affected: Sequence[set[Trait]], others: Sequence[set[Trait]]) -> list[Difference]:
    """Traits that are far commoner among the affected runs than chance would make them."""
    if not others:
        return []
    here = Counter(trait for traits in affected for trait in traits)
    there = Counter(trait for traits in others for trait in traits)
    # Each trait is another chance of a fluke, so the bar rises with their number.
    bar = _FALSE_ALARM_RATE / max(1, len(here | there))
    found = [
        Difference.model_validate(
            {"kind": trait[0], "value": trait[1], "affected_share": ours, "other_share": theirs}
        )
        for trait, count in sorted(here.items())
        if (ours := count / len(affected)) - (theirs := there[trait] / len(others)) >= _LEAST_GAP
        and _chance(count, len(affected), there[trait], len(others)) < bar
    ]
    found.sort(key=lambda difference: difference.other_share - difference.affected_share)
    return found[:MOST_DIFFERENCES]


def _chance(hits: int, size: int, other_hits: int, other_size: int) -> float:
    """Fisher's exact test, one-sided."""
    having, total = hits + other_hits, size + other_size
    ways = sum(
        comb(having, n) * comb(total - having, size - n) for n in range(hits, min(size, having) + 1)
    )
    return ways / comb(total, size)
