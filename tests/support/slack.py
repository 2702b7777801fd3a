"""A stand-in for Slack that enforces its documented limits and keeps the channel's messages."""

import hmac
import json
import re
import time
from dataclasses import dataclass, field
from itertools import count
from urllib.parse import urlencode

import httpx

from tests.support.loopback import Loopback, channel_entry

TOKEN = "xoxb-token-of-the-bot"
APP_TOKEN = "xapp-token-of-the-app"
SIGNING_SECRET = "signing-secret-of-the-app"
HOOK_PATH = "/services/T000/B000/secret-part-of-the-url"
CHANNEL = "C0ONCALL"
_MOST_CHARACTERS = {"header": 150, "section": 3000, "context": 3000, "button": 75}
_PING = re.compile(r"<[!@#]|@(channel|here|everyone)")
_BARE_AMPERSAND = re.compile(r"&(?!amp;|lt;|gt;)")


@dataclass
class Post:
    ts: str
    body: dict
    replies: list = field(default_factory=list)
    edits: int = 0

    @property
    def words(self):
        return "\n".join(_texts(self.body))

    @property
    def buttons(self):
        blocks = [block for block in self.body.get("blocks", []) if block["type"] == "actions"]
        return {button["text"]["text"]: button for block in blocks for button in block["elements"]}


class Slack(Loopback):
    def __init__(self):
        super().__init__()
        self.clock = time.time
        self.posts = []
        self.whispers = []
        self.calls = []
        self.violations = []
        self.socket_url = None
        # Gives a reply to use in place of taking the message, or None.
        self.fault = lambda: None
        self._stamps = (f"1700000000.{n:06}" for n in count(100, 100))
        self._posted_at = {}
        self._edited_at = []

    def as_bot(self, name="chat", **options):
        settings = {"type": "slack", "token": TOKEN, "channel": '"#on-call"'}
        return channel_entry(name, **settings | {"api_url": f"{self.address}/api"} | options)

    def as_webhook(self, name="hook", **options):
        return channel_entry(name, type="slack", url=self.address + HOOK_PATH, **options)

    def answer(self, call):
        method = "webhook" if call.path == HOOK_PATH else call.path.removeprefix("/api/")
        self.calls.append(method)
        if method == "apps.connections.open":
            if call.headers.get("authorization") != f"Bearer {APP_TOKEN}":
                return refusal("invalid_auth")
            return (200, {"ok": True, "url": self.socket_url}) if self.socket_url else 503
        if method != "webhook" and call.headers.get("authorization") != f"Bearer {TOKEN}":
            return refusal("invalid_auth")
        if method == "auth.test":
            return 200, {"ok": True}
        if self._is_too_fast(method):
            self.violations.append(f"rate limit of {method}")
            return 429, {"ok": False, "error": "ratelimited"}, {"Retry-After": "1"}
        if problems := _problems(call.json):
            self.violations += problems
            return (400, "invalid_payload") if method == "webhook" else refusal("invalid_blocks")
        return self.fault() or self._take(method, call.json)

    def interaction(self, post, label, user="U0ANA"):
        button = post.buttons[label]
        action = {
            "action_id": button["action_id"],
            "value": button["value"],
            "action_ts": next(self._stamps),
        }
        return {
            "type": "block_actions",
            "user": {"id": user, "username": user[2:].lower()},
            "channel": {"id": CHANNEL},
            "container": {"message_ts": post.ts, "channel_id": CHANNEL},
            "actions": [action],
        }

    def post_interaction(self, server, interaction, *, secret=SIGNING_SECRET, age=0):
        body = urlencode({"payload": json.dumps(interaction)}).encode()
        timestamp = str(int(self.clock() - age))
        digest = hmac.new(secret.encode(), f"v0:{timestamp}:".encode() + body, "sha256").hexdigest()
        headers = {"x-slack-request-timestamp": timestamp, "x-slack-signature": f"v0={digest}"}
        return httpx.post(
            f"{server.url}/v1/callbacks/slack",
            content=body,
            headers=headers,
            trust_env=False,
            verify=False,
        )

    def press(self, server, post, label, user="U0ANA"):
        interaction = self.interaction(post, label, user)
        assert self.post_interaction(server, interaction).status_code == 200
        return interaction

    def _is_too_fast(self, method):
        now = self.clock()
        if method == "chat.update":
            self._edited_at = [at for at in self._edited_at if now - at < 60] + [now]
            return len(self._edited_at) > 51
        if method == "chat.postEphemeral":
            return False
        # Two at once pass, since Slack allows short bursts.
        recent = [at for at in self._posted_at.get(method, []) if now - at < 2] + [now]
        self._posted_at[method] = recent
        return len(recent) > 2

    def _take(self, method, body):
        if method == "chat.postEphemeral":
            self.whispers.append((body["user"], body["text"]))
            return 200, {"ok": True}
        if method != "webhook" and body["channel"] not in (CHANNEL, "#on-call"):
            return refusal("channel_not_found")
        by_ts = {post.ts: post for post in self.posts}
        post = Post(next(self._stamps), body)
        if method == "chat.update":
            if body["channel"] != CHANNEL or body["ts"] not in by_ts:
                return refusal("message_not_found")
            post = by_ts[body["ts"]]
            post.body, post.edits = body, post.edits + 1
        elif "thread_ts" in body:
            by_ts[body["thread_ts"]].replies.append(body)
        else:
            self.posts.append(post)
        return (
            (200, "ok")
            if method == "webhook"
            else (200, {"ok": True, "channel": CHANNEL, "ts": post.ts})
        )


def refusal(error):
    return 200, {"ok": False, "error": error}


def _texts(part):
    if isinstance(part, dict):
        if isinstance(part.get("text"), str):
            yield part["text"]
        part = list(part.values())
    for child in part if isinstance(part, list) else ():
        yield from _texts(child)


def _problems(message):
    blocks = message.get("blocks", [])
    buttons = [
        button for block in blocks if block["type"] == "actions" for button in block["elements"]
    ]
    texts = list(_texts(message))
    holds = {
        "text": 0 < len(message.get("text", "")) <= 4000,
        "number of blocks": len(blocks) <= 50,
        "total length": sum(map(len, texts)) <= 12_000,
        "number of buttons": len(buttons) <= 25,
        "action ids": len({button["action_id"] for button in buttons}) == len(buttons),
        "button values": all(0 < len(button["value"]) <= 2000 for button in buttons),
        "a mention": not any(map(_PING.search, texts)),
        "an entity": not any(map(_BARE_AMPERSAND.search, texts)),
    }
    for part in [*blocks, *buttons]:
        if (most := _MOST_CHARACTERS.get(part["type"])) and not all(
            0 < len(text) <= most for text in _texts(part.get("text") or part["elements"])
        ):
            holds[f"length of a {part['type']}"] = False
    return [f"{name} is wrong" for name, is_fine in holds.items() if not is_fine]
