"""Hides secrets in what agents send. Patterns run on RE2, so each takes linear time."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import msgspec
import re2

MASK = "[masked]"

_SECRET_NAME = (
    r"(?i:pass(?:word|wd|phrase)|secret(?:[_-]?(?:access[_-]?)?key)?|(?:api|private)[_-]?key"
    r"|(?:access|auth|api|refresh|session|bot|id)[_-]?token)"
)
_TOKENS = (
    r"sk-(?:ant-|proj-|svcacct-|or-)[\w-]{16,}",
    r"sk-[A-Za-z0-9]{20,}",
    r"[sr]k_(?:live|test)_[A-Za-z0-9]{16,}",
    r"(?:AKIA|ASIA)[A-Z0-9]{16}",
    r"AIza[\w-]{35}",
    r"gh[pousr]_[A-Za-z0-9]{30,}",
    r"github_pat_\w{30,}",
    r"glpat-[\w-]{20,}",
    r"(?:hf|npm|gsk)_[A-Za-z0-9]{30,}",
    r"xox[abeprs]-[\w-]{10,}",
    r"xapp-[\w-]{10,}",
    r"whsec_[\w+/=]{16,}",
    r"kw_[0-9a-f]{48}",
    r"eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]*",
    r"https://hooks\.slack\.com/services/[\w/]+",
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*(?:-----END [A-Z ]*PRIVATE KEY-----)?",
)
# Each has a first group that stays, so that a reader can tell what was there.
_AFTER_A_LABEL = (
    r"((?i:bearer) )[\w.~+/=-]{16,}",
    r"((?i:authorization)[\\\"']*\s*[:=]\s*[\\\"']*(?i:basic|token) )[\w+/=-]{8,}",
    r"([a-z]://[^\s:/@\"]*:)[^\s/@\"]+(@)",
    rf"({_SECRET_NAME}\\*[\"']?\s*[:=]\s*\\*[\"'])[^\"'\\]+",
    rf"({_SECRET_NAME}(?:=|: ))[^\s\"'&,;\\]{{6,}}",
)


def compile_pattern(pattern: str) -> Any:
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")
        raise ValueError(f"this is not a pattern that RE2 can run: {reason}") from None


class Masker:
    def __init__(self, own_patterns: Sequence[str], *, built_in: bool) -> None:
        self._own = [compile_pattern(pattern) for pattern in own_patterns]
        self._built_in = built_in
        if built_in:
            self._tokens = compile_pattern(
                "|".join(rf"\b{p}" if p[0].isalpha() else p for p in _TOKENS)
            )
            self._labelled = [compile_pattern(pattern) for pattern in _AFTER_A_LABEL]
            self._secret_name = compile_pattern(rf"{_SECRET_NAME}$|^(?i:authorization)$")
            in_json = rf"(?:{_SECRET_NAME}|(?i:authorization))\\*[\"']?(?:\s|\\[nt])*[:=]"
            self._any = re2.Set.SearchSet()
            for pattern in (*_TOKENS, *_AFTER_A_LABEL[:3], in_json):
                self._any.Add(pattern)
            self._any.Compile()

    def might_change(self, text: bytes) -> bool:
        """One quick pass over any amount of text or JSON. Most of it holds no secret."""
        # A user's pattern may be anchored, or span characters that JSON escapes.
        return bool(self._own) or (self._built_in and self._any.Match(text) is not None)

    def mask_text(self, text: str) -> str:
        for pattern in self._own:
            text = pattern.sub(MASK, text)
        if self._built_in and self._any.Match(text):
            text = self._tokens.sub(MASK, text)
            for pattern in self._labelled:
                text = pattern.sub(lambda found: MASK.join((*found.groups(), "")[:2]), text)
        return text

    def mask_json(self, encoded: bytes) -> bytes:
        if not self.might_change(encoded):
            return encoded
        return msgspec.json.encode(self._mask_value(msgspec.json.decode(encoded)))

    def _mask_value(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.mask_text(value)
        if isinstance(value, list):
            return [self._mask_value(item) for item in value]
        if isinstance(value, dict):
            return {self.mask_text(key): self.mask_field(key, item) for key, item in value.items()}
        if self._own and type(value) in (int, float) and self.mask_text(str(value)) != str(value):
            return self.mask_text(str(value))
        return value

    def mask_field(self, name: str, value: Any) -> Any:
        is_scalar = type(value) in (str, int) and value != ""
        if is_scalar and self._built_in and self._secret_name.search(name):
            return MASK
        return self._mask_value(value)


@lru_cache(maxsize=64)
def masker(own_patterns: tuple[str, ...], built_in: bool) -> Masker:
    return Masker(own_patterns, built_in=built_in)
