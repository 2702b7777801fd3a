"""One module for each vocabulary that spans are written in."""

from keelwatch.ingest.otlp.dialects import adk, genai, openinference, openllmetry, shipit, vercel
from keelwatch.ingest.otlp.spans import Span
from keelwatch.runs.events import Event


def read_span(span: Span) -> list[Event]:
    """The span's events, the main one first. There are none for a span that is not an agent's."""
    attributes = span.attributes
    if "openinference.span.kind" in attributes:
        return openinference.read(span)
    if "ai.operationId" in attributes:
        return vercel.read(span)
    if shipit.MARK in attributes:
        return shipit.read(span)
    if not openllmetry.MARKS.isdisjoint(attributes):
        return openllmetry.read(span)
    if span.scope == adk.SCOPE or "gcp.vertex.agent.event_id" in attributes:
        return adk.read(span)
    return genai.read(span)
