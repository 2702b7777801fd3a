import random
from itertools import count

import pytest
from sqlalchemy import func, select

from keelwatch.store.tables.base import Table
from keelwatch.store.tables.releases import Rollback
from tests.support.client import ADMIN_TOKEN
from tests.support.events import THREE_RULES, call, event, finished, loop, timed_calls
from tests.support.harness import START

pytestmark = pytest.mark.storage


def after(watch, seconds):
    watch.restart(after=seconds)
    watch.prune()


def test_content_goes_first_then_events_then_runs_and_the_figures_stay(start):
    watch = start(
        "retention: {content: {keep: 1d}, events: {keep: 2d}, "
        "runs: {keep: 3d}, rollups: {keep: 9d}}"
    )
    watch.send([call(id=1, duration_ms=5), finished()])
    after(watch, 86000)
    assert watch.get("/v1/runs/r/events")["items"][0]["args"] == {"id": 1}
    after(watch, 1000)
    first = watch.get("/v1/runs/r/events")["items"][0]
    assert ("args" in first, first["duration_ms"]) == (False, 5)
    assert watch.send(call(id=1))["duplicates"] == 1
    after(watch, 86400)
    assert (watch.get("/v1/runs/r/events")["items"], watch.run()["tool_calls"]) == ([], 1)
    after(watch, 86400)
    assert (watch.every("/v1/runs"), watch.summary()["task_completion_rate"]) == ([], 1)
    after(watch, 8 * 86400)
    assert watch.summary()["events"] == 0


def test_age_goes_by_arrival_and_spares_live_runs_and_those_of_open_incidents(start):
    watch = start(THREE_RULES + "retention: {runs: 1d}")
    watch.send(
        [*loop("stuck"), finished("stuck", "killed"), event("waiting", "asking"), finished("plain")]
    )
    watch.restart(after=2 * 86400)
    watch.send(finished("history", time=START - 300 * 86400), origin="imported")
    after(watch, 60)
    assert {run["run_id"] for run in watch.every("/v1/runs")} == {"stuck", "asking", "history"}


def test_disk_use_levels_off_and_a_lower_limit_gives_space_back(start, new_store):
    def limits(size):
        return (
            "retention: {"
            + ", ".join(f"{kind}: {{max_size: {size}}}" for kind in ("content", "events", "runs"))
            + "}"
        )

    watch, rng, numbers = start(limits("3MB")), random.Random(0), count()
    file, sizes = watch.settings.data_dir / "keelwatch.db", []
    for _ in range(8):
        runs = [f"run-{next(numbers)}" for _ in range(1200)]
        watch.send(
            [
                e
                for run in runs
                for e in (call(run, result=rng.randbytes(2000).hex()), finished(run))
            ]
        )
        watch.advance(10)
        watch.prune()
        watch.server.database.empty_log()
        sizes.append(file.stat().st_size if file.exists() else None)
    assert 1200 < len(watch.every("/v1/runs", limit=1000)) < 4000
    assert "result" in watch.get(f"/v1/runs/{runs[-1]}/events")["items"][0]
    if file.exists():
        assert max(sizes) < 15_000_000, "without pruning it would pass 30 MB"
        watch.reconfigure(limits("100kB"))
        watch.prune()
        watch.server.database.empty_log()
        assert file.stat().st_size < sizes[-1] / 2


def test_content_is_still_pruned_after_every_event_has_gone(start):
    watch = start("retention: {content: 1d, events: 2d}")
    watch.send(loop("first", times=5))
    after(watch, 86400 + 60)
    after(watch, 86400)
    watch.send(call())
    after(watch, 86400 + 60)
    assert "args" not in watch.get("/v1/runs/r/events")["items"][0]


