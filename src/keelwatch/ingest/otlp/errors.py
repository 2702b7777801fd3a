"""What a span's exception means. Frameworks also raise to pause, to hand over and to stop."""

import re

from keelwatch.ingest.otlp.spans import Span
from keelwatch.runs.endings import STEP_LIMIT
from keelwatch.runs.events import FinishStatus

_PAUSES = {"GraphInterrupt", "NodeInterrupt", "ApprovalRequired", "CallDeferred"}
_CONTROL_FLOW = {"ParentCommand", "GeneratorExit"}
_CANCELLATIONS = {"CancelledError", "KeyboardInterrupt", "AbortError"}
_STEP_LIMIT = re.compile(
    r"GraphRecursionError|LlmCallsLimitExceeded|UsageLimitExceeded(?!.{0,80}tokens_limit)"
    r"|CallLimitExceeded|Max ?(?:Turns|Steps|Iterations)|Recursion limit of \d|after max_iters",
    re.IGNORECASE,
)
_LEADING_NAME = re.compile(r"\w*")
_TRACEBACK = "Traceback (most recent call last)"


def is_pause(span: Span) -> bool:
    if span.failure is None and not span.events:
        return False
    return _exception_name(span) in _PAUSES


def error_of(span: Span) -> str | None:
    """The same words for the same failure, so that a loop of failing calls can be seen."""
    if span.failure is None and not span.attributes.get("error.type"):
        return None
    kind = _exception_name(span)
    if kind in _PAUSES or kind in _CONTROL_FLOW:
        return None
    message = str(span.event("exception").get("exception.message") or span.failure or "")
    message = message.partition(_TRACEBACK)[0].strip()
    if kind and message and not message.startswith(kind):
        return f"{kind}: {message}"
    return message or kind or "error"


def outcome_of(span: Span) -> tuple[FinishStatus, str | None]:
    error = error_of(span)
    if error is None:
        cancelled_by = span.attributes.get("strands.cancellation.type")
        return ("cancelled", str(cancelled_by)) if cancelled_by else ("completed", None)
    if _exception_name(span) in _CANCELLATIONS:
        return "cancelled", error
    return "failed", STEP_LIMIT if _STEP_LIMIT.search(error, 0, 200) else error


def _exception_name(span: Span) -> str:
    kind = span.event("exception").get("exception.type") or span.attributes.get("error.type")
    if kind:
        return str(kind).rpartition(".")[2]
    named = _LEADING_NAME.match(span.failure or "")
    return named[0] if named else ""
