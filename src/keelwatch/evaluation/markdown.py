"""Markdown for a pipeline's summary, in which names and answers stay plain text."""

import re
from collections.abc import Iterable, Sequence

_SPECIAL = re.compile(r"[\\`*\[\]<>|&~#$!]|(?<!\w)_|_(?!\w)|:(?=//)")


def escape(text: str) -> str:
    return _SPECIAL.sub(r"\\\g<0>", " ".join(text.split()))


def heading(text: str) -> str:
    return f"### {escape(text)}"


def bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {escape(item)}" for item in items)


def table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = (headings, ["---"] * len(headings), *rows) if rows else ()
    return "\n".join(f"| {' | '.join(map(escape, line))} |" for line in lines)


def document(*parts: str) -> str:
    return "\n\n".join(filter(None, parts)) + "\n"
