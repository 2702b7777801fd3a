"""Checks window rules against the store, and opens and clears their incidents."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec
from sqlalchemy import select
from sqlmodel import col

from keelwatch.incidents.lifecycle import Cause, Lifecycle, find_unresolved, open_or_renew, record
from keelwatch.incidents.responder import firing_row, involve
from keelwatch.metrics.stored_windows import LastRunsCache, StoredWindows
from keelwatch.metrics.windows import Group, WindowRule
from keelwatch.rules.firing import Firing
from keelwatch.rules.rulebook import Rulebook
from keelwatch.rules.window_judge import UNWATCHED, Change, Watch
from keelwatch.store import bulk, run_rows
from keelwatch.store.database import Database, Transaction
from keelwatch.store.duties import Downtime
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

_decode = msgspec.msgpack.Decoder(Watch).decode


@dataclass(frozen=True)
class _Update:
    key: tuple[str, str, str, str]  # rule, service, environment, subject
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
        if updates:
            with self._database.write() as tx:
                current = _load_watches(tx, project_id)
                for update in updates:
                    # Otherwise a person resolved the incident meanwhile.
                    if current.get(update.key, UNWATCHED) == update.before:
                        self._apply(tx, project_id, update)

    def _apply(self, tx: Transaction, project_id: int, update: _Update) -> None:
        _save_watch(tx, project_id, update.key, update.after)
        if update.firing:
            self._fire(tx, project_id, update.firing)
        elif update.change in ("recovered", "no_data") and (
            incident := find_unresolved(tx, project_id, Cause(*update.key))
        ):
            self._lifecycle.clear(tx, incident, update.change)

    def _fire(self, tx: Transaction, project_id: int, firing: Firing) -> None:
        incident = None
        if not firing.rule.is_shadow:
            incident, is_new = open_or_renew(tx, project_id, firing)
            involve(tx, incident, firing.rule, _recent_runs(tx, project_id, firing))
            if is_new:
                self._lifecycle.announce(tx, incident)
            else:
                record(tx, incident, "fired", f"Fired again: {firing.cause}")
        bulk.insert_new(tx, FiringRow, [firing_row(project_id, firing, incident)])


def start_afresh(tx: Transaction, incident: Incident) -> None:
    """After a person resolves a window incident, only newer data can open it again."""
    key = (incident.rule, incident.service, incident.environment, incident.subject)
    _save_watch(tx, incident.project_id, key, Watch(fresh_from=tx.now))


def _evaluate(
    watches: dict[tuple[str, str, str, str], Watch],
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
            key = (name, group.service, group.environment, tool)
            before = watches.get(key, UNWATCHED)
            if key in watches and before.shadow != rule.is_shadow:
                continue
            after, change, firing = reader.check(source, group, tool, before, now)
            if after != before:
                yield _Update(key, before, after, change, firing)


def _load_watches(tx: Transaction, project_id: int) -> dict[tuple[str, str, str, str], Watch]:
    columns = (
        WatchRow.rule,
        WatchRow.service,
        WatchRow.environment,
        WatchRow.subject,
        WatchRow.state,
    )
    rows = bulk.fetch(tx, select(*map(col, columns)).where(col(WatchRow.project_id) == project_id))
    return {
        (rule, service, env, subject): _decode(state) for rule, service, env, subject, state in rows
    }


def _save_watch(
    tx: Transaction, project_id: int, key: tuple[str, str, str, str], watch: Watch
) -> None:
    if watch == UNWATCHED:
        bulk.execute(tx, _FORGET, [(project_id, *key)])
    else:
        bulk.execute(tx, _SAVE, [(project_id, *key, msgspec.msgpack.encode(watch))])


def _recent_runs(tx: Transaction, project_id: int, firing: Firing) -> list[run_rows.StoredRun]:
    window = firing.rule.window
    latest = (
        select(col(RunRow.run_id))
        .where(col(RunRow.project_id) == project_id, col(RunRow.service) == firing.service)
        .order_by(col(RunRow.started_at).desc())
        .limit(min(window.runs or _RECENT_RUNS, _RECENT_RUNS))
    )
    runs = run_rows.load(tx, project_id, (run_id for (run_id,) in bulk.fetch(tx, latest)))
    since = 0.0 if window.runs else tx.now - window.seconds
    return [s for s in runs.values() if max(s.run.seen_at, s.run.ended_at or 0.0) >= since]
