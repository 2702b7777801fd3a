"""A webhook receiver on loopback that holds senders to Standard Webhooks."""

import base64
import hmac
import json
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = b"example-key-0123456789ab"
SECRET = "whsec_" + base64.b64encode(KEY).decode()


@dataclass
class Request:
    headers: dict
    body: dict
    status: int
    arrived_at: float


def signature(key, message_id, timestamp, body):
    signed = f"{message_id}.{timestamp}.".encode() + body
    return "v1," + base64.b64encode(hmac.digest(key, signed, "sha256")).decode()


class Receiver:
    def __init__(self, key=KEY):
        self.key = key
        self.requests = []
        # Each is a status, or a status and headers. Once they are used up, `status` answers.
        self.replies = []
        self.status = 204
        self.is_answering = threading.Event()
        self.is_answering.set()
        self._arrival = threading.Condition()
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["content-length"]))
                status, headers = receiver._take(dict(self.headers), body)
                receiver.is_answering.wait(60)
                self.send_response(status)
                for name, value in headers.items():
                    self.send_header(name, value)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None
        self.url = f"http://127.0.0.1:{self._server.server_port}/hook"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.is_answering.set()
        self._server.shutdown()
        self._server.server_close()

    def _take(self, headers, body):
        arrived_at = time.perf_counter()
        headers = {name.lower(): value for name, value in headers.items()}
        expected = signature(self.key, headers["webhook-id"], headers["webhook-timestamp"], body)
        is_valid = (
            expected in headers.get("webhook-signature", "").split()
            and "." not in headers["webhook-id"]
        )
        with self._arrival:
            reply = (self.replies.pop(0) if self.replies else self.status) if is_valid else 401
            status, reply_headers = reply if isinstance(reply, tuple) else (reply, {})
            self.requests.append(Request(headers, json.loads(body), status, arrived_at))
            self._arrival.notify_all()
        return status, reply_headers

    @property
    def taken(self):
        return [request.body for request in self.requests if request.status < 300]

    @property
    def types(self):
        return [body["type"].removeprefix("incident.") for body in self.taken]

    def wait_until(self, condition, timeout=40):
        with self._arrival:
            assert self._arrival.wait_for(condition, timeout), "the webhook never came"

    def as_entry(self, name="ops", **options):
        lines = {"type": "webhook", "url": self.url, "secret": SECRET} | options
        return f"  {name}:\n" + "".join(f"    {key}: {value}\n" for key, value in lines.items())

    def as_channel(self, name="ops", **options):
        return "channels:\n" + self.as_entry(name, **options)
