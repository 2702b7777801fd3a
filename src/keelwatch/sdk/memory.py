"""A sliding window of messages that summarises its oldest ones once it grows too large."""

import logging
import threading
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from keelwatch.sdk.sync_async import AWAITING, BLOCKING, Mode, run_sync
from keelwatch.sdk.tools import unguarded
from keelwatch.sdk.values import as_json

log = logging.getLogger("keelwatch")

Message = dict[str, Any]
_BYTES_PER_TOKEN = 4


def estimate_tokens(message: Message) -> int:
    return len(as_json(message)) // _BYTES_PER_TOKEN


class Memory:
    """Chat messages. Leading system messages and the last `keep_last` are never summarised."""

    def __init__(
        self,
        summarise: Callable[[list[Message]], str | Awaitable[str]],
        *,
        max_tokens: int = 8000,
        keep_last: int = 6,
        count_tokens: Callable[[Message], int] = estimate_tokens,
        timeout: float = 120.0,
    ) -> None:
        if max_tokens < 1 or keep_last < 1:
            raise ValueError("max_tokens and keep_last must be at least 1")
        self.tokens = 0
        self._summarise = summarise
        self._max_tokens, self._keep_last, self._timeout = max_tokens, keep_last, timeout
        self._count_tokens = count_tokens
        self._messages: list[Message] = []
        self._summary: Message | None = None
        self._changing, self._compacting = threading.Lock(), threading.Lock()

    def add(self, *messages: Message) -> None:
        tokens = sum(map(self._count_tokens, messages))
        with self._changing:
            self._messages += messages
            self.tokens += tokens

    def messages(self) -> list[Message]:
        """What to send to the model. Over `max_tokens`, this first summarises."""
        return run_sync(self._window(BLOCKING))

    async def amessages(self) -> list[Message]:
        return await self._window(AWAITING)

    async def _window(self, mode: Mode) -> list[Message]:
        if self.tokens > self._max_tokens:
            try:
                await self.compact(mode)
            except Exception:
                log.exception("The summariser failed, so the memory keeps all its messages")
        return self._messages.copy()

    async def compact(self, mode: Mode) -> int:
        """Returns how many messages were replaced. If the summariser fails, none is lost."""
        if not self._compacting.acquire(blocking=False):
            return 0
        try:
            start, end = self._oldest()
            old = self._messages[start:end]
            if not old or old == [self._summary]:
                return 0
            with unguarded():
                text = await mode.call_back(partial(self._summarise, old), self._timeout)
            if not isinstance(text, str) or not text.strip():
                raise ValueError("the summariser returned no text")
            summary = {"role": "user", "content": f"Summary of the earlier conversation: {text}"}
            with self._changing:
                self._messages[start:end] = [summary]
                self._summary = summary
                self.tokens = sum(map(self._count_tokens, self._messages))
            return len(old)
        finally:
            self._compacting.release()

    def _oldest(self) -> tuple[int, int]:
        messages = self._messages
        start = next(
            (n for n, m in enumerate(messages) if m.get("role") not in ("system", "developer")),
            len(messages),
        )
        end = max(start, len(messages) - self._keep_last)
        # Providers refuse a tool's result without the message that called it.
        while start < end and _is_tool_result(messages[end]):
            end -= 1
        return start, end


def _is_tool_result(message: Message) -> bool:
    content = message.get("content")
    blocks = content if isinstance(content, list) else []
    return (
        message.get("role") == "tool"
        or message.get("type") == "function_call_output"
        or any(isinstance(block, dict) and block.get("type") == "tool_result" for block in blocks)
    )
