import gzip
import json

import pytest
from google.protobuf.json_format import MessageToJson
from google.rpc.status_pb2 import Status
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from keelwatch.ingest.batch import Inlet, Preparation
from keelwatch.ingest.body import MAX_BYTES_OF_ONE_PROJECT
from keelwatch.ingest.otlp.decoders import decode_logs, decode_traces
from keelwatch.ingest.worker import prepare_packed, unpack_batch
from tests.support import otlp
from tests.support.harness import START
from tests.support.otlp import JSON, PROTOBUF, TRACE, agent, chat, post, record, send, tool, traces

RUN = [chat(0), tool(1), chat(2), agent(0, 3)]


def raw(server, body, content_type, **headers):
    headers["content-type"] = content_type
    return server.http.post("/v1/traces", content=body, headers=headers)


def test_keys_in_snake_case_are_not_dropped(start):
    server = start()
    request = otlp.TracesData.FromString(otlp.as_protobuf(traces(RUN)))
    raw(server, MessageToJson(request, preserving_proto_field_name=True), JSON)
    assert (server.run(TRACE)["status"], server.run(TRACE)["input_tokens"]) == ("completed", 200)


def test_the_header_may_come_as_it_is_written_in_the_environment(start):
    server = start()
    for token, status in ((server.token("agent"), 200), ("wrong", 401)):
        assert raw(server, b"", PROTOBUF, authorization=f"Bearer%20{token}").status_code == status


def test_every_encoding_lands_in_one_run(start):
    server = start()
    request = traces(RUN, {"service.version": "7", "deployment.environment.name": "staging"})
    text, binary = json.dumps(request).encode(), otlp.as_protobuf(request)
    forms = [
        (binary, PROTOBUF, {}),
        (gzip.compress(binary), PROTOBUF, {"content-encoding": "gzip"}),
        (gzip.compress(text), JSON, {"content-encoding": "gzip"}),
        (iter([text[:100], text[100:]]), f"{JSON}; charset=utf-8", {}),
        (text.replace(TRACE.encode(), TRACE.upper().encode()), JSON, {}),
        (text.replace(TRACE.encode(), b"q6urq6urq6urq6urq6urqw=="), JSON, {}),
    ]
    for body, content_type, headers in forms:
        reply = raw(server, body, content_type, **headers)
        success = (200, b"", PROTOBUF) if content_type == PROTOBUF else (200, b"{}", JSON)
        assert (reply.status_code, reply.content, reply.headers["content-type"]) == success

    (run,) = server.every("/v1/runs")
    assert (run["run_id"], run["status"], run["duration_ms"]) == (TRACE, "completed", 3000)
    assert (run["service"], run["release"], run["environment"]) == ("support", "7", "staging")
    assert (run["model_calls"], run["input_tokens"], run["tool_calls"]) == (2, 200, 1)


def test_a_large_request_of_many_runs_goes_through_a_worker(start):
    server = start()
    steps = [chat(0), tool(1, result="x" * 2000), agent(0, 3)]
    spans = [s for step in steps for n in range(1, 51) for s in otlp.in_trace(f"{n:032x}", [step])]
    assert post(server, traces(spans), PROTOBUF).content == b""
    runs = server.every("/v1/runs")
    assert [(r["status"], r["tool_calls"], r["cost_usd"]) for r in runs] == [
        ("completed", 1, 21e-6)
    ] * 50


