"""Flagger's webhooks. It reads only the status, and sends no headers: the token is in the body."""

from typing import Any, Literal

from fastapi import APIRouter, Request
from fastapi.responses import PlainTextResponse
from pydantic import BaseModel, Field, ValidationError
from starlette.concurrency import run_in_threadpool

from keelwatch.access.tokens import Tokens
from keelwatch.api.errors import RequestError, TooLargeError
from keelwatch.evaluation.report import Name
from keelwatch.releases.releases import Pair, Releases

_MAX_BODY = 64 * 1024
_NOT_NOW = 409

Hook = Literal["promotion", "rollback"]
# Flagger rolls back when its rollback hook succeeds.
_SUCCEEDS_ON: dict[Hook, str] = {"promotion": "safe", "rollback": "regressed"}


class _Metadata(Pair):
    token: str = Field(description="A viewer's token.")
    candidate: Name


class _Call(BaseModel):
    metadata: _Metadata


_DOCUMENTED: dict[str, Any] = {
    "security": [],
    "requestBody": {
        "required": True,
        "content": {
            "application/json": {
                "schema": {
                    "type": "object",
                    "properties": {"metadata": _Metadata.model_json_schema()},
                    "required": ["metadata"],
                }
            }
        },
    },
}


def router(releases: Releases, tokens: Tokens) -> APIRouter:
    routes = APIRouter(prefix="/v1/callbacks/flagger", tags=["Releases"])

    def answer(hook: Hook, metadata: _Metadata) -> PlainTextResponse:
        caller = tokens.check(metadata.token.strip())
        if caller is None:
            return PlainTextResponse("metadata.token is unknown, expired or revoked", 401)
        caller.require("read")
        comparison = releases.gate(caller.project_id, metadata)
        status = 200 if comparison.verdict == _SUCCEEDS_ON[hook] else _NOT_NOW
        return PlainTextResponse(f"{comparison.verdict}: {comparison.summary}", status)

    @routes.post(
        "/{hook}",
        response_class=PlainTextResponse,
        openapi_extra=_DOCUMENTED,
        responses={_NOT_NOW: {"description": "Any other verdict."}},
    )
    async def answer_flagger(hook: Hook, request: Request) -> PlainTextResponse:
        """`promotion` succeeds only on `safe`, and `rollback` only on `regressed`."""
        body = b""
        async for chunk in request.stream():
            if len(body := body + chunk) > _MAX_BODY:
                raise TooLargeError(f"a body may be {_MAX_BODY // 1024} KiB")
        try:
            call = _Call.model_validate_json(body)
        except ValidationError:
            raise RequestError("metadata needs token, service and candidate, as text") from None
        return await run_in_threadpool(answer, hook, call.metadata)

    return routes
