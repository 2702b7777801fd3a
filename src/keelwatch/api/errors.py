"""Failures that are the caller's to fix. Routes answer with them, and the board shows them."""

from starlette.responses import JSONResponse


class RequestError(Exception):
    status = 422


class ForbiddenError(RequestError):
    status = 403


class NotFoundError(RequestError):
    status = 404


class ConflictError(RequestError):
    status = 409


class UndecodableError(RequestError):
    status = 400


class TooLargeError(RequestError):
    status = 413


class UnsupportedError(RequestError):
    status = 415


def unavailable(error: Exception) -> JSONResponse:
    """Overload and a store that is down are both 503: stock OTLP exporters drop data on 429."""
    # What PostgreSQL's driver says can name hosts and users. That is for the log.
    cause = "the store is unavailable" if error.__cause__ else error
    detail = f"Keelwatch cannot take this now: {cause}. Send it again"
    return JSONResponse({"detail": detail}, 503, {"Retry-After": "1"})
