"""A backtest over files, with no server."""

import time
from collections.abc import Iterator
from itertools import islice
from math import inf
from pathlib import Path
from typing import Any

import typer
from pydantic import ValidationError

from keelwatch.api.errors import RequestError
from keelwatch.authoring.backtests import BacktestRequest, rulebook_for
from keelwatch.authoring.replay import CompiledRules, PastRun, Replay, as_past_runs
from keelwatch.authoring.report import backtest
from keelwatch.cli.output import fail, printable
from keelwatch.ingest.batch import Inlet, Preparation, admit
from keelwatch.ingest.files.reader import read_file
from keelwatch.rules.rulebook import Rulebook
from keelwatch.runs.events import Event, seconds
from keelwatch.runs.identity import learn_identity
from keelwatch.runs.state import Run

_EVENTS_AT_ONCE = 2000
_MOST_PROBLEMS_SHOWN = 20


def backtest_files(paths: list[Path], request: dict[str, Any]) -> dict[str, Any]:
    now = time.time()
    try:
        wanted = BacktestRequest(**request)
        rulebook = rulebook_for(wanted, Rulebook())
        since, until = wanted.period(now)
    except (RequestError, ValidationError) as error:
        fail(str(error), 2)

    problems: list[str] = []
    runs = as_past_runs(event for path in paths for event in _events(path, rulebook, now, problems))
    if problems:
        typer.echo(printable("\n".join(problems[:_MOST_PROBLEMS_SHOWN])), err=True)
        typer.echo(f"Left out of the backtest: {len(problems):,} with a problem.", err=True)
        if not runs:
            raise typer.Exit(2)
    runs = [
        run
        for run in runs
        if (since or 0) <= run.arrivals[0] < (until or inf) and _is_wanted(run, wanted)
    ]
    start = runs[0].arrivals[0] if runs else now
    end = max((run.arrivals[-1] for run in runs), default=now)
    replay = Replay(CompiledRules(rulebook), start, end)
    return backtest(replay, runs, wanted.page_at).model_dump(mode="json")


def _events(path: Path, rulebook: Rulebook, now: float, problems: list[str]) -> Iterator[Event]:
    entries, policy = read_file(path), rulebook.tool_policy
    how = Preparation(Inlet(0), now, policy.reads_arguments, rulebook.price_list)
    while chunk := list(islice(entries, _EVENTS_AT_ONCE)):
        batch = admit((entry.item for entry in chunk), how)
        problems += [f"{chunk[r.index].place(path)}: {r.reason}" for r in batch.rejected]
        yield from (entry.event() for entry in batch.events)


def _is_wanted(past: PastRun, wanted: BacktestRequest) -> bool:
    if not wanted.service and not wanted.environment:
        return True
    run = Run()
    for event in past.events:
        learn_identity(run, event, seconds(event))
    is_its_service = wanted.service in (None, run.service_name)
    return is_its_service and wanted.environment in (None, run.environment_name)
