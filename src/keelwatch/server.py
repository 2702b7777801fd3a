"""Puts the parts together as one ASGI application."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import APIRouter, FastAPI
from fastapi.responses import RedirectResponse
from sqlmodel import select

from keelwatch.access import routes as access_routes
from keelwatch.access.bootstrap import bootstrap
from keelwatch.access.gate import Gate
from keelwatch.access.tokens import Tokens
from keelwatch.api.application import create_api
from keelwatch.api.links import Links
from keelwatch.authoring import routes as rule_routes
from keelwatch.authoring.backtests import Backtests
from keelwatch.authoring.status import RuleStates
from keelwatch.config import LiveConfig, Settings
from keelwatch.history import routes as history_routes
from keelwatch.history.runs import History
from keelwatch.ingest import routes as ingest_routes
from keelwatch.ingest.intake import Intake
from keelwatch.ingest.recorder import Recorder
from keelwatch.metrics import routes as metric_routes
from keelwatch.metrics.summary import Metrics
from keelwatch.oncall.service import OnCall
from keelwatch.store.database import Clock, Database
from keelwatch.store.migrate import migrate
from keelwatch.store.tables.access import Project
from keelwatch.ticker import Ticker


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
        self.config = LiveConfig(config_file, clock)
        self.links = Links(settings.public_url or address)
        self._background = background

        settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        settings.data_dir.chmod(0o700)
        self.database = database = Database(settings.store, clock)
        migrate(database)
        admin_token = settings.admin_token.get_secret_value() if settings.admin_token else None
        self.first_tokens = bootstrap(database, settings.data_dir, admin_token)

        self.tokens = Tokens(database)
        self.on_call = OnCall(database, self.config, self.links, settings.data_dir)
        self.sender, lifecycle = self.on_call.sender, self.on_call.lifecycle
        self.recorder = Recorder(database, self.config.engine, lifecycle)
        self.intake = Intake(self.recorder, self.config.engine, clock)
        self.ticker = Ticker(database, self.config, self.recorder, lifecycle, self.on_call.duties)
        self.metrics = Metrics(database)
        self.history = History(database, self.links)
        self.desk = self.on_call.desk
        self.rules = RuleStates(database, self.config)
        self.backtests = Backtests(database, self.config.of)
        self.app = Gate(self._api(), self.tokens, self.links.prefix)

    def _api(self) -> FastAPI:
        api = create_api(self._lifespan, ingest_routes.SCHEMAS)
        # Routes are tried in order, so the busiest comes first.
        api.include_router(ingest_routes.router(self.intake))
        api.include_router(history_routes.router(self.history))
        api.include_router(self.on_call.router())
        api.include_router(metric_routes.router(self.metrics))
        api.include_router(rule_routes.router(self.rules, self.backtests))
        api.include_router(access_routes.router(self.tokens))
        api.include_router(self._own_routes())
        return api

    def _own_routes(self) -> APIRouter:
        routes = APIRouter(tags=["Health"])

        @routes.get("/healthz", openapi_extra={"security": []})
        async def is_alive() -> dict[str, str]:
            return {"status": "ok"}

        @routes.get("/readyz", openapi_extra={"security": []})
        def is_ready() -> dict[str, str]:
            """503 while the store cannot be read."""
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
            await asyncio.to_thread(self.ticker.start)
        try:
            yield
        finally:
            await self.intake.close()
            await asyncio.to_thread(self.ticker.stop)
            await asyncio.to_thread(self.on_call.stop)
            self.database.close()
