"""Puts together everything between an incident and the people on call."""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from fastapi import APIRouter

from keelwatch.api.links import Links
from keelwatch.incidents import routes as incident_routes
from keelwatch.incidents.desk import Desk
from keelwatch.incidents.hooks import Hooks
from keelwatch.incidents.lifecycle import Lifecycle
from keelwatch.incidents.outbox import Outbox
from keelwatch.incidents.paging.settings import PagingSections
from keelwatch.incidents.sender import Sender
from keelwatch.store.database import Database


class ConfigSource(Protocol):
    problem: str | None

    def of(self, project_id: int) -> PagingSections: ...


class OnCall:
    def __init__(
        self, database: Database, config: ConfigSource, links: Links, data_dir: Path
    ) -> None:
        self.hooks = Hooks()
        self.sender = Sender(database, lambda project_id: config.of(project_id).channels)
        self.lifecycle = Lifecycle(
            Outbox(lambda project_id: config.of(project_id).channels, links, self.sender.wake)
        )
        self.desk = Desk(database, self.lifecycle, links)
        self.duties: dict[str, Callable[[int], None]] = {}

    def router(self) -> APIRouter:
        return incident_routes.router(self.desk)

    def stop(self) -> None:
        self.sender.stop()
