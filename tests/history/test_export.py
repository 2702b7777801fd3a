import json

import pytest

from keelwatch.history import export
from tests.support.commands import at, keelwatch
from tests.support.events import call, finished


def exported(server, *options):
    printed = keelwatch("export", *options, **at(server)).stdout
    return [(event["run_id"], event.get("args")) for event in map(json.loads, printed.splitlines())]


@pytest.mark.storage
@pytest.mark.parametrize("at_once", [1, 2, 1000])
def test_runs_come_oldest_first_with_their_events_in_time_order(watch, monkeypatch, at_once):
    for name in ("_RUNS_AT_ONCE", "_EVENTS_AT_ONCE", "_STORED_BYTES_AT_ONCE", "_PIECE_BYTES"):
        monkeypatch.setattr(export, name, at_once)
    for run_id, step, age in [("b", 2, 1), ("c", 1, 5), ("a", 1, 9), ("b", 1, 7), ("a", 2, 2)]:
        watch.send([call(run_id, args=step, time=watch.now - age)])
    assert exported(watch) == [("a", 1), ("a", 2), ("b", 1), ("b", 2), ("c", 1)]


def test_runs_are_chosen_by_filters_or_by_name_within_the_project(watch):
    names = [f"r{number}" for number in range(25)]
    watch.send([*map(call, names), finished("done"), finished("other", agent="support")])
    assert exported(watch, "--status", "ended", "--service", "refund") == [("done", None)]
    named = exported(watch, *(f"--run={name}" for name in [*names, "r0"]), "--no-content")
    assert named == [(name, None) for name in names]

    other = watch.new_project("other")
    assert other.http.get("/v1/export").content == b""
    assert other.http.get("/v1/export?run_id=done").status_code == 404
    assert watch.http.get("/v1/export?since=soon").status_code == 422
