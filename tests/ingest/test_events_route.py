import gzip
import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import jsonschema
import pytest
from sqlalchemy.exc import OperationalError

from keelwatch.ingest.body import MAX_BODY_BYTES, MAX_BYTES_OF_ONE_PROJECT
from keelwatch.ingest.native import EVENT_TYPES
from keelwatch.runs.content import MAX_CONTENT_BYTES
from tests.support.events import call, event, finished, loop, score

TWO = [call(id="1"), call(id="2", args="two\u2028lines")]
LINES = "\n".join(json.dumps(item, ensure_ascii=False) for item in TWO).encode()
BODIES = {
    "array": json.dumps(TWO).encode(),
    "indented array": json.dumps(TWO, indent=2).encode(),
    "lines": LINES,
    "lines as Windows saves them": b"\xef\xbb\xbf" + LINES.replace(b"\n", b"\r\n\r\n") + b"\r\n",
    "gzip in two members": gzip.compress(LINES[:50]) + gzip.compress(LINES[50:]),
}


def post(watch, body, **headers):
    return watch.http.post("/v1/events", content=body, headers=headers)


def test_every_form_of_body_gives_the_same_events(watch):
    for number, (form, body) in enumerate(BODIES.items()):
        reply = post(watch, body).json()
        expected = {"accepted": 0, "duplicates": 2} if number else {"accepted": 2, "duplicates": 0}
        assert reply == {**expected, "rejected": [], "directives": []}, form
    stored = watch.get("/v1/runs/r/events")["items"]
    assert [{key: item[key] for key in TWO[0]} for item in stored] == TWO


def test_every_event_type_is_described_stored_and_read_back(watch):
    sent = [
        event("run_started", input={"task": "refund"}, release="1", labels={"tier": "gold"}),
        event("tool_started", tool="lookup", call_id="c", args=[1]),
        call(call_id="c", duration_ms=5.5, error="down", server="orders"),
        event("tool_denied", tool="refund", args={"usd": 900}, reason="too much", by="verifier"),
        event("model_call", model="m", input_tokens=130213, cache_read_tokens=128955, cost_usd=0.5),
        score(0.9, reason="agrees"),
        event("usage", model="m", input_tokens=5, source="helper"),
        event("message", output="hello"),
        event("waiting"),
        event("heartbeat"),
        event("action_result", directive_id="none", status="declined", detail="why"),
        event("rule_fired", rule="budget", severity="info"),
        finished(status="failed", reason="step_limit", output="sorry"),
        event("feedback", user_verified=False),
    ]
    assert {item["type"] for item in sent} == set(EVENT_TYPES)
    api = watch.get("/openapi.json")
    route = api["paths"]["/v1/events"]["post"]
    content = route["requestBody"]["content"]["application/json"]
    jsonschema.validate(sent, {**content["schema"], "components": api["components"]})
    receipt = route["responses"]["200"]["content"]["application/json"]["schema"]
    jsonschema.validate(watch.send(sent), {**receipt, "components": api["components"]})

    stored = watch.every("/v1/runs/r/events", limit=5)
    assert [{k: v for k, v in item.items() if k != "time"} for item in stored] == sent
    expected = {"steps": 2, "tool_calls": 1, "tool_errors": 1, "input_tokens": 130213}
    expected |= {"cost_usd": 0.5, "status": "failed", "reason": "step_limit", "release": "1"}
    assert watch.run().items() >= expected.items()
    assert watch.send(content["example"])["accepted"] == 3


def tool_call(fields):
    return '{"run_id": "bad", "type": "tool_call", "tool": "t", ' + fields + "}"


