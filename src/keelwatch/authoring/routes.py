from typing import Annotated

from fastapi import APIRouter, Query

from keelwatch.access.callers import Reader
from keelwatch.api.queries import Filters, Page
from keelwatch.authoring.backtests import BacktestRequest, Backtests
from keelwatch.authoring.report import Backtest
from keelwatch.authoring.status import FiringQuery, PastFiring, RulesStatus, RuleStates


def router(states: RuleStates, backtests: Backtests) -> APIRouter:
    routes = APIRouter(prefix="/v1", tags=["Rules"])

    @routes.get("/rules")
    def list_rules(caller: Reader, filters: Annotated[Filters, Query()]) -> RulesStatus:
        """The rules in force, and whether the configuration file has a problem."""
        return states.rules(caller.project_id, filters)

    @routes.get("/firings")
    def list_firings(caller: Reader, wanted: Annotated[FiringQuery, Query()]) -> Page[PastFiring]:
        """Every time that a rule fired, in shadow too. The latest first."""
        return states.firings(caller.project_id, wanted)

    @routes.post("/rules/backtest")
    def run_backtest(caller: Reader, wanted: BacktestRequest) -> Backtest:
        """Replays stored history through rules. It changes nothing."""
        return backtests.run(caller.project_id, wanted)

    return routes
