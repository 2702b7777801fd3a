"""OTLP over HTTP. Every reply, errors too, is in the encoding of its request."""

from functools import partial
from typing import Any, Literal

import msgspec
from fastapi import FastAPI, Request, Response
from starlette.requests import HTTPConnection

from keelwatch.access.callers import caller_of
from keelwatch.api.errors import RequestError, UnsupportedError
from keelwatch.ingest.batch import Inlet, Rejection
from keelwatch.ingest.intake import Intake
from keelwatch.ingest.routes import add_plain_route, origin_of
from keelwatch.store.database import StoreUnavailableError

PROTOBUF, JSON = "application/x-protobuf", "application/json"

_PATHS = ("/v1/traces", "/v1/logs", "/v1/metrics")
_MOST_REASONS = 5
_BODIES = {
    PROTOBUF: {"schema": {"type": "string", "format": "binary"}},
    JSON: {"schema": {"type": "object"}},
}
_DOCUMENTED: dict[str, Any] = {
    "openapi_extra": {"requestBody": {"content": _BODIES}},
    "responses": {
        200: {"description": "On disk, but for what partialSuccess counts.", "content": _BODIES},
        400: {"description": "The body cannot be decoded."},
        413: {"description": "The body is over 32 MiB, before or after gzip."},
        415: {"description": "Neither protobuf nor JSON, or an encoding other than gzip."},
        503: {"description": "Overloaded, or the store is down. Send it again."},
    },
}


def add_to(api: FastAPI, intake: Intake) -> None:
    async def receive(request: Request, signal: Literal["traces", "logs"]) -> Response:
        from keelwatch.ingest.otlp import decoders  # Protobuf is loaded on first use.

        content_type = request.headers.get("content-type", "")
        try:
            caller = caller_of(request, "report")
            is_json = _is_json(content_type)
            if not is_json and "protobuf" not in content_type.lower():
                raise UnsupportedError(f"Content-Type must be {PROTOBUF} or {JSON}")
            decode = decoders.decode_traces if signal == "traces" else decoders.decode_logs
            inlet = Inlet(caller.project_id, origin_of(request), takes_directives=False)
            receipt = await intake.receive(
                request, partial(decode, is_json=is_json, now=intake.clock()), inlet
            )
        except RequestError as error:
            return _refusal(content_type, 400 if error.status == 422 else error.status, str(error))
        except StoreUnavailableError as error:
            return _refusal(content_type, 503, f"Keelwatch cannot take this now ({error})")
        return _success(is_json, signal, receipt.rejected)

    async def send_traces(request: Request) -> Response:
        """An `ExportTraceServiceRequest`. Spans that are not an agent's make no runs."""
        return await receive(request, "traces")

    async def send_logs(request: Request) -> Response:
        """An `ExportLogsServiceRequest`. Evaluations become scores, and messages are kept."""
        return await receive(request, "logs")

    async def send_metrics(request: Request) -> Response:
        """Dropped with a warning. One endpoint setting sends all three signals here."""
        caller_of(request, "report")
        is_json = _is_json(request.headers.get("content-type", ""))
        return _partial_success(is_json, "rejectedDataPoints", 0, "Keelwatch keeps no OTLP metrics")

    for path, route in zip(_PATHS, (send_traces, send_logs, send_metrics), strict=True):
        add_plain_route(api, path, route, tags=["OpenTelemetry"], **_DOCUMENTED)


def restate(request: HTTPConnection, refused: Response) -> Response:
    """The gate's refusal of an OTLP request, as the protocol wants it."""
    if not request.scope["path"].endswith(_PATHS):
        return refused
    message = msgspec.json.decode(refused.body)["detail"]
    return _refusal(request.headers.get("content-type", ""), refused.status_code, message)


def _refusal(content_type: str, status: int, message: str) -> Response:
    headers = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}.get(status)
    if "protobuf" not in content_type.lower():
        return Response(msgspec.json.encode({"message": message}), status, headers, JSON)
    from google.rpc.status_pb2 import Status

    return Response(Status(message=message).SerializeToString(), status, headers, PROTOBUF)


def _is_json(content_type: str) -> bool:
    return content_type.partition(";")[0].strip().lower() == JSON


def _success(is_json: bool, signal: str, rejected: list[Rejection]) -> Response:
    if not rejected:
        return Response(b"{}", media_type=JSON) if is_json else Response(media_type=PROTOBUF)
    reasons = list(dict.fromkeys(rejection.reason for rejection in rejected))
    message = "; ".join(reasons[:_MOST_REASONS]) + "; and more" * (len(reasons) > _MOST_REASONS)
    counted = "rejectedSpans" if signal == "traces" else "rejectedLogRecords"
    return _partial_success(is_json, counted, len(rejected), message)


def _partial_success(is_json: bool, counted: str, rejected: int, message: str) -> Response:
    if is_json:
        partly = {"partialSuccess": {counted: str(rejected), "errorMessage": message}}
        return Response(msgspec.json.encode(partly), media_type=JSON)

    from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as service

    # The replies for logs and metrics have the same bytes.
    partial_success = service.ExportTracePartialSuccess(
        rejected_spans=rejected, error_message=message
    )
    reply = service.ExportTraceServiceResponse(partial_success=partial_success)
    return Response(reply.SerializeToString(), media_type=PROTOBUF)
