"""Asks a model on an OpenAI-compatible API, and finds the JSON in what it says."""

import json
from collections.abc import Callable
from typing import Any

_OBJECTS_TRIED = 20


def chat_endpoint(
    base_url: str, model: str, api_key: str | None, timeout: float
) -> Callable[[str], str]:
    """A function from a prompt to the reply. Raises ValueError for an unusable address or key."""
    from keelwatch.sdk.http_client import http_client

    http = http_client(base_url, api_key, timeout, whose="the model's")

    def complete(prompt: str) -> str:
        body = {"model": model, "messages": [{"role": "user", "content": prompt}]}
        reply = http.post("/chat/completions", json=body).raise_for_status()
        return str(reply.json()["choices"][0]["message"]["content"] or "")

    return complete


def object_in(reply: str, key: str) -> dict[str, Any]:
    """The last JSON object with this key: small models wrap theirs in prose or fences."""
    start = len(reply)
    for _ in range(_OBJECTS_TRIED):
        if (start := reply.rfind("{", 0, start)) < 0:
            break
        try:
            found: dict[str, Any] = json.JSONDecoder().raw_decode(reply, start)[0]
        except (ValueError, RecursionError):
            continue
        if key in found:
            return found
    return {}


def share_in(reply: dict[str, Any], key: str) -> float | None:
    """None unless it is a number from 0 to 1."""
    value: Any = reply.get(key)
    return float(value) if type(value) in (int, float) and 0 <= value <= 1 else None
