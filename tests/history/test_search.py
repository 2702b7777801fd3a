import json

import pytest

from keelwatch.history import search
from tests.support.commands import at, keelwatch
from tests.support.events import call, event, finished, loop, timed_calls


def ids(server, **filters):
    return sorted(run["run_id"] for run in server.every("/v1/runs", **filters))


@pytest.mark.storage
def test_each_filter_finds_its_runs(watch):
    watch.send(
        [
            *loop("a_1", labels={"tier": "gold"}),
            call("ab", tool="pay", error="503", session_id="chat", labels={"tier": ""}),
            finished("ab"),
            call("b", tool="pay", duration_ms=900),
            event("model_call", "b", model="own", error="429"),
            finished("b", "failed"),
            finished("child", parent_run_id="b"),
        ]
    )
    expected = [
        ({"q": " a"}, ["a_1", "ab"]),
        ({"q": "a_"}, ["a_1"]),
        ({"q": "chat"}, ["ab"]),
        ({"rule": "stuck_loop"}, ["a_1"]),
        ({"label": "tier"}, ["a_1", "ab"]),
        ({"label": "tier=gold"}, ["a_1"]),
        ({"having": "troubled"}, ["ab", "b"]),
        ({"having": "recovered"}, ["ab"]),
        ({"tool": "pay"}, ["ab", "b"]),
        ({"tool": "pay", "call_failed": True}, ["ab"]),
        ({"call_ms": 900}, ["b"]),
        ({"model": "own", "call_failed": True}, ["b"]),
        ({"model": "other"}, []),
        ({"status": "ended"}, ["ab", "b", "child"]),
        ({"status": "ended", "counted": True}, ["ab", "b"]),
    ]
    assert [(filters, ids(watch, **filters)) for filters, _ in expected] == expected


@pytest.mark.storage
def test_a_search_that_stops_early_goes_on_from_its_cursor(watch, monkeypatch):
    for limit in ("_SIFTED_AT_ONCE", "_MOST_WORK", "_MOST_PASSED"):
        monkeypatch.setattr(search, limit, 4)
    rare = {"agent": "rare", "labels": {"rare": "yes"}}
    watch.send(
        [
            finished(f"r{n:02}", time=watch.now - n // 3, **rare if n % 7 == 6 else {})
            for n in range(30)
        ]
    )
    for filters in ({"label": "rare"}, {"agent": "rare", "quick": True}):
        first = watch.get("/v1/runs", **filters)
        assert (first["items"], bool(first["next"])) == ([], True)
        assert ids(watch, limit=2, **filters) == ["r06", "r13", "r20", "r27"]


def test_reading_a_long_run_counts_as_work(watch, monkeypatch):
    monkeypatch.setattr(search, "_MOST_WORK", 50)
    watch.send([call("slow", duration_ms=900, time=watch.now - 9), *timed_calls(300, 1, "long")])
    first = watch.get("/v1/runs", call_ms=900)
    assert (first["items"], bool(first["next"])) == ([], True)
    assert ids(watch, call_ms=900) == ["slow"]


def test_a_call_is_of_a_tool_or_of_a_model(watch):
    reply = watch.http.get("/v1/runs?tool=pay&model=own")
    assert (reply.status_code, "not both" in reply.text) == (422, True)


@pytest.mark.parametrize("run_id", ["..", "a/events", "a b?#%2F"])
def test_the_commands_take_any_run_id(watch, run_id):
    watch.send([call(run_id, tool="pay"), call("other")])
    for words in (["show", run_id], ["events", run_id], ["list", "--tool", "pay"]):
        printed = json.loads(keelwatch("runs", *words, "--json", **at(watch)).stdout)
        assert [item["run_id"] for item in (printed if words[0] != "show" else [printed])] == [
            run_id
        ]
