"""The parts of this package, put together for the server."""

from collections.abc import Callable

from keelwatch.api.links import Links
from keelwatch.api.queries import Filters, Page
from keelwatch.control.breaker import Breaker
from keelwatch.control.broadcast import Broadcast
from keelwatch.control.buttons import RunButtons
from keelwatch.control.effects import effects
from keelwatch.control.holds import Holds
from keelwatch.control.orders import OrderReader
from keelwatch.control.runs import RunControl
from keelwatch.control.settings import ControlSections
from keelwatch.control.views import ActionEffect
from keelwatch.incidents.lifecycle import Lifecycle
from keelwatch.store.database import Database


class Control:
    def __init__(
        self,
        database: Database,
        config_of: Callable[[int], ControlSections],
        lifecycle: Lifecycle,
        links: Links,
    ) -> None:
        self._database = database
        self.broadcast = Broadcast(OrderReader(database, config_of))
        self.runs = RunControl(database, lifecycle, links)
        self.holds = Holds(database, lifecycle, config_of)
        self.buttons = RunButtons(self.runs)
        self.duties = {"watch for runaway rules": Breaker(database, lifecycle, config_of).check}

    def effects(self, project_id: int, wanted: Filters) -> Page[ActionEffect]:
        with self._database.read() as tx:
            return Page(items=effects(tx, project_id, wanted), next=None)
