"""The work that time brings. Deadlines live in the store, so a tick needs no memory of the last."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler

from keelwatch.incidents.lifecycle import Lifecycle
from keelwatch.incidents.upkeep import advance_incidents, expire_directives
from keelwatch.incidents.window_watch import WindowWatch
from keelwatch.ingest.recorder import Recorder
from keelwatch.live_config import LiveConfig
from keelwatch.metrics.merger import Merger
from keelwatch.operations.project_turns import ProjectTurns
from keelwatch.operations.retention.pruner import Pruner
from keelwatch.rules.window_judge import CHECK_SECONDS
from keelwatch.store.database import Database, StoreUnavailableError
from keelwatch.store.duties import TICK_SECONDS, Downtime, Lease

log = logging.getLogger(__name__)

PRUNE_SECONDS = 5
# A backlog is worked off for this long in each tick, so that the other duties get their turn.
_BACKLOG_SECONDS = 1.0
# Readers add up whatever is not merged yet, so that backlog is worked off almost without a break.
_CATCH_UP_SECONDS = 10.0
_CPU_SHARE = 0.01
# Window rules are then still checked every 4 seconds.
_LONGEST_REST = 3.5


class Ticker:
    def __init__(
        self,
        database: Database,
        config: LiveConfig,
        recorder: Recorder,
        lifecycle: Lifecycle,
        pruner: Pruner,
        duties: Mapping[str, Callable[[int], None]],
    ) -> None:
        self._pruner = pruner
        self._duties = duties
        self._database = database
        self._config = config
        self._recorder = recorder
        self._lifecycle = lifecycle
        self._windows = WindowWatch(database, lifecycle)
        self._merger = Merger(database)
        self._lease = Lease("tick")
        self._downtime: Downtime | None = None  # None while another node holds the lease.
        self._turns = ProjectTurns(database, config.loaded_at)
        self._scheduler = BackgroundScheduler(
            timezone="UTC",
            # A thread for each job, so that one waiting on the network holds up no other.
            executors={"default": ThreadPoolExecutor(len(duties) + 4)},
            job_defaults={"coalesce": True, "misfire_grace_time": None},
        )

    def start(self) -> None:
        self.tick()
        jobs = [
            (self.tick, TICK_SECONDS),
            (_paced(self.check_windows), CHECK_SECONDS),
            (self.catch_up_rollups, TICK_SECONDS / 2),
            (self.prune, PRUNE_SECONDS),
            *((_paced(partial(self.do_duties, what)), TICK_SECONDS) for what in self._duties),
        ]
        for number, (job, seconds) in enumerate(jobs):
            # Spread over the tick: all at once, they would hold up a page.
            first = datetime.now(UTC) + timedelta(seconds=TICK_SECONDS * (1 + number / len(jobs)))
            self._scheduler.add_job(job, "interval", seconds=seconds, start_date=first)
        self._scheduler.start()

    def stop(self) -> None:
        if self._scheduler.running:
            self._scheduler.shutdown()
        with _duty("release the lease"), self._database.write() as tx:
            self._lease.release(tx)

    def tick(self) -> None:
        with _duty("follow the configuration file"):
            self._config.follow_files()
        downtime = None
        with _duty("renew the lease"), self._database.write() as tx:
            downtime = self._lease.claim(tx)
        self._downtime = downtime
        if downtime is None:
            return
        with _duty("check on silent runs"):
            _work_off(partial(self._recorder.sweep, downtime.end))
        with _duty("find the busy projects"):
            self._turns.refresh()
        with _duty("expire directives"), self._database.write() as tx:
            expire_directives(tx, self._lifecycle)
        for project_id in self._turns.with_incidents:
            with _duty("advance incidents"):
                rulebook = self._config.of(project_id)
                advance_incidents(self._database, self._lifecycle, project_id, rulebook, downtime)

    def do_duties(self, *which: str) -> None:
        """Those named, or all. Each is scheduled apart, because some wait on the network."""
        if self._downtime is None:
            return
        for what in which or self._duties:
            for project_id in self._turns.next_round(what):
                with _duty(what):
                    self._duties[what](project_id)

    def prune(self) -> None:
        if self._downtime:
            with _duty("remove old data"):
                self._pruner.prune(0.9 * PRUNE_SECONDS)

    def catch_up_rollups(self) -> None:
        for project_id in self._turns.busy() if self._downtime else ():
            with _duty("merge rollups"):
                _work_off(partial(self._merger.catch_up, project_id), _CATCH_UP_SECONDS)

    def check_windows(self) -> None:
        downtime = self._downtime
        if downtime is None:
            return
        with _duty("find the busy projects"):
            self._turns.refresh()
        for project_id in self._turns.next_round("check window rules"):
            with _duty("merge rollups"):
                _work_off(partial(self._merger.merge, project_id))
            with _duty("check window rules"):
                self._windows.check(project_id, self._config.of(project_id), downtime)


def _paced(job: Callable[[], None]) -> Callable[[], None]:
    """A job that load has made costly skips turns, because it shares the GIL with ingest."""
    rests_until = 0.0

    def run() -> None:
        nonlocal rests_until
        began, used = time.monotonic(), time.thread_time()
        if began >= rests_until:
            job()
            rests_until = began + min((time.thread_time() - used) / _CPU_SHARE, _LONGEST_REST)

    return run


def _work_off(step: Callable[[], bool], seconds: float = _BACKLOG_SECONDS) -> None:
    deadline = time.monotonic() + seconds
    while step() and time.monotonic() < deadline:
        pass


@contextmanager
def _duty(what: str) -> Iterator[None]:
    """A duty that fails changes no state and does not hold up the others."""
    try:
        yield
    except StoreUnavailableError as error:
        log.warning("Keelwatch could not %s: %s", what, error)
    except Exception:
        log.exception("Keelwatch could not %s", what)
