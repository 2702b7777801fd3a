"""Puts the parts together as one ASGI application."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from fastapi import APIRouter, FastAPI
from fastapi.responses import RedirectResponse
from sqlmodel import select

from keelwatch.access import routes as access_routes
from keelwatch.access.bootstrap import bootstrap
from keelwatch.access.gate import Gate
from keelwatch.access.projects import Projects
from keelwatch.access.single_sign_on import SingleSignOn
from keelwatch.access.tokens import Tokens
from keelwatch.api.application import create_api
from keelwatch.api.links import Links
from keelwatch.authoring import routes as rule_routes
from keelwatch.authoring.backtests import Backtests
from keelwatch.authoring.status import RuleStates
from keelwatch.control import routes as control_routes
from keelwatch.control.service import Control
from keelwatch.dashboard.mount import mount_board
from keelwatch.dashboard.sign_in import signed_in
from keelwatch.history import routes as history_routes
from keelwatch.history.runs import History
from keelwatch.ingest import routes as ingest_routes
from keelwatch.ingest.coverage.report import Coverage
from keelwatch.ingest.intake import Intake
from keelwatch.ingest.otlp import routes as otlp_routes
from keelwatch.ingest.recorder import Recorder
from keelwatch.live_config import LiveConfig
from keelwatch.metrics import routes as metric_routes
from keelwatch.metrics.summary import Metrics
from keelwatch.oncall.service import OnCall
from keelwatch.operations import routes as operation_routes
from keelwatch.operations.audit_log import AuditLog
from keelwatch.operations.erasure.eraser import Eraser
from keelwatch.operations.prometheus import Exposition
from keelwatch.operations.retention.pruner import Pruner
from keelwatch.releases import flagger
from keelwatch.releases import routes as release_routes
from keelwatch.releases.incident_links import latest_change
from keelwatch.releases.releases import Releases
from keelwatch.rules.rulebook import builtin_as_written
from keelwatch.settings import Settings
from keelwatch.store.database import Clock, Database, StoreUnavailableError
from keelwatch.store.event_rows import check_encryption_keys
from keelwatch.store.migrate import migrate
from keelwatch.store.tables.access import Project
from keelwatch.ticker import Ticker

# Longer than a tick, which writes, so that readiness stays off until writes work again.
_UNREADY_FOR = 2.5


class Server:
    """With `background=False` nothing ticks or sends by itself, and the caller decides when."""

    def __init__(
        self,
        settings: Settings,
        config_file: Path | None,
        address: str,
        *,
        clock: Clock = time.time,
        background: bool = True,
    ) -> None:
        self.config = LiveConfig(config_file, clock, self._project_name)
        self.settings = settings
        self.links = Links(settings.public_url or address)
        self._background = background

        settings.make_data_dir()
        self.database = database = Database(settings.store, clock)
        migrate(database)
        with database.read() as tx:
            check_encryption_keys(tx)
        self.projects = Projects(database)
        admin_token = settings.admin_token.get_secret_value() if settings.admin_token else None
        self.first_tokens = bootstrap(database, settings.data_dir, admin_token)

        self.tokens = Tokens(database)
        self.on_call = OnCall(database, self.config, self.links, settings.data_dir)
        self.sender, lifecycle = self.on_call.sender, self.on_call.lifecycle
        self.recorder = Recorder(database, self.config.engine, lifecycle)
        self.intake = Intake(self.recorder, self.config.engine, self.config.intake, clock)
        self.metrics = Metrics(database)
        self.history = History(database, self.links)
        self.releases = Releases(database, self.config.of, lifecycle)
        self.on_call.hooks.buttons["releases"] = self.releases.rollbacks
        self.control = Control(database, self.config.of, lifecycle, self.links)
        self.on_call.hooks.buttons["control"] = self.control.buttons
        self.on_call.hooks.release_change = latest_change
        self.rules = RuleStates(database, self.config)
        self.coverage = Coverage(database, self.config.of)
        self.backtests = Backtests(database, self.config.of)
        self.audit_log = AuditLog(database)
        self.eraser = Eraser(database)
        self.exposition = Exposition(database, self.metrics, self.intake.meter, self.config.problem)
        self.single_sign_on = SingleSignOn(
            database,
            lambda: self.config.main.sign_in,
            self.links,
            partial(signed_in, tokens=self.tokens, links=self.links),
        )
        duties = {
            **self.releases.duties,
            **self.control.duties,
            **self.on_call.duties,
            "record rule changes": self._note_rules,
        }
        pruner = Pruner(database, lambda: self.config.main.retention)
        self.ticker = Ticker(database, self.config, self.recorder, lifecycle, pruner, duties)
        self.app = Gate(self._api(), self.tokens, self.links.prefix, otlp_routes.restate)

    def _project_name(self, project_id: int) -> str:
        return self.projects.name_of(project_id)

    def _note_rules(self, project_id: int) -> None:
        self.audit_log.note_rules(
            project_id, builtin_as_written() | self.config.of(project_id).as_written()
        )

    def _api(self) -> FastAPI:
        api = create_api(self._lifespan, ingest_routes.SCHEMAS)
        ingest_routes.add_to(api, self.intake)
        otlp_routes.add_to(api, self.intake)
        api.include_router(self.coverage.router())
        api.include_router(history_routes.router(self.history, self.config.of))
        api.include_router(control_routes.router(self.control))
        api.include_router(self.on_call.router())
        api.include_router(metric_routes.router(self.metrics))
        api.include_router(rule_routes.router(self.rules, self.backtests))
        api.include_router(release_routes.router(self.releases))
        api.include_router(flagger.router(self.releases, self.tokens))
        api.include_router(access_routes.router(self.tokens))
        api.include_router(operation_routes.router(self.audit_log, self.eraser, self.exposition))
        api.include_router(self.single_sign_on.router())
        api.include_router(self._own_routes())
        mount_board(api, self, self.single_sign_on.label)
        return api

    def _own_routes(self) -> APIRouter:
        routes = APIRouter(tags=["Health"])

        @routes.get("/healthz", openapi_extra={"security": []})
        async def is_alive() -> dict[str, str]:
            return {"status": "ok"}

        @routes.get("/readyz", openapi_extra={"security": []})
        def is_ready() -> dict[str, str]:
            """503 while the store cannot be read, or has just refused a write."""
            if self.database.clock() - self.database.write_failed_at < _UNREADY_FOR:
                raise StoreUnavailableError("the store is refusing writes")
            with self.database.read() as tx:
                tx.exec(select(Project.id)).first()
            return {"status": "ready"}

        @routes.get("/", include_in_schema=False)
        async def open_board() -> RedirectResponse:
            return RedirectResponse(f"{self.links.prefix}/ui/")

        return routes

    @asynccontextmanager
    async def _lifespan(self, _: FastAPI) -> AsyncIterator[None]:
        if self._background:
            self.sender.start()
            await asyncio.gather(self.intake.warm_up(), asyncio.to_thread(self.ticker.start))
        try:
            yield
        finally:
            await self.intake.close()
            await asyncio.to_thread(self.ticker.stop)
            await asyncio.to_thread(self.on_call.stop)
            self.database.close()
