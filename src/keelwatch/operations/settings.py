"""The `retention` section."""

import re
from math import inf
from typing import Annotated, Any

from pydantic import Field, PlainValidator, WithJsonSchema, field_validator

from keelwatch.rules.sections import Section
from keelwatch.rules.units import parse_duration

_DAY, _GB = 86400.0, 10**9
_NO_LIMIT = ("forever", "unlimited")
_SIZE = re.compile(r"([0-9]{1,12}(?:\.[0-9]+)?) ?([kmgt])(i?)b?")


def _age(value: Any) -> float:
    return inf if str(value).lower() in _NO_LIMIT else parse_duration(str(value))


def _size(value: Any) -> float:
    text = str(value).strip().lower()
    if text in _NO_LIMIT:
        return inf
    if not (size := _SIZE.fullmatch(text)):
        raise ValueError(f"{value!r} is not a size. Write it like 500MB, 20GB or unlimited")
    return float(size[1]) * float((1024 if size[3] else 1000) ** (1 + "kmgt".index(size[2])))


class Keep(Section):
    """The oldest go first, when either limit is passed. One that is left out keeps its default."""

    keep: Annotated[float, PlainValidator(_age), WithJsonSchema({"type": "string"})] | None = None
    """Such as 30d, or forever."""
    max_size: Annotated[float, PlainValidator(_size), WithJsonSchema({"type": "string"})] | None = (
        None
    )
    """Such as 20GB, or unlimited."""


_DEFAULTS = {
    "content": (14 * _DAY, 20 * _GB),
    "events": (45 * _DAY, 20 * _GB),
    "runs": (90 * _DAY, 10 * _GB),
    "rollups": (inf, 5 * _GB),
}


class Retention(Section):
    """For the whole store, whichever project the data belongs to."""

    content: Keep = Field(default_factory=Keep)
    events: Keep = Field(default_factory=Keep)
    runs: Keep = Field(default_factory=Keep)
    rollups: Keep = Field(default_factory=Keep)

    @field_validator("*", mode="before", json_schema_input_type=Keep | str)
    @classmethod
    def _allows_a_bare_age(cls, limits: Any) -> Any:
        return {"keep": limits} if isinstance(limits, str) else limits

    def limits(self, kind: str) -> tuple[float, float]:
        """In seconds and in bytes."""
        given, (age, size) = getattr(self, kind), _DEFAULTS[kind]
        return (
            age if given.keep is None else given.keep,
            size if given.max_size is None else given.max_size,
        )
