"""Works coverage out from each service's latest runs, so that ingest does nothing for it."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Annotated, Literal

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field
from sqlalchemy import bindparam, select
from sqlmodel import col

from keelwatch.access.callers import Reader
from keelwatch.api.queries import Filters, Page
from keelwatch.ingest.coverage.needs import SCORE, Supply, advice_on, needs_of, supply_for
from keelwatch.metrics import buckets
from keelwatch.metrics.reader import RollupReader, Scope
from keelwatch.rules.actions import ACTIONS, ESCALATE
from keelwatch.rules.rule import Rule
from keelwatch.rules.rulebook import Rulebook
from keelwatch.runs.state import SAMPLED_LABEL, Run
from keelwatch.store import bulk
from keelwatch.store.database import Database, Transaction
from keelwatch.store.run_rows import decode_state
from keelwatch.store.tables.runs import RunRow

LATEST_RUNS = 50
_LATEST = (
    select(col(RunRow.state))
    .where(
        col(RunRow.project_id) == bindparam("project"),
        col(RunRow.service) == bindparam("service"),
        col(RunRow.origin) == "live",
    )
    .order_by(col(RunRow.started_at).desc())
    .limit(LATEST_RUNS)
)
_LATEST_IN_ENVIRONMENT = _LATEST.where(col(RunRow.environment) == bindparam("place"))

Extent = Literal["no", "partly", "yes"]
_EXTENTS: tuple[Extent, ...] = ("no", "partly", "yes")
# These leave rules partly able to fire even when they are true of every run.
_ALWAYS_PARTLY = ("all_traces", "unknown_tools")


class RuleCoverage(BaseModel):
    rule: str
    can_fire: Extent = Field(description="Partly: for some runs, or on a part of its condition.")
    missing: list[str] = Field(description="The names of the gaps that stand in its way.")
    unreachable_actions: list[str]


class Gap(BaseModel):
    name: str
    is_partial: bool = Field(description="Whether it is true of only some runs.")
    problem: str
    fix: str
    rules: list[str]


class ServiceCoverage(BaseModel):
    service: str
    runs_examined: int
    rules: list[RuleCoverage]
    actions: dict[str, Extent] = Field(description="Whether each action can take effect.")
    gaps: list[Gap]


class Coverage:
    def __init__(self, database: Database, rulebook_of: Callable[[int], Rulebook]) -> None:
        self._database = database
        self._rulebook_of = rulebook_of

    def services(self, project_id: int, filters: Filters) -> list[ServiceCoverage]:
        """Each service that was live in the period, by its latest runs. Imports do not count."""
        rules = self._rulebook_of(project_id).incidents
        scope = Scope(filters.service or None, filters.environment or None, origins=("live",))
        with self._database.read() as tx:
            reader, period = (
                RollupReader(tx, project_id),
                buckets.align(*filters.period(tx.now), tx.now),
            )
            # Scores and verdicts may come for few runs, so the whole period is searched for them.
            rare: dict[str, set[str]] = defaultdict(set)
            for reading in reader.read("runs", scope, *period):
                rare[reading.service] |= {"verdicts"} if reading.cell["with_verdict"] else set()
            for reading in reader.read("score", scope, *period):
                rare[reading.service].add(SCORE + reading.name)
            latest = {service: _latest_runs(tx, project_id, service, scope) for service in rare}
        return [
            _coverage(service, runs, rare[service], rules)
            for service, runs in sorted(latest.items())
            if runs
        ]

    def router(self) -> APIRouter:
        routes = APIRouter(prefix="/v1", tags=["Rules"])

        @routes.get("/coverage")
        def list_coverage(
            caller: Reader, filters: Annotated[Filters, Query()]
        ) -> Page[ServiceCoverage]:
            """For each service: which rules can fire, which actions reach it, and what to fix."""
            return Page(items=self.services(caller.project_id, filters), next=None)

        return routes


def _latest_runs(tx: Transaction, project_id: int, service: str, scope: Scope) -> list[Run]:
    query = _LATEST_IN_ENVIRONMENT if scope.environment else _LATEST
    rows = bulk.fetch(tx, query, project=project_id, service=service, place=scope.environment)
    return [decode_state(state) for (state,) in rows]


def _supplies(runs: list[Run], rare: set[str]) -> dict[str, Supply]:
    with_steps = [run for run in runs if run.tool_calls]
    with_models = [run for run in runs if run.model_calls > run.model_errors or run.totals]
    is_sampled = any(SAMPLED_LABEL in run.labels for run in runs)
    content = _share(any(p.seen for p in run.progress.values()) for run in with_steps)
    shows_unknown = any(run.unknown_tool_calls or run.takes_directives for run in runs)
    return {
        "tool_calls": Supply.ALL if any(run.steps for run in runs) else Supply.NONE,
        "model_calls": Supply.ALL if any(run.model_calls for run in runs) else Supply.NONE,
        "tool_content": content,
        "unknown_tools": Supply.ALL
        if shows_unknown or not with_steps
        else max(content, Supply.SOME),
        "tool_starts": _share(r.sends_starts for r in runs if r.tool_calls or r.sends_starts),
        "tokens": _share(bool(run.input_tokens or run.output_tokens) for run in with_models),
        "prices": min(
            Supply.ALL if all(not run.unpriced_calls for run in with_models) else Supply.SOME,
            _share(bool(run.priced_calls) for run in with_models),
        ),
        "denials": Supply.ALL
        if any(r.denied_calls or r.takes_directives for r in runs)
        else Supply.NONE,
        "all_traces": Supply.SOME if is_sampled else Supply.ALL,
        "directives": _share(run.takes_directives for run in runs),
        **dict.fromkeys(rare, Supply.ALL),
    }


def _share(has_it: Iterable[bool]) -> Supply:
    answers = set(has_it)
    return Supply.NONE if True not in answers else Supply.SOME if False in answers else Supply.ALL


def _coverage(
    service: str, runs: list[Run], rare: set[str], rules: dict[str, Rule]
) -> ServiceCoverage:
    supplies = defaultdict(lambda: Supply.NONE, _supplies(runs, rare))
    environments = {run.environment_name for run in runs}
    covered = [
        _rule_coverage(name, rule, supplies)
        for name, rule in rules.items()
        if any(rule.match.covers_service(service, environment) for environment in environments)
    ]
    affected: dict[str, list[str]] = {
        need: [] for need in ("directives", "all_traces") if supplies[need] < Supply.ALL
    }
    for rule in covered:
        for need in rule.missing + ["directives"] * bool(rule.unreachable_actions):
            affected.setdefault(need, []).append(rule.rule)
    reach = _EXTENTS[supplies["directives"]]
    return ServiceCoverage(
        service=service,
        runs_examined=len(runs),
        rules=covered,
        actions={action: "yes" if action == ESCALATE else reach for action in ACTIONS},
        gaps=[
            Gap(
                name=need,
                is_partial=supplies[need] is Supply.SOME and need not in _ALWAYS_PARTLY,
                rules=names,
                **advice_on(need)._asdict(),
            )
            for need, names in affected.items()
        ],
    )


def _rule_coverage(name: str, rule: Rule, supplies: dict[str, Supply]) -> RuleCoverage:
    needs = [*(need for s in rule.condition.signals for need in needs_of(s)), "all_traces"]
    supply = min(supply_for(rule.condition.root, supplies.__getitem__), supplies["all_traces"])
    missing = [need for need in dict.fromkeys(needs) if supplies[need] < Supply.ALL]
    if "tool_calls" in missing and "tool_content" in missing:
        missing.remove("tool_content")
    is_reachable = supplies["directives"] is Supply.ALL
    return RuleCoverage(
        rule=name,
        can_fire=_EXTENTS[supply],
        missing=missing,
        unreachable_actions=[] if is_reachable else [a.name for a in rule.agent_actions],
    )