def test_errors_come_in_the_encoding_of_the_request(start):
    server = start()
    viewer = {"authorization": f"Bearer {server.token('viewer')}"}
    cases = [
        (b"\xff\xff{", {}, 400, "not OTLP"),
        (b"\x1f\x8bbroken", {"content-encoding": "gzip"}, 400, "gzip"),
        (gzip.compress(bytes(33 * 2**20), 1), {"content-encoding": "gzip"}, 413, "32 MiB"),
        (b"", {"content-encoding": "br"}, 415, "gzip"),
        (b"", {"authorization": "Bearer wrong"}, 401, "token"),
        (b"", viewer, 403, "role"),
    ]
    for body, headers, status, words in cases:
        binary, text = raw(server, body, PROTOBUF, **headers), raw(server, body, JSON, **headers)
        assert (binary.status_code, binary.headers["content-type"]) == (status, PROTOBUF)
        assert words in Status.FromString(binary.content).message
        assert (text.status_code, words in text.json()["message"]) == (status, True)
    assert raw(server, b"{}", "text/plain").status_code == 415
    assert [raw(server, b"", kind).status_code for kind in (PROTOBUF, JSON)] == [200, 200]


def test_overload_is_a_503_that_exporters_retry(start):
    server = start()
    with server.server.intake.budget.share(1) as hog:
        hog.grow_to(MAX_BYTES_OF_ONE_PROJECT - 10_000)
        reply = post(server, traces(RUN), PROTOBUF)
    assert (reply.status_code, reply.headers["retry-after"]) == (503, "1")
    assert "cannot take this now" in Status.FromString(reply.content).message


@pytest.mark.parametrize("content_type", [JSON, PROTOBUF])
def test_a_bad_span_costs_its_neighbours_nothing(start, content_type):
    server = start()
    bad = [
        chat(0, traceId="abcd"),
        chat(0, spanId="00" * 8),
        chat(0, tokens=(-5, 1)),
        agent(0, 1, spanId="11" * 8, startTimeUnixNano="0"),
        agent(10**6, 10**6 + 1, spanId="22" * 8),
    ]
    reply = post(server, traces([*bad, *RUN]), content_type)
    if content_type == JSON:
        count, message = reply.json()["partialSuccess"].values()
    else:
        partly = ExportTraceServiceResponse.FromString(reply.content).partial_success
        count, message = partly.rejected_spans, partly.error_message
    assert (reply.status_code, int(count)) == (200, 5)
    for words in ("traceId: must be 16 bytes", "spanId", "'-5' is not a number", "a day ahead"):
        assert words in message
    assert server.run(TRACE)["input_tokens"] == 200


def test_json_that_only_one_span_spoils(start):
    server = start()
    odd = tool(1, name="a\0b", result="half \ud83d", attributes={"x": float("nan")})
    request = traces([odd, chat(0) | {"attributes": 5}, chat(0, traceId="not hex"), chat(2)])
    assert post(server, request).json()["partialSuccess"]["rejectedSpans"] == "2"
    assert [server.run(TRACE)[key] for key in ("tool_calls", "model_calls")] == [1, 1]


def test_metrics_are_dropped_with_a_warning(start):
    reply = start().http.post("/v1/metrics", json={})
    assert "keeps no OTLP metrics" in reply.json()["partialSuccess"]["errorMessage"]


def test_a_call_with_a_date_of_its_own_is_compared_with_the_others(start):
    server = start()
    own = {"keelwatch.type": "model_call", "keelwatch.time": "2030-01-01T11:59:30Z"}
    send(server, chat(0), otlp.span("mine", 1, 2, own))
    assert server.run(TRACE)["model_calls"] == 2


def test_own_attributes_set_fields_and_make_events(start):
    server = start()
    own = {"keelwatch.run_id": "mine", "keelwatch.release": 7, "keelwatch.labels.tier": "gold"}
    judged = {"keelwatch.type": "score", "keelwatch.name": "tone", "keelwatch.value": 0.5}
    send(
        server,
        chat(0, attributes={"keelwatch.cost_usd": 2.5}),
        chat(1, attributes={"keelwatch.skip": True}),
        otlp.span("judge", 1, 2, judged),
        agent(0, 3, attributes={"keelwatch.user_verified": False}),
        resource=own,
    )
    run = server.run("mine")
    assert (run["release"], run["labels"], run["scores"]) == ("7", {"tier": "gold"}, {"tone": 0.5})
    assert (run["model_calls"], run["cost_usd"], run["outcome"]) == (1, 2.5, "rejected")

    reply = post(server, traces([agent(0, 3, attributes={"keelwatch.status": "fine"})]))
    assert "keelwatch.status" in reply.json()["partialSuccess"]["errorMessage"]
    send(server, agent(0, 3, attributes={"keelwatch.skip": True}))
    assert len(server.every("/v1/runs")) == 1


