"""Splits a file into its JSON values: one a line, indented one after another, or in an array."""

import json
import re
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterator
from io import BufferedIOBase
from itertools import chain, islice
from typing import TypeAlias

import msgspec

from keelwatch.ingest.batch import InvalidEventError

# A value has to be held whole, and takes several times its size to translate.
MAX_VALUE_BYTES = 256 * 2**20

# A value's first line and its text, or what is wrong at that line.
Value: TypeAlias = tuple[int, bytes | InvalidEventError]

_TOO_LARGE = f"over {MAX_VALUE_BYTES >> 20} MiB in one piece. Write it with a value on each line"
_BETWEEN_VALUES = re.compile(r"[\s,\[\]]*")
_decode = json.JSONDecoder(strict=False).raw_decode


def values(file: BufferedIOBase) -> Iterator[Value]:
    lines = enumerate(iter(lambda: file.readline(MAX_VALUE_BYTES + 1), b""), start=1)
    stripped = ((number, line.removeprefix(BOM_UTF8).strip()) for number, line in lines)
    filled = ((number, line) for number, line in stripped if line)
    head = list(islice(filled, 2))
    if head and head[0][1].startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        yield 1, InvalidEventError(None, "the file is UTF-16. Save it as UTF-8")
    elif len(head) == 2 and _opens_a_document(head[0][1], head[1][1]):
        (start, first), (number, second) = head
        text = b"%b%b%b\n" % (first, b"\n" * (number - start), second)
        yield from _in_document(start, text + file.read(MAX_VALUE_BYTES))
    else:
        for number, line in chain(head, filled):
            if len(line) > MAX_VALUE_BYTES:
                yield number, InvalidEventError(None, _TOO_LARGE)
                return
            # Some editors end lines with a carriage return alone.
            is_several = line.startswith(b"[") or b"\r" in line
            yield from _in_document(number, line) if is_several else [(number, line)]


def _opens_a_document(first: bytes, second: bytes) -> bool:
    """And is not a line of JSON Lines that was cut short."""
    is_open = "truncated" in _fault(first)
    return is_open and (first.startswith(b"[") or bool(_fault(second)))


def _fault(line: bytes) -> str:
    try:
        msgspec.json.decode(line, type=msgspec.Raw)
    except (ValueError, RecursionError) as error:
        return str(error)
    return ""


def _in_document(line: int, document: bytes) -> Iterator[Value]:
    if len(document) > MAX_VALUE_BYTES:
        yield line, InvalidEventError(None, _TOO_LARGE)
        return
    # Bytes that are not UTF-8 pass through, to be refused with the one value that holds them.
    text, first_line, start, end = document.decode(errors="surrogateescape"), line, 0, 0
    while (gap := _BETWEEN_VALUES.match(text, end)) and gap.end() < len(text):
        line += text.count("\n", start, gap.end())
        start = gap.end()
        try:
            _, end = _decode(text, start)
        except (ValueError, RecursionError) as error:
            at = first_line + error.lineno - 1 if isinstance(error, json.JSONDecodeError) else line
            reason = getattr(error, "msg", error)
            yield at, InvalidEventError(None, f"not valid JSON from here on: {reason}")
            return
        yield line, text[start:end].encode(errors="surrogateescape")
    if text.startswith("[") and not text.rstrip().endswith("]"):
        yield line, InvalidEventError(None, "the array is never closed, so some may be missing")
