"""Reads a file of any supported format. Each JSON value in it says for itself which it is."""

import gzip
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from io import BufferedIOBase
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw
from xxhash import xxh3_64_hexdigest

from keelwatch.api.errors import UndecodableError
from keelwatch.ingest import native
from keelwatch.ingest.batch import InvalidEventError, is_end_of_trace
from keelwatch.ingest.files import atif
from keelwatch.ingest.files.values import MAX_VALUE_BYTES, values
from keelwatch.ingest.otlp.decoders import decode_logs, decode_traces
from keelwatch.runs.events import Event
from keelwatch.shipit.stream import Stream

_ABSENT = Raw()
_GZIP_MAGIC = b"\x1f\x8b"
_PROTOBUF_SUFFIXES = {".pb", ".binpb"}
_LENGTH_BYTES = 4
_UNKNOWN_FORMAT = "not a Keelwatch event, OTLP JSON, a shipit-agent event or an ATIF trajectory"


class Entry(NamedTuple):
    """An event, or what is wrong. The line is None where it is about the file as a whole."""

    line: int | None
    item: Event | InvalidEventError

    def place(self, path: Path) -> str:
        return f"{path}:{self.line}" if self.line else str(path)


class _Marks(msgspec.Struct):
    """The keys by which formats are known."""

    run_id: Raw = _ABSENT
    type: Raw = _ABSENT
    payload: Raw = _ABSENT
    steps: Raw = _ABSENT
    batches: Raw = _ABSENT
    spans: Raw = msgspec.field(default=_ABSENT, name="resourceSpans")
    logs: Raw = msgspec.field(default=_ABSENT, name="resourceLogs")
    metrics: Raw = msgspec.field(default=_ABSENT, name="resourceMetrics")
    resource_spans: Raw = _ABSENT
    resource_logs: Raw = _ABSENT
    result: Raw = _ABSENT
    trace: Raw = _ABSENT


class _ShipitEvent(msgspec.Struct):
    type: str
    payload: dict[str, Any]
    timestamp: float | datetime
    message: str | None = None


def read_file(path: Path, on_progress: Callable[[int], object] | None = None) -> Iterator[Entry]:
    """The file's events, each with an id that is the same every time, so that none counts twice.

    It raises nothing: a file that cannot be read is one more problem. `on_progress` is told how
    many more of the file's bytes have been read.
    """
    try:
        with path.open("rb") as stored:
            is_gzipped = stored.peek().startswith(_GZIP_MAGIC)
            file = gzip.GzipFile(fileobj=stored) if is_gzipped else stored
            reader, is_empty, position = _Reader(path.stat().st_mtime), True, 0
            is_protobuf = not _PROTOBUF_SUFFIXES.isdisjoint(map(str.lower, path.suffixes))
            for line, items in reader.protobuf(file) if is_protobuf else reader.json(file):
                is_empty = False
                yield from (Entry(line, item) for item in items)
                if on_progress and stored.seekable() and stored.tell() > position:
                    on_progress(stored.tell() - position)
                    position = stored.tell()
            if is_empty:
                yield Entry(None, InvalidEventError(None, "the file is empty"))
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        yield Entry(None, InvalidEventError(None, f"cannot be read: {reason}"))


_Items = Iterable[Event | InvalidEventError]


def _requests(file: BufferedIOBase) -> Iterator[bytes]:
    """One request, or a Collector's many, each after its length. No request begins with a zero."""
    head = file.read(_LENGTH_BYTES)
    if not head.startswith(b"\0"):
        yield head + file.read(MAX_VALUE_BYTES)
        return
    while head:
        size = int.from_bytes(head)
        body = file.read(min(size, MAX_VALUE_BYTES))
        if len(head) < _LENGTH_BYTES or len(body) < size:
            raise UndecodableError("its last request is cut short")
        yield body
        head = file.read(_LENGTH_BYTES)


class _Reader:
    def __init__(self, saved_at: float) -> None:
        self._now = time.time()
        self._saved_at = min(saved_at, self._now)
        # The stream names only sub-agents, and a run must not be taken for one of them.
        self._shipit = Stream("shipit-agent")
        self._without_id: Counter[str] = Counter()
        self._traced: set[str] = set()

    def protobuf(self, file: BufferedIOBase) -> Iterator[tuple[None, _Items]]:
        try:
            for body in _requests(file):
                yield None, self._traces(body, is_json=False)
        except UndecodableError as error:
            yield None, [InvalidEventError(None, str(error))]

    def json(self, file: BufferedIOBase) -> Iterator[tuple[int, _Items]]:
        for line, value in values(file):
            try:
                yield line, [value] if isinstance(value, Exception) else list(self._read(value))
            except (ValueError, RecursionError, UndecodableError) as error:
                yield line, [InvalidEventError(None, str(error)[:300])]

    def _read(self, value: bytes) -> _Items:
        try:
            marks = msgspec.json.decode(value, type=_Marks)
        except msgspec.ValidationError:
            raise ValueError(_UNKNOWN_FORMAT) from None
        except msgspec.DecodeError:
            try:
                value = native.as_strict_json(value)
                marks = msgspec.json.decode(value, type=_Marks)
            except ValueError:
                return [native.decode_one(value)]  # It says best what is wrong.

        if marks.run_id or (marks.type and not marks.payload):
            return [self._with_id(native.decode_one(value))]
        is_wrapped = (marks.result or marks.trace) and b'"resourceSpans"' in value
        if marks.spans or marks.batches or marks.resource_spans or is_wrapped:
            return self._traces(value, is_json=True)
        if marks.logs or marks.resource_logs:
            return decode_logs(value, is_json=True, now=self._now)
        if marks.payload:
            event = msgspec.json.decode(value, type=_ShipitEvent, strict=False)
            at = event.timestamp
            at = at.timestamp() if isinstance(at, datetime) else at
            return self._shipit.read(event.type, event.message or "", event.payload, at)
        if marks.steps:
            trajectory = msgspec.json.decode(value, type=atif.Trajectory, strict=False)
            return atif.events_of(trajectory, self._saved_at)
        if marks.metrics:
            return []
        raise ValueError(_UNKNOWN_FORMAT)

    def _traces(self, body: bytes, *, is_json: bool) -> _Items:
        """The end of a trace is left out unless it has a run to end."""
        items = list(decode_traces(body, is_json=is_json, now=self._now))
        events = [item for item in items if not isinstance(item, InvalidEventError)]
        self._traced.update(event.run_id for event in events if not is_end_of_trace(event))
        return [i for i in items if isinstance(i, InvalidEventError) or i.run_id in self._traced]

    def _with_id(self, event: Event | InvalidEventError) -> Event | InvalidEventError:
        """Its place in its run is part of the id, because a loop's events are all alike."""
        if not isinstance(event, InvalidEventError) and event.id in (None, ""):
            self._without_id[event.run_id] += 1
            if isinstance(event.time, datetime):
                event.time = event.time.timestamp()
            fingerprint = xxh3_64_hexdigest(msgspec.json.encode(event, order="sorted"))
            event.id = f"{self._without_id[event.run_id]}-{fingerprint}"
        return event
