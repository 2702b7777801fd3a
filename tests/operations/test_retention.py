import random
from itertools import count

import pytest

from tests.support.events import THREE_RULES, call, event, finished, loop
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
