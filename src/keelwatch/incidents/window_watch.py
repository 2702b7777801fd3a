"""Checks window rules against the store, and opens and clears their incidents."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import msgspec
from sqlalchemy import ColumnElement, select
from sqlmodel import col

from keelwatch.incidents.lifecycle import (
    Cause,
    Description,
    Lifecycle,
    cause_of,
    find_unresolved,
    open_or_renew,
)
from keelwatch.incidents.responder import firing_row, join_windows
from keelwatch.incidents.rows import in_batches
from keelwatch.incidents.timeline import record
from keelwatch.metrics.stored_windows import LastRunsCache, StoredWindows
from keelwatch.metrics.windows import Group, WindowRule
from keelwatch.rules.firing import Firing
from keelwatch.rules.rulebook import Rulebook
from keelwatch.rules.window_judge import UNWATCHED, Change, Watch
from keelwatch.store import bulk, run_rows
from keelwatch.store.database import Database, Transaction
from keelwatch.store.duties import Downtime
from keelwatch.store.run_rows import StoredRun
from keelwatch.store.tables.incidents import Incident
from keelwatch.store.tables.runs import FiringRow, RunRow
from keelwatch.store.tables.timers import WatchRow

# How many of a service's latest runs are looked through for those that a new incident affects.
_RECENT_RUNS = 500

_KEY = "project_id, rule, service, environment, subject"
_SAVE = (
    f"INSERT INTO watches ({_KEY}, state) VALUES {{rows}} "
    f"ON CONFLICT ({_KEY}) DO UPDATE SET state = excluded.state"
)
_FORGET = f"DELETE FROM watches WHERE ({_KEY}) IN (VALUES {{rows}})"

_encode = msgspec.msgpack.encode
_decode = msgspec.msgpack.Decoder(Watch).decode


@dataclass(frozen=True)
class _Update:
    cause: Cause
    before: Watch
    after: Watch
    change: Change | None = None
    firing: Firing | None = None


class WindowWatch:
    def __init__(self, database: Database, lifecycle: Lifecycle) -> None:
        self._database = database
        self._lifecycle = lifecycle
        self._caches: dict[int, LastRunsCache] = defaultdict(LastRunsCache)

    def check(self, project_id: int, rulebook: Rulebook, downtime: Downtime) -> None:
        """The reading is done outside the write transaction, so that ingest never waits for it."""
        with self._database.read() as tx:
            source = StoredWindows(tx, project_id, downtime, self._caches[project_id])
            updates = list(_evaluate(_load_watches(tx, project_id), rulebook, source, tx.now))
        # Every firing watch is saved at every check, which is cheap. A change of state is not.
        routine = [update for update in updates if not update.change]
        changes = [update for update in updates if update.change]
        changes.sort(key=lambda update: update.cause.service)
        for some in filter(None, chain([routine], in_batches(changes))):
            with self._database.write() as tx:
                self._apply(tx, project_id, some)

    def _apply(self, tx: Transaction, project_id: int, updates: Sequence[_Update]) -> None:
        services = {update.cause.service for update in updates}
        current = _load_watches(tx, project_id, col(WatchRow.service).in_(services))
        # A watch differs from the reading if a person has resolved its incident meanwhile.
        updates = [u for u in updates if current.get(u.cause, UNWATCHED) == u.before]
        _save_watches(tx, project_id, {update.cause: update.after for update in updates})
        self._fire(tx, project_id, [update.firing for update in updates if update.firing])
        for update in updates:
            if update.change in ("recovered", "no_data") and (
                incident := find_unresolved(tx, project_id, update.cause)
            ):
                self._lifecycle.clear(tx, incident, update.change)

    def _fire(self, tx: Transaction, project_id: int, firings: list[Firing]) -> None:
        active = {cause_of(firing): firing for firing in firings if not firing.rule.is_shadow}
        opened = open_or_renew(tx, project_id, {c: Description.of(f) for c, f in active.items()})
        latest = {s: _latest_runs(tx, project_id, s) for s in {cause.service for cause in active}}
        join_windows(
            tx,
            [
                (opened[cause].incident, f.rule, _in_window(f, latest[cause.service], tx.now))
                for cause, f in active.items()
            ],
        )
        rows = [firing_row(project_id, f, None) for f in firings if f.rule.is_shadow]
        for cause, (incident, is_new) in opened.items():
            rows.append(firing_row(project_id, active[cause], incident))
            if is_new:
                self._lifecycle.announce(tx, incident)
            else:
                record(tx, incident, "fired", f"Fired again: {active[cause].cause}")
        bulk.insert_new(tx, FiringRow, rows)


def start_afresh(tx: Transaction, incident: Incident) -> None:
    """After a person resolves a window incident, only newer data can open it again."""
    cause = Cause(incident.rule, incident.service, incident.environment, incident.subject)
    _save_watches(tx, incident.project_id, {cause: Watch(fresh_from=tx.now)})


def _evaluate(
    watches: dict[Cause, Watch],
    rulebook: Rulebook,
    source: StoredWindows,
    now: float,
) -> Iterator[_Update]:
    watched = defaultdict(list)
    for key, watch in watches.items():
        name, service, environment, tool = key
        rule = rulebook.window_rules.get(name)
        if (
            rule
            and watch.shadow == rule.is_shadow
            and rule.match.covers_service(service, environment)
        ):
            watched[name].append((Group(service, environment), tool))
        else:
            yield _Update(key, watch, UNWATCHED)

    for name, rule in rulebook.window_rules.items():
        reader = WindowRule(name, rule)
        for group, tool in dict.fromkeys([*reader.subjects(source), *watched[name]]):
            key = Cause(name, group.service, group.environment, tool)
            before = watches.get(key, UNWATCHED)
            if key in watches and before.shadow != rule.is_shadow:
                continue
            after, change, firing = reader.check(source, group, tool, before, now)
            if after != before:
                yield _Update(key, before, after, change, firing)


def _load_watches(
    tx: Transaction, project_id: int, *which: ColumnElement[bool]
) -> dict[Cause, Watch]:
    watches = select(*(getattr(WatchRow, name) for name in (*Cause._fields, "state")))
    rows = bulk.fetch(tx, watches.where(col(WatchRow.project_id) == project_id, *which))
    return {Cause(*names): _decode(state) for *names, state in rows}


def _save_watches(tx: Transaction, project_id: int, watches: dict[Cause, Watch]) -> None:
    kept = {cause: watch for cause, watch in watches.items() if watch != UNWATCHED}
    bulk.execute(tx, _SAVE, [(project_id, *cause, _encode(watch)) for cause, watch in kept.items()])
    bulk.execute(tx, _FORGET, [(project_id, *cause) for cause in watches if cause not in kept])


def _latest_runs(tx: Transaction, project_id: int, service: str) -> list[StoredRun]:
    """The newest first."""
    latest = (
        select(col(RunRow.run_id))
        .where(col(RunRow.project_id) == project_id, col(RunRow.service) == service)
        .order_by(col(RunRow.started_at).desc())
        .limit(_RECENT_RUNS)
    )
    runs = run_rows.load(tx, project_id, (run_id for (run_id,) in bulk.fetch(tx, latest)))
    return sorted(runs.values(), key=lambda s: (s.run.started_at, s.key), reverse=True)


def _in_window(firing: Firing, latest: list[StoredRun], now: float) -> list[StoredRun]:
    window = firing.rule.window
    runs = [stored for stored in latest if stored.run.environment_name == firing.environment]
    if window.runs:
        return runs[: window.runs]
    return [s for s in runs if max(s.run.seen_at, s.run.ended_at or 0.0) >= now - window.seconds]
