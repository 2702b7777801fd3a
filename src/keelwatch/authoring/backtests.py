"""Backtests over a project's stored history."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from typing import Any

from pydantic import Field

from keelwatch.api.errors import ConflictError, RequestError
from keelwatch.api.queries import Filters
from keelwatch.authoring.replay import CompiledRules, Replay
from keelwatch.authoring.report import Backtest, backtest, combine
from keelwatch.authoring.stored_runs import Selection, count_events, extent, stored_runs
from keelwatch.ingest.worker import yield_to_the_server
from keelwatch.rules import yaml_file
from keelwatch.rules.actions import KILL
from keelwatch.rules.condition import Condition, InvalidConditionError
from keelwatch.rules.rulebook import Rulebook
from keelwatch.rules.sections import SeverityName
from keelwatch.store.database import Database

DEFAULT_PERIOD = 7 * 86400.0
TRIAL_RULE = "trial"
# More are replayed in processes of their own, so that ingest keeps its GIL. Starting those
# takes longer than replaying this many.
_MOST_EVENTS_INLINE = 30_000
_PROCESSES = min(4, os.cpu_count() or 1)
_AT_ONCE = 2


class BacktestRequest(Filters):
    """With neither `rules` nor `condition`, the rules in force are tested. The default is 7d."""

    rules: dict[str, Any] | None = Field(
        default=None, description="The rule sections of a configuration."
    )
    condition: str | None = Field(
        default=None, description="One condition to try, as a rule that kills."
    )
    window: str | None = Field(default=None, description="The window for `condition`.")
    page_at: SeverityName = Field(default="major", description="The lowest severity that pages.")


class Backtests:
    def __init__(self, database: Database, rulebook_of: Callable[[int], Rulebook]) -> None:
        self._database = database
        self._rulebook_of = rulebook_of
        self._turns = threading.BoundedSemaphore(_AT_ONCE)

    def run(self, project_id: int, wanted: BacktestRequest) -> Backtest:
        document = rulebook_for(wanted, self._rulebook_of(project_id)).as_written()
        now = self._database.clock()
        since, until = wanted.period(now)
        since = now - DEFAULT_PERIOD if since is None else since
        selection = Selection(
            project_id, since, until or now + 60, wanted.service, wanted.environment
        )
        runs, first = extent(self._database, selection)
        job = partial(
            _run, self._database, document, first or since, min(until or now, now), wanted.page_at
        )
        if not runs or count_events(self._database, selection) <= _MOST_EVENTS_INLINE:
            return job(selection)
        if not self._turns.acquire(blocking=False):
            raise ConflictError(
                f"{_AT_ONCE} backtests are running already. Try again when one has ended"
            )
        try:
            parts = [replace(selection, among=services) for services in _split_services(runs)]
            with ProcessPoolExecutor(
                len(parts), get_context("spawn"), yield_to_the_server
            ) as workers:
                return combine(list(workers.map(job, parts)))
        finally:
            self._turns.release()


def rulebook_for(wanted: BacktestRequest, in_force: Rulebook) -> Rulebook:
    document = in_force.as_written() if wanted.rules is None else wanted.rules
    if wanted.condition is not None:
        document = _with_trial_rule(document, wanted.condition, wanted.window)
    elif wanted.window:
        raise RequestError("window goes with a condition. Other rules have windows of their own")
    return _load(document)


def _with_trial_rule(
    document: dict[str, Any], condition: str, window: str | None
) -> dict[str, Any]:
    """The document with one rule in place of its own. It kills if it can, to show the cost."""
    rule = {"condition": condition, "severity": "major", "window": window}
    with suppress(InvalidConditionError):
        parsed = Condition.parse(condition)
        if parsed.is_about_a_release:
            raise RequestError("verdicts are not replayed. Use `keelwatch releases compare`")
        if parsed.is_about_a_run:
            rule["action"] = KILL
    return document | {"incidents": {TRIAL_RULE: rule}}


def _load(document: dict[str, Any]) -> Rulebook:
    try:
        return yaml_file.from_document(document, Rulebook)
    except yaml_file.FileError as error:
        raise RequestError("; ".join(problem.message for problem in error.problems)) from None


def _split_services(runs: dict[str, int]) -> list[tuple[str, ...]]:
    """No rule looks across services, so each process can take some, of about equal weight."""
    parts: list[dict[str, int]] = [{} for _ in range(min(_PROCESSES, len(runs)))]
    for service in sorted(runs, key=lambda name: -runs[name]):
        min(parts, key=lambda part: sum(part.values()))[service] = runs[service]
    return [tuple(part) for part in parts]


def _run(
    database: Database,
    document: dict[str, Any],
    start: float,
    end: float,
    page_at: SeverityName,
    selection: Selection,
) -> Backtest:
    rulebook = _load(document)
    runs = stored_runs(database, selection, with_content=rulebook.tool_policy.reads_arguments)
    return backtest(Replay(CompiledRules(rulebook), start, end), runs, page_at)