KINDS = [
    *({"gen_ai.operation.name": op} for op in ("chat", "execute_tool", "invoke_agent")),
    *({"openinference.span.kind": kind} for kind in ("LLM", "TOOL", "AGENT", "CHAIN")),
    *({"ai.operationId": op} for op in ("ai.toolCall", "ai.streamText", "ai.streamText.doStream")),
    *({"traceloop.span.kind": kind} for kind in ("tool", "workflow")),
    *({"shipit.event.type": kind} for kind in ("tool_called", "usage_tick", "sub_agent_event")),
]
KEYS = [
    "gen_ai.agent.name",
    "gen_ai.tool.name",
    "gen_ai.tool.call.id",
    "gen_ai.tool.call.arguments",
    "gen_ai.input.messages",
    "gen_ai.output.messages",
    "gen_ai.usage.input_tokens",
    "gen_ai.usage.cost",
    "gen_ai.usage.cache_read.input_tokens",
    "gen_ai.request.model",
    "gen_ai.response.id",
    "error.type",
    "gen_ai.response.finish_reasons",
    "gen_ai.evaluation.name",
    "gen_ai.evaluation.score.value",
    "metadata",
    "input.value",
    "output.value",
    "tool.name",
    "llm.token_count.prompt",
    "smolagents.max_steps",
    "session.id",
    "ai.toolCall.name",
    "ai.usage.inputTokens",
    "traceloop.entity.input",
    "shipit.payload.tool",
    "id",
    "content",
    "shipit.payload.usage",
    "shipit.payload.inner",
    "shipit.payload.arguments",
    "keelwatch.run_id",
    "keelwatch.labels",
    "keelwatch.type",
    "keelwatch.user_verified",
    "SampleRate",
]
NAME_FIELDS = [
    *("run_id", "agent", "service", "release", "environment", "session_id", "parent_run_id"),
    *("tool", "model", "name", "rule", "directive_id"),
]
SCALARS = st.integers(-(2**63), 2**63 - 1) | st.floats() | st.booleans() | st.text(max_size=5)
AWKWARD = st.sampled_from(["", "\0", "x" * 300, "[1, {}]", '{"a": 1}', "{1, 2}", "[" * 500])
VALUES = st.recursive(SCALARS | AWKWARD, lambda inner: st.lists(inner, max_size=2), max_leaves=3)
SCOPES = st.sampled_from(
    ["x", "a.smolagents", "a.openai_agents", "a.langchain", "gcp.vertex.agent"]
)


@given(st.dictionaries(st.sampled_from(KEYS), VALUES, min_size=3, max_size=8), SCOPES)
def test_any_attributes_give_events_that_the_store_can_read_back(attributes, scope):
    good = chat(0, traceId="cd" * 16)
    spans = [otlp.span("any", 0, 1, kind | attributes, scope=scope) for kind in KINDS]
    names = ["choice", "tool.message", "evaluation.result", "client.inference.operation.details"]
    records = otlp.logs([record(f"gen_ai.{name}", 0, attributes) for name in names])
    how = Preparation(Inlet(1), START)

    def events(decode, request):
        def decoder(body):
            return decode(body, is_json=False, now=START)

        batch = unpack_batch(prepare_packed(decoder, otlp.as_protobuf(request), how))
        batch.unpack()
        names = (getattr(e.event(), field, None) for e in batch.events for field in NAME_FIELDS)
        assert "\0" not in "".join(filter(None, names))
        return batch.events

    events(decode_logs, records)
    assert any(e.run_id == "cd" * 16 for e in events(decode_traces, traces([*spans, good])))
