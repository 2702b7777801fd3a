"""The decoders that the routes hand to the intake. They run in worker processes too."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import re2

from keelwatch.ingest.batch import InvalidEventError
from keelwatch.ingest.otlp import from_json, from_protobuf, logs, traces
from keelwatch.ingest.otlp.spans import Span, Trace
from keelwatch.runs.events import Event

_OWN_KEY = re2.compile(rb"keelwatch\.")


def decode_traces(body: bytes, *, is_json: bool, now: float) -> Iterable[Event | InvalidEventError]:
    sent = _by_trace(from_json.spans(body)) if is_json else from_protobuf.traces(body)
    # One search of the body saves a look at every key of every span.
    return traces.translate(sent, now, has_own=bool(_OWN_KEY.search(body)))


def decode_logs(body: bytes, *, is_json: bool, now: float) -> Iterable[Event | InvalidEventError]:
    records = from_json.log_records(body) if is_json else from_protobuf.log_records(body)
    return logs.translate(records, now)


def _by_trace(spans: Iterable[Span | InvalidEventError]) -> Iterator[Trace]:
    by_trace: dict[str, Trace] = defaultdict(list)
    for span in spans:
        if isinstance(span, InvalidEventError):
            yield [span]
        else:
            by_trace[span.trace_id].append(span)
    yield from by_trace.values()
