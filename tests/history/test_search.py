import pytest

from keelwatch.history import search
from tests.support.events import call, event, finished, loop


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
        ({"status": "ended"}, ["ab", "b", "child"]),
        ({"status": "ended", "counted": True}, ["ab", "b"]),
    ]
    assert [(filters, ids(watch, **filters)) for filters, _ in expected] == expected


@pytest.mark.storage
def test_a_search_that_stops_early_goes_on_from_its_cursor(watch, monkeypatch):
    for limit in ("_SIFTED_AT_ONCE", "_MOST_SIFTED", "_MOST_PASSED"):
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
