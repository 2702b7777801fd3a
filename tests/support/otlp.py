"""Short ways to write spans and log records, and to send them in either encoding."""

import json
from base64 import b64encode
from itertools import count

from google.protobuf.json_format import ParseDict
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from tests.support.harness import START

TRACE = "ab" * 16
ROOT = "0f" * 8
PROTOBUF, JSON = "application/x-protobuf", "application/json"

_numbers = count(1)


def nanos(seconds):
    """Counted from a minute before the test's clock."""
    return str(int(START - 60) * 10**9 + round(seconds * 10**9))


def value_of(value):
    if isinstance(value, dict):
        return {"kvlistValue": {"values": pairs(value)}}
    if isinstance(value, list):
        return {"arrayValue": {"values": [value_of(item) for item in value]}}
    kinds = {str: "stringValue", bool: "boolValue", int: "intValue", float: "doubleValue"}
    return {kinds[type(value)]: value}


def pairs(attributes):
    return [{"key": k, "value": value_of(v)} for k, v in attributes.items() if v is not None]


def span(name, start, end, attributes=None, *, parent=ROOT, raises=None, events=(), **fields):
    """`raises` is an exception's type and message. Other fields are OTLP's own, and `scope`."""
    if raises:
        events = [
            *events,
            ("exception", {"exception.type": raises[0], "exception.message": raises[1]}),
        ]
    return {
        "traceId": TRACE,
        "spanId": f"{next(_numbers):016x}",
        "parentSpanId": parent or "",
        "name": name,
        "startTimeUnixNano": nanos(start),
        "endTimeUnixNano": nanos(end),
        "attributes": pairs(attributes or {}),
        "events": [{"name": called, "attributes": pairs(facts)} for called, facts in events],
        "status": {"code": 2, "message": raises[1]} if raises else {},
    } | fields


def agent(start, end, name="refund", attributes=None, **options):
    facts = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name}
    options = {"parent": None, "spanId": ROOT} | options
    return span(f"invoke_agent {name}", start, end, facts | (attributes or {}), **options)


def chat(start, tokens=(100, 10), attributes=None, **options):
    facts = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "gpt-4o-mini",
        "gen_ai.usage.input_tokens": tokens[0],
        "gen_ai.usage.output_tokens": tokens[1],
    }
    return span("chat", start, start + 0.5, facts | (attributes or {}), **options)


def tool(
    start, name="lookup", args='{"id": 1}', result="none", attributes=None, end=None, **options
):
    facts = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": name,
        "gen_ai.tool.call.arguments": args,
        "gen_ai.tool.call.result": result,
    }
    return span("execute_tool", start, end or start + 0.25, facts | (attributes or {}), **options)


def record(name, at, attributes=None, body=None, **fields):
    made = {"traceId": TRACE, "spanId": ROOT, "eventName": name, "timeUnixNano": nanos(at)}
    made |= {"attributes": pairs(attributes or {})} | ({"body": value_of(body)} if body else {})
    return made | fields


def _resource(attributes):
    return {"attributes": pairs({"service.name": "support"} | (attributes or {}))}


def traces(spans, resource=None):
    groups = [{"scope": {"name": item.get("scope", "test")}, "spans": [item]} for item in spans]
    return {"resourceSpans": [{"resource": _resource(resource), "scopeSpans": groups}]}


def logs(records):
    return {"resourceLogs": [{"resource": _resource(None), "scopeLogs": [{"logRecords": records}]}]}


def as_protobuf(request):
    def with_base64_ids(fields):
        ids = fields.keys() & {"traceId", "spanId", "parentSpanId"}
        return fields | {key: b64encode(bytes.fromhex(fields[key])).decode() for key in ids}

    kind = LogsData if "resourceLogs" in request else TracesData
    plain = json.loads(json.dumps(request), object_hook=with_base64_ids, parse_constant=str)
    return ParseDict(plain, kind(), ignore_unknown_fields=True).SerializeToString()


def post(server, request, content_type=JSON):
    path = "/v1/logs" if "resourceLogs" in request else "/v1/traces"
    body = as_protobuf(request) if content_type == PROTOBUF else json.dumps(request)
    return server.http.post(path, content=body, headers={"content-type": content_type})


def send(server, *spans, resource=None):
    reply = post(server, traces(spans, resource))
    assert (reply.status_code, reply.json()) == (200, {})


def in_trace(trace_id, spans):
    return [item | {"traceId": trace_id} for item in spans]
