"""The parts of the server that the board reads and acts through."""

from typing import Protocol

from keelwatch.access.tokens import Tokens
from keelwatch.api.links import Links
from keelwatch.authoring.backtests import Backtests
from keelwatch.authoring.status import RuleStates
from keelwatch.control.service import Control
from keelwatch.history.runs import History
from keelwatch.ingest.coverage.report import Coverage
from keelwatch.live_config import LiveConfig
from keelwatch.metrics.summary import Metrics
from keelwatch.oncall.service import OnCall
from keelwatch.releases.releases import Releases
from keelwatch.store.database import Database


class Backend(Protocol):
    config: LiveConfig
    control: Control
    coverage: Coverage
    database: Database
    history: History
    links: Links
    metrics: Metrics
    on_call: OnCall
    releases: Releases
    rules: RuleStates
    backtests: Backtests
    tokens: Tokens
