"""Turns log records into events: evaluations, and the content that spans leave out."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from xxhash import xxh3_64_hexdigest

from keelwatch.ingest.batch import InvalidEventError, checked_time
from keelwatch.ingest.otlp import meanings, overrides
from keelwatch.ingest.otlp.dialects import genai
from keelwatch.ingest.otlp.spans import Attributes, LogRecord, first, mapping, name, parsed, under
from keelwatch.ingest.otlp.traces import MISSHAPEN, identify
from keelwatch.runs.events import Event, Message, Usage
from keelwatch.runs.halves import arguments_half, result_half

_PROMPTS = {"gen_ai.system.message", "gen_ai.user.message"}


def translate(
    records: Iterable[LogRecord | InvalidEventError], now: float
) -> Iterator[Event | InvalidEventError]:
    """The events, and one error for each bad record."""
    for record in records:
        if isinstance(record, InvalidEventError):
            yield record
            continue
        try:
            yield from _events_of(record, now)
        except MISSHAPEN as error:
            yield InvalidEventError(None, f"{record.name[:80] or 'log record'}: {str(error)[:200]}")


def _events_of(record: LogRecord, now: float) -> list[Event]:
    own = record.resource.own | under("keelwatch.", record.attributes)
    called = str(record.name or record.attributes.get("event.name") or "")
    if overrides.is_skipped(own) or not (
        called.startswith("gen_ai.") or overrides.has_own_event(own)
    ):
        return []
    run_id = record.trace_id or name(own.get("run_id"))
    if run_id is None:
        raise InvalidEventError("traceId", "is needed to find the run, or else keelwatch.run_id")

    at = checked_time(record.time_ns / 1e9, now) if record.time_ns else now
    key = _digest(record.span_id, called, record.time_ns, record.attributes, record.body)
    facts = mapping(record.body) | record.attributes
    events = list(_read(record, called, facts, run_id, key))
    for event in events:
        event.time, event.agent = at, name(facts.get("gen_ai.agent.name"))
    if own:
        events = overrides.apply(own, events, run_id, key, at)
    identify(events, record.resource, record.attributes)
    return events


def _read(
    record: LogRecord, called: str, facts: Attributes, run_id: str, key: str
) -> Iterator[Event]:
    if called == meanings.EVALUATION:
        if score := meanings.score(run_id, key, record.time_ns, facts):
            yield score
        elif not facts.get("error.type"):
            raise ValueError("needs gen_ai.evaluation.name and a gen_ai.evaluation.score.value")
    elif called in _PROMPTS and facts.get("content"):
        # Every later call logs the conversation again.
        said = [{"role": called.split(".")[1], "content": facts["content"]}]
        yield Message(run_id=run_id, id=_digest(said), input=said)
    elif called == "gen_ai.tool.message" and (call_id := _call_id(facts)):
        yield result_half(run_id, call_id, parsed(facts.get("content")))
    elif called == "gen_ai.choice" and (answer := parsed(facts.get("message"))):
        yield Message(run_id=run_id, id=key, output=answer)
        yield from _halves(run_id, mapping(answer).get("tool_calls"))
    elif called == genai.DETAILS:
        yield from _details(record, facts, run_id, key)

    if (call_id := _call_id(facts) or record.span_id) and called != "gen_ai.tool.message":
        if (args := facts.get("gen_ai.tool.call.arguments")) is not None:
            yield arguments_half(run_id, call_id, name(facts.get("gen_ai.tool.name")), parsed(args))
        if (result := facts.get("gen_ai.tool.call.result")) is not None:
            yield result_half(run_id, call_id, parsed(result))


def _details(record: LogRecord, facts: Attributes, run_id: str, key: str) -> Iterator[Event]:
    asked, answer = (parsed(facts.get(f"gen_ai.{side}.messages")) for side in ("input", "output"))
    if asked or answer:
        yield Message(run_id=run_id, id=key, input=asked, output=answer)
        for message in (*(asked or ()), *(answer or ())):
            parts = mapping(message).get("parts")
            yield from _halves(run_id, parts, with_requests=message in (answer or ()))
    if any(tokens := genai.tokens(facts)):
        # Its span, if that is exported too, carries the same usage.
        usage = Usage(run_id=run_id, id=f"{key}:usage", source=record.span_id or key)
        meanings.meter(usage, genai.model(facts), genai.provider(facts), tokens)
        yield usage


def _halves(run_id: str, parts: Any, *, with_requests: bool = True) -> Iterator[Event]:
    """Requests in the history are left out: they may be those of an earlier run."""
    for part in map(mapping, parts if isinstance(parts, list) else ()):
        request = mapping(part.get("function")) or part
        if not (call_id := _call_id(part)):
            continue
        if part.get("type") == "tool_call_response":
            yield result_half(run_id, call_id, parsed(first(part, "response", "result")))
        elif with_requests and (args := request.get("arguments")) is not None:
            yield arguments_half(run_id, call_id, name(request.get("name")), parsed(args))


def _call_id(facts: Attributes) -> str | None:
    call_id = name(first(facts, "gen_ai.tool.call.id", "id"))
    return call_id and call_id[:200]


def _digest(*parts: Any) -> str:
    return xxh3_64_hexdigest(msgspec.json.encode(parts, order="sorted"))
