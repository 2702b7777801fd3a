from collections.abc import Awaitable, Callable
from typing import Any, cast, get_args

import msgspec
from fastapi import FastAPI, Request, Response

from keelwatch.access.callers import caller_of
from keelwatch.api.errors import RequestError
from keelwatch.ingest import native
from keelwatch.ingest.batch import Inlet
from keelwatch.ingest.intake import Intake
from keelwatch.ingest.recorder import Receipt
from keelwatch.runs.events import Event
from keelwatch.runs.state import Origin

_ORIGINS = get_args(Origin)
(_EVENT, _RECEIPT), SCHEMAS = msgspec.json.schema_components(
    [Event, Receipt], ref_template="#/components/schemas/{name}"
)
_EXAMPLE = [
    {"run_id": "run-1", "id": "1", "type": "run_started", "agent": "refund", "release": "2027.1"},
    {
        "run_id": "run-1",
        "id": "2",
        "type": "tool_call",
        "tool": "lookup_order",
        "args": {"order_id": "A-1001"},
        "result": {"total": 42.5},
        "duration_ms": 84,
    },
    {"run_id": "run-1", "id": "3", "type": "run_finished", "status": "completed"},
]
_REQUEST = {
    "parameters": [
        {
            "name": "origin",
            "in": "query",
            "description": "Only live runs open incidents and feed window rules.",
            "schema": {"type": "string", "enum": list(_ORIGINS), "default": "live"},
        }
    ],
    "requestBody": {
        "required": True,
        "content": {
            "application/json": {
                "schema": {"anyOf": [{"type": "array", "items": _EVENT}, _EVENT]},
                "example": _EXAMPLE,
            },
            "application/x-ndjson": {
                "schema": {"type": "string", "description": "An event a line."}
            },
        },
    },
}
_A_RECEIPT = {"content": {"application/json": {"schema": _RECEIPT}}}
_REPLIES: dict[int | str, dict[str, Any]] = {
    200: {"description": "What was accepted is on disk.", **_A_RECEIPT},
    400: {"description": "The body is empty, broken gzip, or an array that does not end."},
    413: {"description": "The body is over 32 MiB, before or after gzip."},
    415: {"description": "A Content-Encoding other than gzip."},
    422: {"description": "Every event was rejected.", **_A_RECEIPT},
    503: {"description": "Overloaded, or the store is down. Send it again after Retry-After."},
}


def add_to(api: FastAPI, intake: Intake) -> None:
    async def send_events(request: Request) -> Response:
        """Takes one event, an array or JSON Lines, gzipped or not.

        A bad event costs its neighbours nothing. The reply holds the pending directives of the
        runs that the request mentions.
        """
        caller = caller_of(request, "report")
        receipt = await intake.receive(
            request, native.decode, Inlet(caller.project_id, origin_of(request))
        )
        all_rejected = receipt.rejected and not receipt.accepted and not receipt.duplicates
        return Response(
            msgspec.json.encode(receipt),
            422 if all_rejected else 200,
            media_type="application/json",
        )

    described = {"openapi_extra": _REQUEST, "responses": _REPLIES}
    add_plain_route(api, "/v1/events", send_events, tags=["Events"], **described)


def add_plain_route(
    api: FastAPI, path: str, route: Callable[[Request], Awaitable[Response]], **described: Any
) -> None:
    """FastAPI only documents it, because its handling would cost as much as storing an event."""
    api.add_route(path, route, ["POST"], include_in_schema=False)
    api.post(path, response_class=Response, **described)(route)


def origin_of(request: Request) -> Origin:
    origin = request.query_params.get("origin", "live") if request.scope["query_string"] else "live"
    if origin not in _ORIGINS:
        raise RequestError(f"origin must be one of: {', '.join(_ORIGINS)}")
    return cast(Origin, origin)
