"""Wipes what evaluation results say of runs: ids, problems and a judge's reasons. Scores stay."""

from hashlib import sha256
from typing import Any

import msgspec
from sqlalchemy import Text, cast
from sqlmodel import select

from keelwatch.store.database import Database
from keelwatch.store.tables.releases import EvaluationRow

# A scenario that was made from a stored run is named after it.
_MADE_FROM = "run-"
_NAME_LISTS = ("newly_failing", "newly_passing", "dropped")


def wipe_runs(database: Database, project_id: int, run_ids: set[str]) -> list[int]:
    """Returns the ids of the evaluations that were changed."""
    if not run_ids:
        return []
    aliases = {
        _MADE_FROM + run_id: f"erased-{sha256(run_id.encode()).hexdigest()[:12]}"
        for run_id in run_ids
    }
    reports = select(EvaluationRow.id, cast(EvaluationRow.report, Text))
    reports = reports.where(EvaluationRow.project_id == project_id).execution_options(yield_per=20)
    with database.read() as tx:
        found = [
            evaluation_id
            for evaluation_id, text in tx.exec(reports)
            if _wipe(msgspec.json.decode(text), run_ids, aliases)
        ]
    for evaluation_id in found:
        with database.write() as tx:
            if row := tx.get(EvaluationRow, evaluation_id):
                stored = msgspec.to_builtins(row.report)  # A copy, so that the change is noticed.
                _wipe(stored, run_ids, aliases)
                row.report = stored
    return found


def _wipe(stored: dict[str, Any], run_ids: set[str], aliases: dict[str, str]) -> bool:
    """In place. Returns whether there was anything to wipe."""
    theirs = [
        scenario
        for scenario in stored["report"]["scenarios"]
        if scenario["run_id"] in run_ids or scenario["name"] in aliases
    ]
    for scenario in theirs:
        name = aliases.get(scenario["name"], scenario["name"])
        criteria = [criterion | {"reason": ""} for criterion in scenario["criteria"]]
        scenario.update(name=name, run_id=None, problems=[], criteria=criteria)
    assessment = stored["assessment"]
    naming = [key for key in _NAME_LISTS if not aliases.keys().isdisjoint(assessment[key])]
    for key in naming:
        assessment[key] = [aliases.get(name, name) for name in assessment[key]]
    return bool(theirs or naming)
