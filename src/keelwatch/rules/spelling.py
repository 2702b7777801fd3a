"""Suggestions for a name that is not known."""

from collections.abc import Iterable
from difflib import get_close_matches

_MOST_LISTED = 16


def suggest(word: str, known: Iterable[str]) -> str:
    names = list(known)
    containing = [name for name in names if len(word) > 3 and word in name]
    close = get_close_matches(word, names, n=1, cutoff=0.7) or get_close_matches(
        word, containing, n=1, cutoff=0
    )
    if not close and len(names) > _MOST_LISTED:
        close = get_close_matches(word, names, n=1, cutoff=0)
    if close:
        return f"Did you mean {close[0]!r}?"
    return f"Use one of: {', '.join(names)}" if names else "None is defined"
