"""Marks the OpenTelemetry spans of a run that the SDK reports, so that it is not counted twice."""

import sys
from collections.abc import Callable
from typing import Any
from weakref import WeakSet

SKIP = "keelwatch.skip"

_marked_providers: WeakSet[Any] = WeakSet()


def keep_spans_from_counting(current_run: Callable[[], object], provider: Any = None) -> None:
    """Does nothing, and imports nothing, in an agent that has not loaded OpenTelemetry."""
    if "opentelemetry.sdk.trace" not in sys.modules:
        return
    from opentelemetry.trace import get_tracer_provider

    provider = provider or get_tracer_provider()
    if not hasattr(provider, "add_span_processor") or provider in _marked_providers:
        return
    from opentelemetry.sdk.trace import SpanProcessor

    class Marker(SpanProcessor):
        def on_start(self, span: Any, parent_context: Any = None) -> None:
            if current_run():
                span.set_attribute(SKIP, True)

    _marked_providers.add(provider)
    provider.add_span_processor(Marker())
