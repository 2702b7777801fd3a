"""A webhook receiver on loopback that holds senders to Standard Webhooks."""

import base64
import hmac
import time
from dataclasses import dataclass

from tests.support.loopback import Loopback, channel_entry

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


class Receiver(Loopback):
    def __init__(self, key=KEY):
        super().__init__()
        self.key = key
        self.url = f"{self.address}/hook"
        self.requests = []
        # Each is a status, or a status and headers. Once they are used up, `status` answers.
        self.replies = []
        self.status = 204

    def answer(self, call):
        arrived_at, headers = time.perf_counter(), call.headers
        expected = signature(
            self.key, headers["webhook-id"], headers["webhook-timestamp"], call.body
        )
        is_valid = (
            expected in headers.get("webhook-signature", "").split()
            and "." not in headers["webhook-id"]
        )
        reply = (self.replies.pop(0) if self.replies else self.status) if is_valid else 401
        status, reply_headers = reply if isinstance(reply, tuple) else (reply, {})
        self.requests.append(Request(headers, call.json, status, arrived_at))
        return status, "", reply_headers

    @property
    def taken(self):
        return [request.body for request in self.requests if request.status < 300]

    @property
    def types(self):
        return [body["type"].removeprefix("incident.") for body in self.taken]

    def as_entry(self, name="ops", **options):
        return channel_entry(
            name, **{"type": "webhook", "url": self.url, "secret": SECRET} | options
        )

    def as_channel(self, name="ops", **options):
        return "channels:\n" + self.as_entry(name, **options)
