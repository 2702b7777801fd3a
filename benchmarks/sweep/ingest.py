"""Ways in, with shapes that the rate benchmarks lack: long prompts, disorder, faults and files."""

import gzip
import json
import random
import time

from benchmarks.support.fleet import Fleet
from benchmarks.support.laps import INSTANT_MS
from benchmarks.support.load import command, fresh_server
from tests.support import otlp
from tests.support.events import call
from tests.support.harness import START

TURNS = 20
RANDOM = random.Random(77)
WORDS = ["".join(RANDOM.choices("abcdefghijklmnopqrstuvwxyzé", k=n % 9 + 1)) for n in range(3000)]


def measure(laps):
    with fresh_server() as server:
        server.send([call("warm", result=text(20_000))])
        native(laps, server)
        telemetry(laps, server)
        files(laps, server)


def text(words):
    return " ".join(RANDOM.choices(WORDS, k=words))


def native(laps, server):
    def post(feature, load, body, accepted):
        with laps.time(feature, "API", load):
            reply = server.http.post("/v1/events", content=body).json()
        assert reply["accepted"] == accepted, (feature, str(reply)[:300])

    count = 3000 * laps.size
    events = json.loads(Fleet(seed=21, live=count // 10, services=40, tools=30).batch(count))
    lines = "\n".join(map(json.dumps, events)).encode()
    post("Gzipped JSON Lines", f"{count:,} events, one request", gzip.compress(lines, 1), count)
    post("The same again", f"{count:,} duplicates", lines, 0)

    count = 2000 * laps.size
    mixed = [call("mixed", args=[n], duration_ms=-1 if n % 10 == 0 else n) for n in range(count)]
    post("Every tenth event bad", f"{count:,} events", json.dumps(mixed), count * 9 // 10)

    count = 2 * laps.size
    rows = [{"id": n, "note": text(8), "password": "hunter22"} for n in range(10_000)]
    large = [call("large", args=[n], result=rows) for n in range(count)]
    post("Results full of secrets", f"{count} results of 1 MB", json.dumps(large), count)

    count, now = 2000 * laps.size, time.time()
    steps = [call("late", args=[n], time=now - n / 100) for n in range(count)]
    with laps.time("A run that arrives backwards", "API", f"{count:,} steps, 100 a request"):
        for first in range(0, count, 100):
            server.send(steps[first : first + 100])
    with laps.time("Its service, told last", "API", f"{count:,} steps", limit_ms=INSTANT_MS):
        server.send(call("late", service="named-late"))
    assert server.summary(service="named-late")["events"] == count + 1

    services = 20 * laps.size
    for first in range(0, 50, 10):
        runs = ((n, service) for n in range(first, first + 10) for service in range(services))
        server.send([call(f"{s}-{n}", service=f"covered-{s}") for n, s in runs])
    with laps.time("Coverage", "API", f"{services} services", limit_ms=INSTANT_MS):
        assert len(server.get("/v1/coverage")["items"]) >= services


def conversation(trace_id):
    """OpenInference sends the whole history with every model call, an attribute for each field."""
    offset, history, spans = time.time() - START, {}, []
    for turn in range(TURNS):
        for number, role in ((2 * turn, "assistant"), (2 * turn + 1, "tool")):
            key = f"llm.input_messages.{number}.message"
            history |= {f"{key}.role": role, f"{key}.content": text(60)}
        model = {"openinference.span.kind": "LLM", "llm.token_count.prompt": 100, **history}
        spans.append(otlp.span("llm", offset + turn, offset + turn + 0.5, model))
        spans.append(otlp.tool(offset + turn + 0.5, args=f"[{turn}]", result=text(60)))
    return otlp.in_trace(trace_id, [*spans, otlp.agent(offset, offset + TURNS)])


def conversations(count):
    return [conversation(RANDOM.randbytes(16).hex()) for _ in range(count)]


def telemetry(laps, server):
    def post(feature, interface, load, requests, path="/v1/traces"):
        is_json = interface.endswith("JSON")
        bodies = [json.dumps(one) if is_json else otlp.as_protobuf(one) for one in requests]
        headers = {"content-type": otlp.JSON if is_json else otlp.PROTOBUF}
        with laps.time(feature, interface, load):
            replies = [server.http.post(path, content=body, headers=headers) for body in bodies]
        assert all(reply.is_success and reply.content in (b"", b"{}") for reply in replies)

    runs = 10 * laps.size
    for interface in ("OTLP protobuf", "OTLP JSON"):
        requests = [otlp.traces(spans, {"service.name": "chat"}) for spans in conversations(runs)]
        post("Whole prompts", interface, f"{runs * (2 * TURNS + 1):,} spans of 5 KB", requests)
    spans = [span for run in conversations(2 * laps.size) for span in run]
    requests = [otlp.traces([span], {"service.name": "chat"}) for span in spans]
    post("A request for each span", "OTLP protobuf", f"{len(spans)} spans", requests)
    assert server.summary(service="chat")["ended"] == 2 * runs + 2 * laps.size

    count, now = 1000 * laps.size, time.time() - START
    facts = {"gen_ai.evaluation.name": "helpful", "gen_ai.evaluation.score.value": 0.5}
    records = [
        otlp.record("gen_ai.evaluation.result", now, facts, traceId=f"{n + 1:032x}")
        for n in range(count)
    ]
    requests = [otlp.logs(records[first : first + 500]) for first in range(0, count, 500)]
    post("Evaluations", "OTLP protobuf", f"{count:,} log records", requests, "/v1/logs")


def files(laps, server):
    def import_file(feature, load, values, runs):
        path = server.data_dir.parent / "history.jsonl"
        path.write_text("\n".join(map(json.dumps, values)))
        with laps.time(feature, "CLI", load):
            printed = command(server, "import", "--json", path)
        assert json.loads(printed)["runs"] == runs, printed

    count = 10_000 * laps.size
    events = json.loads(Fleet(seed=22, live=50).batch(count, at=time.time() - count * 20, step=20))
    runs = len({event["run_id"] for event in events})
    import_file("Import events", f"{count:,} over {count * 20 // 86400} days", events, runs)

    runs = 20 * laps.size
    traces = map(otlp.traces, conversations(runs))
    import_file("Import OTLP JSON", f"{runs * (2 * TURNS + 1):,} spans of 5 KB", traces, runs)

    runs = 50 * laps.size
    trajectories = ({"steps": [trajectory_step(n) for n in range(TURNS)]} for _ in range(runs))
    import_file("Import ATIF", f"{runs} trajectories", trajectories, runs)


def trajectory_step(number):
    return {
        "source": "agent",
        "message": text(40),
        "tool_calls": [{"function_name": "bash", "arguments": {"command": f"cat {number}.py"}}],
        "observation": {"results": [{"content": text(200)}]},
    }
