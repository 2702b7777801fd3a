"""OTLP's JSON encoding, and the forms of it that tools write, such as base64 ids and snake_case."""

import re
from base64 import b64decode
from codecs import BOM_UTF8
from collections.abc import Iterator
from typing import Any, TypeVar

import msgspec

from keelwatch.api.errors import UndecodableError
from keelwatch.ingest.batch import InvalidEventError
from keelwatch.ingest.native import as_strict_json
from keelwatch.ingest.otlp import spans as plain
from keelwatch.ingest.otlp.spans import SPAN_ID_BYTES, TRACE_ID_BYTES, hex_id, optional_id

Shape = TypeVar("Shape")
_ENUMS = {"STATUS_CODE_ERROR": plain.STATUS_ERROR, "SPAN_KIND_SERVER": plain.KIND_SERVER}
# Within a string, the second quote would be escaped.
_SNAKE_CASE_KEY = re.compile(rb'"[a-z]+(?:_[a-z]+)+"(?=\s*:)')


class _Object(msgspec.Struct, rename="camel", gc=False):
    """Any field may be missing or null."""


class _Values(_Object):
    values: "list[_Value] | None" = None


class _Pairs(_Object):
    values: "list[_Pair] | None" = None


class _Value(_Object):
    string_value: str | None = None
    int_value: int | None = None
    double_value: float | None = None
    bool_value: bool | None = None
    bytes_value: str | None = None
    array_value: _Values | None = None
    kvlist_value: _Pairs | None = None


class _Pair(_Object):
    key: str = ""
    value: _Value | None = None


class _Described(_Object):
    name: str | None = None
    attributes: list[_Pair] | None = None


class _Event(_Described):
    time_unix_nano: int | None = None


class _Status(_Object):
    code: int | str | None = None
    message: str | None = None


class _Span(_Described):
    trace_id: str | None = None
    span_id: str | None = None
    parent_span_id: str | None = None
    trace_state: str | None = None
    kind: int | str | None = None
    start_time_unix_nano: int | None = None
    end_time_unix_nano: int | None = None
    events: list[_Event] | None = None
    status: _Status | None = None


class _Record(_Event):
    trace_id: str | None = None
    span_id: str | None = None
    event_name: str | None = None
    observed_time_unix_nano: int | None = None
    body: _Value | None = None


class _Group(_Object):
    scope: _Described | None = None
    instrumentation_library: _Described | None = None
    # Decoded one by one, so that a bad one costs its neighbours nothing.
    spans: list[msgspec.Raw] | None = None
    log_records: list[msgspec.Raw] | None = None


class _Batch(_Object):
    resource: _Described | None = None
    scope_spans: list[_Group] | None = None
    instrumentation_library_spans: list[_Group] | None = None
    scope_logs: list[_Group] | None = None


class _Request(_Object):
    resource_spans: list[_Batch] | None = None
    batches: list[_Batch] | None = None  # Tempo's name for them.
    resource_logs: list[_Batch] | None = None
    # The query APIs of Jaeger and Tempo wrap it.
    result: "_Request | None" = None
    trace: "_Request | None" = None
    snake_case_spans: msgspec.Raw = msgspec.field(default=msgspec.Raw(), name="resource_spans")
    snake_case_logs: msgspec.Raw = msgspec.field(default=msgspec.Raw(), name="resource_logs")


def spans(body: bytes) -> Iterator[plain.Span | InvalidEventError]:
    request = _request(body)
    for batch in request.resource_spans or request.batches or ():
        resource = plain.Resource.of(_attributes((batch.resource or _Described()).attributes))
        for group in batch.scope_spans or batch.instrumentation_library_spans or ():
            library = group.scope or group.instrumentation_library or _Described()
            scope = plain.name(library.name) or ""
            for raw in group.spans or ():
                try:
                    yield _span(_item(raw, _Span), resource, scope)
                except InvalidEventError as error:
                    yield error