BAD = {
    '{"type": "heartbeat"}': ("run_id", "is required"),
    '{"run_id": "", "type": "heartbeat"}': ("run_id", "length >= 1"),
    '{"run_id": "a\\u0000", "type": "heartbeat"}': ("run_id", "NUL"),
    '{"run_id": "bad"}': ("type", "is required"),
    '{"run_id": "bad", "type": "toolcall"}': ("type", "Did you mean 'tool_call'?"),
    '{"run_id": "bad", "type": "score", "name": "s", "value": NaN}': ("value", "float"),
    f'{{"run_id": "bad", "type": "model_call", "input_tokens": {2**64}}}': ("input_tokens", "<="),
    tool_call('"duration_ms": -1'): ("duration_ms", ">= 0"),
    tool_call('"duration_ms": 1e999'): ("duration_ms", "out of range"),
    tool_call('"time": 1e300'): ("time", "ahead"),
    tool_call('"time": "0001-01-01T00:00:00+23:00"'): ("time", "before the year 2000"),
    tool_call('"time": 1893499200000'): ("time", "milliseconds"),
    tool_call('"time": "2030-01-01T10:00:00"'): ("time", "timezone"),
    tool_call('"labels": {"a": []}'): ("labels", "Expected"),
    tool_call('"args": ' + "9" * 5000): ("args", "out of range"),
    tool_call('"args": ' + "[" * 101 + "]" * 101): ("args", "nested"),
    tool_call('"args": ' + '{"a":' * 50_000 + "1" + "}" * 50_000): (None, "nested"),
    tool_call('"args": nope'): (None, "not valid JSON"),
    '{"run_id": "bad", "type": "run_finished", "status": "ok"}': ("status", "completed, failed"),
    "7": (None, "must be a JSON object"),
}


@pytest.mark.parametrize("join", ["[{},{},{}]", "{}\n{}\n{}"], ids=["array", "lines"])
def test_a_bad_event_is_named_and_costs_its_neighbours_nothing(watch, join):
    good = json.dumps(call(args='a "quoted", [bracket'))
    for bad, (field, reason) in BAD.items():
        reply = post(watch, join.format(good, bad, good))
        assert (reply.status_code, reply.json()["accepted"]) == (200, 2), bad[:80]
        (rejection,) = reply.json()["rejected"]
        assert (rejection["index"], rejection["field"]) == (1, field), bad[:80]
        assert reason in rejection["reason"]
    assert [run["run_id"] for run in watch.every("/v1/runs")] == ["r"]


def test_only_bad_events_answer_422(watch):
    reply = post(watch, json.dumps({"run_id": "r", "type": "score"}, indent=2))
    assert (reply.status_code, [r["field"] for r in reply.json()["rejected"]]) == (422, ["name"])


def test_a_whole_number_may_be_written_as_a_float(watch):
    watch.send(event("model_call", input_tokens=1200.0))
    assert watch.run()["input_tokens"] == 1200


def test_awkward_content_is_kept(watch):
    awkward = {"nul": "a\0b", "half": "\ud800", "nan": float("nan"), "huge": 2**64}
    assert post(watch, json.dumps([call(args=awkward, error="a\0b")])).json()["accepted"] == 1
    (stored,) = watch.get("/v1/runs/r/events")["items"]
    assert stored["args"] == {"nul": "a\0b", "half": "?", "nan": "NaN", "huge": 2**64}


@pytest.mark.parametrize(
    ("body", "headers", "status"),
    [
        (b"", {}, 400),
        (b'[{"run_id": "r", "type": "heartbeat"}', {}, 400),
        (b"[" * 1_000_000, {}, 400),
        (b"not gzip", {"content-encoding": "gzip"}, 400),
        (gzip.compress(LINES)[:-9], {"content-encoding": "gzip"}, 400),
        (LINES, {"content-encoding": "br"}, 415),
        (b'{"run_id": "\xff", "type": "heartbeat"}', {}, 422),
    ],
    ids=["empty", "cut short", "all brackets", "not gzip", "cut gzip", "brotli", "not UTF-8"],
)
def test_an_unreadable_body_stores_nothing(watch, body, headers, status):
    assert post(watch, body, **headers).status_code == status
    assert watch.summary()["events"] == 0


def test_the_size_limit_holds_before_and_after_gzip(watch):
    at_limit = LINES.ljust(MAX_BODY_BYTES)
    assert post(watch, gzip.compress(at_limit, 1)).json()["accepted"] == 2
    for body in (at_limit + b" ", iter([at_limit, b" "]), gzip.compress(at_limit + b" ", 1)):
        reply = post(watch, body)
        assert (reply.status_code, "32 MiB" in reply.json()["detail"]) == (413, True)


