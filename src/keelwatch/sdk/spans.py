"""Marks the OpenTelemetry data of a run that the SDK reports, so that it is not counted twice."""

import sys
from collections.abc import Callable
from typing import Any
from weakref import WeakSet

SKIP = "keelwatch.skip"

_marked_providers: WeakSet[Any] = WeakSet()


def keep_spans_from_counting(current_run: Callable[[], object], provider: Any = None) -> None:
    """Does nothing, and imports nothing, in an agent that has not loaded OpenTelemetry."""

    def on_start(_: object, span: Any, parent_context: object = None) -> None:
        if current_run():
            span.set_attribute(SKIP, True)

    def on_emit(_: object, emitted: Any) -> None:
        if current_run():
            record = emitted.log_record
            record.attributes = {**(record.attributes or {}), SKIP: True}

    if sdk := sys.modules.get("opentelemetry.sdk.trace"):
        provider = provider or sys.modules["opentelemetry.trace"].get_tracer_provider()
        _add(provider, "add_span_processor", sdk.SpanProcessor, on_start)
    for package in ("logs", "_logs"):  # Its name before OpenTelemetry 1.46.
        sdk, api = (sys.modules.get(f"opentelemetry.{part}{package}") for part in ("sdk.", ""))
        if sdk and api:
            _add(
                api.get_logger_provider(),
                "add_log_record_processor",
                sdk.LogRecordProcessor,
                on_emit,
            )
            break


def _add(provider: Any, adder: str, kind: type, hook: Callable[..., None]) -> None:
    if hasattr(provider, adder) and provider not in _marked_providers:
        _marked_providers.add(provider)
        methods = {hook.__name__: hook, "shutdown": _at_once, "force_flush": _at_once}
        getattr(provider, adder)(type("KeelwatchMarker", (kind,), methods)())


def _at_once(*_: object, **__: object) -> bool:
    return True