def log_records(body: bytes) -> Iterator[plain.LogRecord | InvalidEventError]:
    for batch in _request(body).resource_logs or ():
        resource = plain.Resource.of(_attributes((batch.resource or _Described()).attributes))
        for raw in (raw for group in batch.scope_logs or () for raw in group.log_records or ()):
            try:
                record = _item(raw, _Record)
                yield plain.LogRecord(
                    resource,
                    optional_id(_id(record.trace_id, "traceId"), TRACE_ID_BYTES, "traceId"),
                    optional_id(_id(record.span_id, "spanId"), SPAN_ID_BYTES, "spanId"),
                    record.event_name or "",
                    record.time_unix_nano or record.observed_time_unix_nano or 0,
                    _attributes(record.attributes),
                    _value(record.body),
                )
            except InvalidEventError as error:
                yield error


def _span(span: _Span, resource: plain.Resource, scope: str) -> plain.Span:
    status = span.status or _Status()
    return plain.Span(
        resource,
        scope,
        hex_id(_id(span.trace_id, "traceId"), TRACE_ID_BYTES, "traceId"),
        hex_id(_id(span.span_id, "spanId"), SPAN_ID_BYTES, "spanId"),
        optional_id(_id(span.parent_span_id, "parentSpanId"), SPAN_ID_BYTES, "parentSpanId"),
        span.name or "",
        _enum(span.kind),
        span.start_time_unix_nano or 0,
        span.end_time_unix_nano or 0,
        _attributes(span.attributes),
        [
            plain.SpanEvent(e.name or "", e.time_unix_nano or 0, _attributes(e.attributes))
            for e in span.events or ()
        ],
        (status.message or "") if _enum(status.code) == plain.STATUS_ERROR else None,
        span.trace_state or "",
    )


def _request(body: bytes) -> _Request:
    try:
        body = body.removeprefix(BOM_UTF8) or b"{}"
        request = _decode(body, _Request)
        if request.snake_case_spans or request.snake_case_logs:
            request = _decode(_SNAKE_CASE_KEY.sub(_in_camel_case, body), _Request)
    except (ValueError, RecursionError) as error:
        raise UndecodableError(f"the body is not OTLP JSON: {str(error)[:200]}") from None
    return request.result or request.trace or request


def _in_camel_case(key: re.Match[bytes]) -> bytes:
    first, *rest = key[0].split(b"_")
    return first + b"".join(word.capitalize() for word in rest)


def _item(raw: msgspec.Raw, shape: type[Shape]) -> Shape:
    try:
        return _decode(raw, shape)
    except (ValueError, RecursionError) as error:
        raise InvalidEventError(None, str(error)[:200]) from None


def _decode(data: bytes | msgspec.Raw, shape: type[Shape]) -> Shape:
    """Not strict, because 64-bit numbers may come as text."""
    try:
        return msgspec.json.decode(data, type=shape, strict=False)
    except msgspec.ValidationError:
        raise
    except msgspec.DecodeError:
        return msgspec.json.decode(as_strict_json(bytes(data)), type=shape, strict=False)


def _id(text: str | None, field: str) -> bytes:
    """The protocol says hex. An id in base64 always ends in padding, so the two cannot be mixed."""
    try:
        if text and text.endswith("="):
            return b64decode(text, validate=True)
        return bytes.fromhex(text or "")
    except ValueError:
        raise InvalidEventError(field, f"{(text or '')[:40]!r} is not hexadecimal") from None


def _enum(value: int | str | None) -> int:
    return _ENUMS.get(value, 0) if isinstance(value, str) else value or 0


def _attributes(pairs: list[_Pair] | None) -> plain.Attributes:
    return {pair.key: _value(pair.value) for pair in pairs or ()}


def _value(value: _Value | None) -> Any:
    if value is None:
        return None
    for scalar in (value.string_value, value.int_value, value.double_value, value.bool_value):
        if scalar is not None:
            return scalar
    if value.array_value:
        return [_value(item) for item in value.array_value.values or ()]
    return _attributes(value.kvlist_value.values) if value.kvlist_value else value.bytes_value
