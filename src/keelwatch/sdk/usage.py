"""Reads the model and its token counts from an OpenAI, Anthropic or LangChain reply."""

from collections.abc import Mapping
from typing import Any


def read_usage(reply: object) -> dict[str, Any]:
    """The fields of a model_call that the reply gives."""
    usage = _field(reply, "usage", "usage_metadata")
    prompt = _field(usage, "input_tokens", "prompt_tokens")
    details = _field(usage, "input_tokens_details", "prompt_tokens_details", "input_token_details")
    # Anthropic counts cached tokens apart from input_tokens, and OpenAI within them.
    read = _field(usage, "cache_read_input_tokens")
    written = _field(usage, "cache_creation_input_tokens")
    if isinstance(prompt, int) and details is None:
        prompt += sum(tokens for tokens in (read, written) if isinstance(tokens, int))
    found = {
        "model": _field(reply, "model") or _field(_field(reply, "response_metadata"), "model_name"),
        "input_tokens": prompt,
        "output_tokens": _field(usage, "output_tokens", "completion_tokens"),
        "cache_read_tokens": read or _field(details, "cached_tokens", "cache_read"),
        "cache_write_tokens": written or _field(details, "cache_write_tokens", "cache_creation"),
    }
    return {name: value for name, value in found.items() if value is not None}


def _field(holder: object, *names: str) -> Any:
    for name in names:
        value = holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)
        if value is not None:
            return value
    return None
