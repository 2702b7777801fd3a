import gzip
import json
from types import SimpleNamespace

import pytest
from google.protobuf.json_format import MessageToJson
from typer.testing import CliRunner

from keelwatch.cli import app
from keelwatch.ingest.files.reader import read_file
from tests.support import otlp
from tests.support.client import ADMIN_TOKEN
from tests.support.events import call, finished, loop
from tests.support.otlp import agent, chat, in_trace, span, tool, traces


def lines(*values):
    return "".join(f"{json.dumps(value)}\n" for value in values)


def keelwatch(server, *arguments):
    environment = {"KEELWATCH_URL": server.url, "KEELWATCH_TOKEN": ADMIN_TOKEN}
    return CliRunner().invoke(app, list(map(str, arguments)), env=environment)


def saved(folder, name, content):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


@pytest.fixture
def server(start, receiver, monkeypatch):
    started = start(receiver.as_channel())
    monkeypatch.setattr(
        "keelwatch.ingest.files.reader.time", SimpleNamespace(time=lambda: started.now)
    )
    return started


def test_history_shows_its_firings_pages_nobody_and_counts_once(server, receiver, tmp_path):
    file = saved(tmp_path, "runs.jsonl", lines(*loop(), finished()))
    assert "Imported 8 events of 1 run." in keelwatch(server, "import", file).stdout
    again = keelwatch(server, "import", file, "--json")
    assert json.loads(again.stdout) == {"events": 0, "duplicates": 8, "problems": 0, "runs": 1}
    server.advance(60)
    run = server.run()
    assert (run["origin"], run["steps"], run["directives"]) == ("imported", 7, [])
    assert {"rule": "stuck_loop", "step": 7} in run["fired"]
    assert (server.incidents(), receiver.requests) == ([], [])


def test_an_import_leaves_a_live_run_alone(server, tmp_path):
    server.send([call()])
    keelwatch(server, "import", saved(tmp_path, "runs.jsonl", lines(*loop())))
    assert (server.run()["steps"], server.incidents()) == (1, [])


def test_each_bad_file_and_line_is_named_and_the_rest_is_kept(server, tmp_path):
    text = '{"run_id": "r", "ty\n\n' + lines(
        call(), {"a": 1}, call(tool=5), call(time=1), finished()
    )
    files = [
        saved(tmp_path, "mixed.jsonl", text),
        tmp_path / "missing.json",
        saved(tmp_path, "empty.json", "\n"),
        saved(tmp_path, "wide.json", lines(call()).encode("utf-16")),
        saved(tmp_path, "cut.json", json.dumps([call("s"), call("t")], indent=1)[:-30]),
        saved(tmp_path, "cut.jsonl.gz", gzip.compress(lines(call("u")).encode())[:20]),
    ]
    result = keelwatch(server, "import", *files)
    for problem in (
        "mixed.jsonl:1: not valid JSON",
        "mixed.jsonl:4: not a Keelwatch event",
        "mixed.jsonl:5: tool: Expected `str`",
        "mixed.jsonl:6: time:",
        "missing.json: cannot be read",
        "empty.json: the file is empty",
        "wide.json:1: the file is UTF-16",
        "not valid JSON from here on",
        "cut.jsonl.gz: cannot be read",
    ):
        assert problem in result.stderr
    assert (result.exit_code, server.run()["events"], server.run("s")["events"]) == (1, 2, 1)


TWO = [call(), finished()]
FORMS = {
    "a BOM, CRLF and blank lines": "\ufeff" + lines(*TWO).replace("\n", "\r\n\r\n"),
    "carriage returns": lines(*TWO).replace("\n", "\r"),
    "an array": json.dumps(TWO),
    "an indented array": json.dumps(TWO, indent=2),
    "an array with a value a line": "[" + ",\n".join(map(json.dumps, TWO)) + "\n]",
    "indented values": "\n".join(json.dumps(item, indent=2) for item in TWO),
    "sorted keys": "\n".join(json.dumps(item, sort_keys=True) for item in TWO),
}


@pytest.mark.parametrize("text", FORMS.values(), ids=list(FORMS))
def test_every_layout_gives_the_same_events_and_ids(tmp_path, text):
    plain = [entry.item for entry in read_file(saved(tmp_path, "plain", lines(*TWO)))]
    assert [entry.item for entry in read_file(saved(tmp_path, "other", text))] == plain
    assert [item.run_id for item in plain] == ["r", "r"]


def test_otlp_as_collectors_and_tools_write_it(server, tmp_path):
    def run(digit):
        return traces(in_trace(digit * 32, [chat(0), tool(1), agent(0, 2)]))

    web = traces([span("GET /", 0, 1, parent=None)])
    tempo = json.dumps(run("3"), indent=1).replace("resourceSpans", "batches")
    files = [
        saved(tmp_path, "collector.jsonl", lines(run("1"), web, {"resourceMetrics": []})),
        saved(tmp_path, "array.json", json.dumps([run("2")])),
        saved(tmp_path, "tempo.json", tempo.replace("scopeSpans", "instrumentationLibrarySpans")),
        saved(tmp_path, "body.pb.gz", gzip.compress(otlp.as_protobuf(run("4")))),
    ]
    assert "Imported 16 events of 4 runs." in keelwatch(server, "import", *files).stdout
    found = [(r["status"], r["tool_calls"], r["cost_usd"]) for r in server.every("/v1/runs")]
    assert found == [("completed", 1, 21e-6)] * 4


