"""Puts the board under /ui. Dash is loaded with the first visit, not at start-up."""

import threading
from collections.abc import Callable, Iterable
from typing import Any

from a2wsgi import WSGIMiddleware
from fastapi import FastAPI

from keelwatch.dashboard import sign_in
from keelwatch.dashboard.backend import Backend

_THREADS = 4


def mount_board(
    api: FastAPI, backend: Backend, provider: Callable[[], str | None] = lambda: None
) -> None:
    """`provider` names the single sign-on service, where there is one."""
    api.include_router(sign_in.router(backend.tokens, backend.links, provider))
    # In threads of its own, a slow page holds up neither the event loop nor the API's threads.
    board: Any = WSGIMiddleware(_OnFirstVisit(backend), workers=_THREADS)
    api.mount("/ui", board)


class _OnFirstVisit:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._lock = threading.Lock()
        self._application: Any = None

    def __call__(self, environ: Any, start_response: Any) -> Iterable[bytes]:
        with self._lock:
            if self._application is None:
                from keelwatch.dashboard.application import create_application

                self._application = create_application(self._backend)
        # Whatever the path, the page is the same: the browser reads the URL and asks for the rest.
        if environ["PATH_INFO"].startswith("/runs/"):
            environ["PATH_INFO"] = "/"
        body: Iterable[bytes] = self._application(environ, start_response)
        return body
