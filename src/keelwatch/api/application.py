"""The FastAPI application without its routes: error replies and the API's own documentation."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from functools import cache
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi_offline import FastAPIOffline

from keelwatch import __version__
from keelwatch.api.errors import RequestError, unavailable
from keelwatch.store.database import StoreUnavailableError
from keelwatch.store.encryption import BadKeyError

_DESCRIPTION = """Incident management and observability for AI agents.

Every route but the health checks needs `Authorization: Bearer TOKEN`. It answers 401 without a
valid token and 403 if the token's role is not enough. An error is `{"detail": "what to fix"}`."""
_ERROR = {"type": "object", "properties": {"detail": {"type": "string"}}, "required": ["detail"]}


def create_api(
    lifespan: Callable[[FastAPI], AbstractAsyncContextManager[None]], extra_schemas: dict[str, Any]
) -> FastAPI:
    # It serves Swagger UI's files itself, where FastAPI would load them from a CDN.
    api = FastAPIOffline(
        title="Keelwatch",
        version=__version__,
        description=_DESCRIPTION,
        lifespan=lifespan,
        redoc_url=None,
        static_url="/docs/assets",
        swagger_ui_parameters={"validatorUrl": None},
        generate_unique_id_function=lambda route: route.name,
    )
    generate = api.openapi

    @cache
    def openapi() -> dict[str, Any]:
        document = generate()
        components = document.setdefault("components", {})
        components["schemas"] |= extra_schemas | {"HTTPValidationError": _ERROR}
        components["schemas"].pop("ValidationError", None)
        components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        return document | {"security": [{"token": []}]}

    api.openapi = openapi  # type: ignore[method-assign]

    @api.exception_handler(RequestError)
    async def refuse(_: Request, error: RequestError) -> JSONResponse:
        return JSONResponse({"detail": str(error)}, error.status)

    @api.exception_handler(RequestValidationError)
    async def explain(_: Request, error: RequestValidationError) -> JSONResponse:
        problems = (
            f"{e['loc'][1] if len(e['loc']) > 1 else 'body'}: {e['msg']}" for e in error.errors()
        )
        return JSONResponse({"detail": "; ".join(problems).replace("Value error, ", "")}, 422)

    @api.exception_handler(StoreUnavailableError)
    async def postpone(_: Request, error: StoreUnavailableError) -> JSONResponse:
        return unavailable(error)

    @api.exception_handler(BadKeyError)
    async def lack_key(_: Request, error: BadKeyError) -> JSONResponse:
        return JSONResponse({"detail": str(error)}, 409)

    return api
