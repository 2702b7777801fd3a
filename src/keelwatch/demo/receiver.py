"""Stands in for the team's own systems: takes webhooks on loopback and checks their signatures."""

import base64
import secrets
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

import standardwebhooks

_MOST_BYTES = 2**20


class Receiver:
    """`take` is given each verified body, and says whether it could act on it."""

    def __init__(self, take: Callable[[dict[str, Any]], bool]) -> None:
        self.secret = f"whsec_{base64.b64encode(secrets.token_bytes(24)).decode()}"
        verifier = standardwebhooks.Webhook(self.secret)

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                try:
                    size = min(abs(int(self.headers["content-length"] or 0)), _MOST_BYTES)
                    body = verifier.verify(self.rfile.read(size), dict(self.headers))
                except (standardwebhooks.WebhookVerificationError, ValueError):
                    self.send_response(401)
                else:
                    self.send_response(204 if take(body) else 422)
                self.end_headers()

            def log_message(self, *_: object) -> None:
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.1,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()
