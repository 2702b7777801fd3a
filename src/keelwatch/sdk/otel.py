"""Marks the OpenTelemetry data of a run that the SDK reports, so that it is not counted twice."""

import sys
from collections.abc import Callable
from contextlib import suppress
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
        if _is_new(provider, "add_span_processor"):
            provider.add_span_processor(_processor(sdk.SpanProcessor, on_start))
    for package in ("logs", "_logs"):  # Its name before OpenTelemetry 1.46.
        sdk, api = (sys.modules.get(f"opentelemetry.{part}{package}") for part in ("sdk.", ""))
        if sdk and api and _is_new(logs := api.get_logger_provider(), "add_log_record_processor"):
            # Exporting processors copy a record as they get it, and no public call puts ours first.
            with suppress(AttributeError):
                chain = logs._multi_log_record_processor
                marker = _processor(sdk.LogRecordProcessor, on_emit)
                chain._log_record_processors = (marker, *chain._log_record_processors)


def _is_new(provider: Any, adder: str) -> bool:
    """False too for the stand-in that OpenTelemetry gives until a provider is set."""
    if not hasattr(provider, adder) or provider in _marked_providers:
        return False
    _marked_providers.add(provider)
    return True


def _processor(kind: type, hook: Callable[..., None]) -> Any:
    methods = {hook.__name__: hook, "shutdown": _do_nothing, "force_flush": _do_nothing}
    return type("KeelwatchMarker", (kind,), methods)()


def _do_nothing(*_: object, **__: object) -> bool:
    return True