def test_otlp_in_wrappers_frames_and_snake_case(server, tmp_path):
    def read(name, content):
        return [entry.item for entry in read_file(saved(tmp_path, name, content))]

    request = traces([chat(0), tool(1, args='{"order_id": 1}')])
    body = otlp.as_protobuf(request)
    snake_case = MessageToJson(otlp.TracesData.FromString(body), preserving_proto_field_name=True)
    frame = len(body).to_bytes(4) + body
    plain = read("plain.json", lines(request))
    assert plain[1].args == {"order_id": 1}
    assert read("jaeger.json", lines({"result": request})) == plain
    assert read("tempo.json", lines({"trace": request})) == plain
    assert read("snake.json", snake_case) == plain
    assert read("log.gz.1", gzip.compress(lines(request).encode())) == plain
    *whole, cut = read("collector.binpb", frame * 2 + frame[:-1])
    assert (whole, str(cut)) == (plain * 2, "its last request is cut short")


def test_a_repeated_import_counts_the_end_of_a_trace_too(server, tmp_path):
    file = saved(tmp_path, "loop.json", lines(traces([chat(0), span("task", 0, 1, parent=None)])))
    first, again = (json.loads(keelwatch(server, "import", file, "--json").stdout) for _ in "12")
    assert first["events"] == again["duplicates"] == 2


def test_atif_trajectories_that_share_a_session_stay_apart(server, tmp_path):
    def trajectory(steps):
        step = {
            "source": "agent",
            "tool_calls": [{"tool_call_id": "c", "function_name": "ls", "arguments": {}}],
            "observation": {"results": [{"source_call_id": "c", "content": "nothing"}]},
            "metrics": {"prompt_tokens": 100, "cached_tokens": 40, "cost_usd": 0.5},
        }
        asked = {"source": "user", "message": "look", "timestamp": "2029-12-31T10:00:00"}
        return {
            "schema_version": "ATIF-v1.6",
            "session_id": "s",
            "agent": {"name": "coder", "version": "2"},
            "steps": [asked, step | {"is_copied_context": True}, *[step] * steps],
            "final_metrics": {"total_prompt_tokens": 100 * steps},
        }

    files = [saved(tmp_path, f"{n}.json", json.dumps(trajectory(n), indent=2)) for n in (1, 7)]
    assert keelwatch(server, "import", *files, *files).exit_code == 0
    short, long = sorted(server.every("/v1/runs"), key=lambda run: run["steps"])
    assert (short["service"], short["release"], short["fired"]) == ("coder", "2", [])
    assert (long["input_tokens"], long["cache_read_tokens"], long["cost_usd"]) == (700, 280, 3.5)
    assert {"rule": "stuck_loop", "step": 7} in long["fired"]
    assert long["started_at"] == "2029-12-31T10:00:00Z"


def test_a_shipit_stream_that_fails(server, tmp_path):
    def said(sequence, kind, **payload):
        payload = (
            payload if kind == "run_failed" else payload | {"run_id": "r", "sequence": sequence}
        )
        return {
            "type": kind,
            "message": "",
            "payload": payload,
            "timestamp": server.now - 60 + sequence,
        }

    mcp, veto = {"server": "orders"}, {"verifier_veto": True}
    stream = [
        ("step_started", {}),
        ("usage_tick", {"usage": {"prompt_tokens": 10, "cache_read_input_tokens": 90}}),
        ("tool_called", {"tool": "lookup", "call_id": "1", "arguments": {"id": 1}}),
        ("tool_completed", {"tool": "lookup", "call_id": "1", "output": "ok", "metadata": mcp}),
        ("tool_completed", {"tool": "refund", "call_id": "2", "metadata": veto}),
        ("tool_denied", {"tool": "delete", "call_id": "3", "reason": "deny list"}),
        ("step_started", {}),
        ("llm_retry", {"error": "500"}),
        ("run_failed", {"error_type": "ConnectionError", "error": "500"}),
    ]
    text = lines(*(said(n, kind, **payload) for n, (kind, payload) in enumerate(stream)))
    keelwatch(server, "import", saved(tmp_path, "events.jsonl", text), "--service", "support")
    run = server.run()
    assert (run["service"], run["reason"]) == ("support", "ConnectionError: 500")
    assert (run["model_calls"], run["model_errors"], run["denied_calls"]) == (3, 2, 2)
    assert (run["input_tokens"], run["cache_read_tokens"]) == (100, 90)
    (made,) = [e for e in server.every("/v1/runs/r/events") if e["type"] == "tool_call"]
    assert (made["args"], made["server"]) == ({"id": 1}, "orders")


@pytest.mark.parametrize("options", [[], ["--no-content"]])
def test_what_export_writes_gives_the_same_runs_elsewhere(server, start, tmp_path, options):
    call_id, totals = "02" * 8, {"gen_ai.usage.input_tokens": 300}
    inner = agent(1, 2, "billing", spanId="03" * 8, parent=call_id)
    otlp.send(server, inner, tool(1, end=2.5, spanId=call_id), agent(0, 3, attributes=totals))
    server.send([*loop("a/b?c"), finished("a/b?c", user_verified=True), call("..")])
    file = tmp_path / "runs.jsonl.gz"
    assert (
        f"Exported {server.summary()['events']} events."
        in keelwatch(server, "export", "-o", file, *options).stderr
    )

    other = start()
    assert keelwatch(other, "import", file).exit_code == 0

    def runs(of):
        return {r["run_id"]: r | {"origin": "", "url": ""} for r in of.every("/v1/runs")}

    assert runs(other) == runs(server)
    assert (b"none" in gzip.decompress(file.read_bytes())) == (not options)


def test_a_failed_export_keeps_the_earlier_file(server, tmp_path):
    file = saved(tmp_path, "runs.jsonl", "earlier")
    result = keelwatch(server, "export", "--run", "absent", "-o", file)
    assert (result.exit_code, "no run 'absent'" in result.stderr) == (1, True)
    assert (file.read_text(), list(tmp_path.glob("*.partial"))) == ("earlier", [])
