"""The `retention` section."""

import re
from math import inf
from typing import Annotated, Any

from pydantic import Field, PlainValidator, ValidationInfo, WithJsonSchema, field_validator

from keelwatch.rules.sections import Section
from keelwatch.rules.units import parse_duration

_NO_LIMIT = ("forever", "unlimited")
_SIZE = re.compile(r"([0-9]{1,12}(?:\.[0-9]+)?) ?([kmgt])(i?)b?")
_DEFAULTS = {
    "content": {"keep": "14d", "max_size": "20GB"},
    "events": {"keep": "45d", "max_size": "20GB"},
    "runs": {"keep": "90d", "max_size": "10GB"},
    "rollups": {"keep": "forever", "max_size": "5GB"},
    "incidents": {"keep": "400d"},
    "releases": {"keep": "400d"},
    "audit": {"keep": "400d"},
}


def _seconds(value: Any) -> float:
    return inf if str(value).lower() in _NO_LIMIT else parse_duration(str(value))


def _bytes(value: Any) -> float:
    text = str(value).strip().lower()
    if text in _NO_LIMIT:
        return inf
    if not (size := _SIZE.fullmatch(text)):
        raise ValueError(f"{value!r} is not a size. Write it like 500MB, 20GB or unlimited")
    number, prefix, is_binary = size.groups()
    return float(number) * float((1024 if is_binary else 1000) ** (1 + "kmgt".index(prefix)))


_AS_TEXT = WithJsonSchema({"type": "string"})


class AgeLimit(Section):
    keep: Annotated[float, PlainValidator(_seconds), _AS_TEXT] = inf
    """Such as 30d, or forever."""

    def cutoff(self, now: float) -> float:
        """What is older than this may go."""
        return max(0.0, now - self.keep)


class Limits(AgeLimit):
    """The oldest go first, when either limit is passed."""

    max_size: Annotated[float, PlainValidator(_bytes), _AS_TEXT] = inf
    """Such as 20GB, or unlimited."""


def _default() -> Any:
    return Field(default_factory=dict, validate_default=True)


class Retention(Section):
    """For the whole store, whichever project the data belongs to."""

    content: Limits = _default()
    """Arguments, results and messages."""
    events: Limits = _default()
    runs: Limits = _default()
    rollups: Limits = _default()
    """What rates and charts are read from."""
    incidents: AgeLimit = _default()
    """Resolved ones, with their timelines and messages; silences and holds that have ended."""
    releases: AgeLimit = _default()
    """With their rollbacks and evaluations."""
    audit: AgeLimit = _default()
    """The audit log, and tokens that have expired."""

    @field_validator("*", mode="before", json_schema_input_type=Limits | str)
    @classmethod
    def _fills_in_defaults(cls, given: Any, info: ValidationInfo) -> Any:
        """A bare age stands for `keep`, and a limit that is left out keeps its default."""
        given = {"keep": given} if isinstance(given, str) else given
        if not isinstance(given, dict):
            return given
        named = {key.lower(): value for key, value in given.items() if value is not None}
        return _DEFAULTS[str(info.field_name)] | named