def test_oversized_content_is_cut_but_fingerprinted_whole(watch):
    long = "é" * MAX_CONTENT_BYTES
    watch.send([call("same", result=long) for _ in range(7)])
    watch.send([call("differs", result=f"{long}{n}") for n in range(7)])
    assert watch.run("same")["fired"] == [{"rule": "stuck_loop", "step": 7}]
    assert (watch.run("differs")["fired"], watch.run("differs")["steps"]) == ([], 7)
    result = watch.get("/v1/runs/same/events", limit=1)["items"][0]["result"]
    assert result.endswith("é… [truncated: 524,288 bytes in all]")
    assert len(result.encode()) <= MAX_CONTENT_BYTES


def test_resending_changes_nothing_even_at_the_same_moment(watch):
    batch = [call(id=n) for n in range(4)] + [call("other", id=0), call("other", id="0")]
    with ThreadPoolExecutor(6) as pool:
        replies = list(pool.map(watch.send, [batch] * 6))
    assert sum(reply["accepted"] for reply in replies) == watch.summary()["events"] == 5
    assert sum(reply["duplicates"] for reply in replies) == 31
    assert (watch.run()["steps"], watch.incidents()) == (4, [])


def test_a_directive_comes_with_every_reply_until_its_result(watch):
    assert watch.send(loop(times=6))["directives"] == []
    (directive,) = watch.send(call())["directives"]
    assert (
        directive.items() >= {"run_id": "r", "action": "kill_agent", "rule": "stuck_loop"}.items()
    )
    watch.restart()
    assert watch.send(call())["directives"] == [directive]
    assert watch.send(call("other"))["directives"] == []

    result = event("action_result", directive_id=directive["id"], status="applied")
    assert watch.send(result)["directives"] == []
    assert [d["status"] for d in watch.run()["directives"]] == ["applied"]
    assert watch.run()["status"] == "running", "only the agent can say that it stopped"


def test_an_ended_run_fires_rules_but_gets_no_directive(watch):
    assert (
        watch.send([*loop("a"), finished("a"), finished("b"), score(0.1, "b")])["directives"] == []
    )
    assert {i["rule"] for i in watch.incidents()} == {"stuck_loop", "hallucination_detected"}
    assert watch.run("b")["directives"] == []


def test_overload_answers_503_and_passes(watch):
    budget = watch.server.intake.budget
    with budget.share(1) as hog:
        hog.grow_to(MAX_BYTES_OF_ONE_PROJECT - 10_000)
        reply = post(watch, LINES)
        assert (reply.status_code, reply.headers["retry-after"]) == (503, "1")
        assert watch.new_project("other").send(TWO)["accepted"] == 2
    assert post(watch, LINES).json()["accepted"] == 2


def test_a_failed_commit_leaves_no_trace(watch, monkeypatch):
    watch.send(loop(times=6))

    def disk_is_full(*_):
        raise OperationalError("INSERT", None, sqlite3.OperationalError("database or disk is full"))

    with monkeypatch.context() as patch:
        patch.setattr("keelwatch.store.event_rows.insert", disk_is_full)
        assert watch.http.post("/v1/events", json=call()).status_code == 503
    assert (watch.run()["steps"], watch.incidents()) == (6, [])
    watch.send(call())
    assert watch.run()["fired"] == [{"rule": "stuck_loop", "step": 7}]


def test_awkward_run_ids_can_be_read_and_a_run_is_not_its_own_child(watch):
    watch.send([finished(run_id, parent_run_id=run_id) for run_id in ("a/b c?", "a/events")])
    for run_id in ("a/b c?", "a/events"):
        path = f"/v1/runs/{quote(run_id, safe='')}"
        assert (
            watch.get(path)["run_id"] == watch.get(f"{path}/events")["items"][0]["run_id"] == run_id
        )
    assert watch.summary()["ended"] == 2