def test_the_runs_of_an_unresolved_incident_are_the_last_to_go_for_size(start):
    watch = start(THREE_RULES + "retention: {runs: {max_size: 50kB}}")
    watch.send([*loop("stuck"), finished("stuck", "killed")])
    watch.advance(1)
    watch.send([finished(f"run-{number}") for number in range(300)])
    watch.prune()
    kept = {run["run_id"] for run in watch.every("/v1/runs")}
    assert ("stuck" in kept, 10 < len(kept) < 100) == (True, True)


# Every other table must be pruned: fill it in `use_everything`, and see it emptied.
CANNOT_GROW = {
    "projects": "only an administrator adds one",
    "duties": "a row for each kind of background work",
    "marks": "likewise",
    "recurring_calls": "a row for each configured call",
    "channel_states": "a row for each configured channel",
    "callbacks": "each new one removes the old ones",
    "watches": "a row only while a window rule is pending, firing or lately recovered",
    "rollup_deltas": "merged into rollups within seconds",
}
SHORT = "retention: {content: 1d, events: 1d, runs: 1d, rollups: 1d}\n"


def rows_by_table(watch):
    with watch.server.database.read() as tx:
        return {
            name: tx.scalar(select(func.count()).select_from(table))
            for name, table in Table.metadata.tables.items()
            if name not in CANNOT_GROW
        }


def use_everything(watch):
    watch.send([*loop("stuck"), finished("stuck", "killed")])
    watch.send([*timed_calls(20, 15_000, "slow"), finished("slow")])
    for release in ("1", "2"):
        watch.send(finished(f"of-{release}", release=release))
        watch.advance(10)
    scenarios = [{"name": "n", "status": "passed"}]
    report = {"service": "refund", "release": "2", "suite": "s", "scenarios": scenarios}
    watch.post("/v1/evaluations", report)
    watch.post("/v1/silences", {"reason": "r", "service": "other", "duration": "1h"})
    watch.post("/v1/holds", {"kind": "pause", "service": "other", "duration": "1h"})
    watch.post("/v1/tokens", {"name": "brief", "role": "viewer", "expires_in": "1h"})
    watch.server.tokens.open_session(watch.server.tokens.check(ADMIN_TOKEN), 3600)
    with watch.server.database.write() as tx:
        blank = {"uid": "u", "project_id": 1, "number": 1, "actor": "a", "automatic": False}
        times = {"created_at": tx.now, "due_at": tx.now}
        tx.add(Rollback(release_id=2, target_id=1, status="sent", **blank, **times))


def test_every_table_is_pruned_or_cannot_grow(start, receiver):
    watch = start(THREE_RULES + SHORT + receiver.as_channel())
    assert CANNOT_GROW.keys() <= Table.metadata.tables.keys()
    use_everything(watch)
    for incident in watch.incidents():
        watch.post(f"/v1/incidents/{incident['id']}/resolve")
    watch.advance(30)
    filled = rows_by_table(watch)

    after(watch, 399 * 86400)
    later = rows_by_table(watch)
    assert [name for name in filled if not filled[name] + later[name]] == []
    for name in ("incidents", "timeline", "evidence", "outbox", "releases", "audit_log"):
        assert later[name] == filled[name], name

    after(watch, 2 * 86400)
    left = {name: rows for name, rows in rows_by_table(watch).items() if rows}
    assert left == {"tokens": 1, "audit_log": 1}, "the admin's token, and the rules in force"


def test_what_is_still_in_use_outlives_its_age(start, receiver):
    receiver.status = 500
    limits = "retention: {incidents: 1m, releases: 1m, audit: 1m}\n"
    watch = start(THREE_RULES + limits + receiver.as_channel())
    use_everything(watch)
    watch.post("/v1/holds", {"kind": "pause", "service": "third"})
    watch.post("/v1/incidents", {"title": "unsent", "service": "fourth", "severity": "critical"})
    watch.post(f"/v1/incidents/{watch.incidents()[0]['id']}/resolve")
    watch.advance(90)
    before = rows_by_table(watch)
    watch.prune()
    assert rows_by_table(watch) == before | {"audit_log": 1}
