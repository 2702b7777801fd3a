"""An HTTP server on loopback, for the stand-ins of outside services."""

import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

# As a reply: close the connection without one.
HANG_UP = "hang up"


@dataclass
class Call:
    method: str
    path: str
    query: dict
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Loopback:
    """A subclass's `answer` gives a status, or a status, a body and headers."""

    def __init__(self):
        self.is_answering = threading.Event()
        self.is_answering.set()
        self._arrival = threading.Condition()
        service = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                service._handle(self)

            def do_GET(self):
                service._handle(self)

            def log_message(self, *_):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 128

            def handle_error(self, *_):
                pass

        self._server = Server(("127.0.0.1", 0), Handler)
        self.address = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.is_answering.set()
        self._server.shutdown()
        self._server.server_close()

    def answer(self, call):
        raise NotImplementedError

    def wait_until(self, condition, timeout=40):
        with self._arrival:
            assert self._arrival.wait_for(condition, timeout), "the request never came"

    def _handle(self, request):
        target = urlsplit(request.path)
        headers = {name.lower(): value for name, value in request.headers.items()}
        body = request.rfile.read(int(headers.get("content-length", 0)))
        call = Call(request.command, target.path, dict(parse_qsl(target.query)), headers, body)
        with self._arrival:
            reply = self.answer(call)
            self._arrival.notify_all()
        self.is_answering.wait(60)
        if callable(reply):  # It may take its time, since it holds no lock.
            reply = reply()
        if reply == HANG_UP:
            return
        status, content, reply_headers = (
            (*reply, {})[:3] if isinstance(reply, tuple) else (reply, "", {})
        )
        request.send_response(status)
        for name, value in reply_headers.items():
            request.send_header(name, value)
        request.end_headers()
        request.wfile.write((content if isinstance(content, str) else json.dumps(content)).encode())


def channel_entry(name, **settings):
    return f"  {name}:\n" + "".join(f"    {key}: {value}\n" for key, value in settings.items())
