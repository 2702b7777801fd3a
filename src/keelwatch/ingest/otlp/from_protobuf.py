"""OTLP's binary encoding."""

from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from google.protobuf.message import DecodeError, Message
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from keelwatch.api.errors import UndecodableError
from keelwatch.ingest.batch import InvalidEventError
from keelwatch.ingest.otlp.spans import (
    SPAN_ID_BYTES,
    STATUS_ERROR,
    TRACE_ID_BYTES,
    Attributes,
    LogRecord,
    Resource,
    Span,
    SpanEvent,
    Trace,
    hex_id,
    name,
    optional_id,
)

Request = TypeVar("Request", bound=Message)


def traces(body: bytes) -> Iterator[Trace]:
    """A trace's spans are unpacked when it is asked for. Until then only their places are kept."""
    by_trace: dict[str, list[tuple[Resource, str, Any, int]]] = defaultdict(list)
    for batch in _parse(TracesData, body).resource_spans:
        resource = Resource.of(_attributes(batch.resource.attributes))
        for group in batch.scope_spans:
            scope, spans = name(group.scope.name) or "", group.spans
            for number, span in enumerate(spans):
                try:
                    trace_id = hex_id(span.trace_id, TRACE_ID_BYTES, "traceId")
                except InvalidEventError as error:
                    yield [error]
                else:
                    by_trace[trace_id].append((resource, scope, spans, number))
    for trace_id, places in by_trace.items():
        yield [_span(resource, scope, trace_id, spans[n]) for resource, scope, spans, n in places]


def _span(resource: Resource, scope: str, trace_id: str, span: Any) -> Span | InvalidEventError:
    try:
        span_id = hex_id(span.span_id, SPAN_ID_BYTES, "spanId")
        parent_id = optional_id(span.parent_span_id, SPAN_ID_BYTES, "parentSpanId")
    except InvalidEventError as error:
        return error
    status, events = span.status, span.events
    return Span(
        resource,
        scope,
        trace_id,
        span_id,
        parent_id,
        span.name,
        span.kind,
        span.start_time_unix_nano,
        span.end_time_unix_nano,
        _attributes(span.attributes[:]),
        [SpanEvent(e.name, e.time_unix_nano, _attributes(e.attributes)) for e in events]
        if events
        else (),
        status.message if status.code == STATUS_ERROR else None,
        span.trace_state,
    )


def log_records(body: bytes) -> Iterator[LogRecord | InvalidEventError]:
    for batch in _parse(LogsData, body).resource_logs:
        resource = Resource.of(_attributes(batch.resource.attributes))
        for record in (record for group in batch.scope_logs for record in group.log_records):
            try:
                yield LogRecord(
                    resource,
                    optional_id(record.trace_id, TRACE_ID_BYTES, "traceId"),
                    optional_id(record.span_id, SPAN_ID_BYTES, "spanId"),
                    record.event_name,
                    record.time_unix_nano or record.observed_time_unix_nano,
                    _attributes(record.attributes),
                    _value(record.body),
                )
            except InvalidEventError as error:
                yield error


def _parse(kind: type[Request], body: bytes) -> Request:
    try:
        return kind.FromString(body)
    except DecodeError as error:
        hint = ". JSON needs Content-Type: application/json" if body.startswith(b"{") else ""
        raise UndecodableError(f"the body is not OTLP protobuf: {error}{hint}") from None


def _attributes(pairs: Iterable[KeyValue]) -> Attributes:
    # Nearly every value is text or a whole number, and asking which it is costs as much again.
    return {
        pair.key: (value := pair.value).string_value or value.int_value or _value(value)
        for pair in pairs
    }


def _value(value: AnyValue) -> Any:
    match value.WhichOneof("value"):
        case None:
            return None
        case "array_value":
            return [_value(item) for item in value.array_value.values]
        case "kvlist_value":
            return _attributes(value.kvlist_value.values)
        case "bytes_value":
            return b64encode(value.bytes_value).decode()
        case kind:
            return getattr(value, kind)
