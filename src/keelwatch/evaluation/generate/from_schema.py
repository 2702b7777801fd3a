"""Seeded inputs that a JSON Schema accepts, often at its limits."""

import json
import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from math import ceil, floor
from random import Random
from typing import Any
from uuid import UUID

from jsonschema import Draft202012Validator, SchemaError
from jsonschema.validators import validator_for
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012
from rstr.xeger import Xeger

_TRIES = 200
_DEEP, _TOO_DEEP = 4, 16
_MOST_VALUES = 5000
_LONGEST_TEXT = 10_000
_WORDS = "order refund late parcel invoice Zoë 東京 please cancel O'Brien account twice".split()  # noqa: SIM905
_TYPE_HINTS = {"properties": "object", "items": "array", "minimum": "number", "maximum": "number"}


class UnusableSchemaError(Exception):
    pass


class _GaveUpError(Exception):
    pass


class SchemaSampler:
    def __init__(self, schema: Any, random: Random) -> None:
        if not isinstance(schema, dict) or not isinstance(schema.get("$schema", ""), str):
            raise UnusableSchemaError("a schema is a JSON object")
        kind = validator_for(schema, Draft202012Validator)
        try:
            kind.check_schema(schema)
        except SchemaError as error:
            raise UnusableSchemaError(f"{error.json_path}: {error.message}") from None
        # With a registry of its own, no reference is fetched from the network.
        self._validator = kind(schema, registry=Registry())
        self._resolver = Registry().resolver_with_root(DRAFT202012.create_resource(schema))
        self._schema, self._random, self._values_left = schema, random, 0

    def distinct(self, count: int) -> Iterator[Any]:
        """Fewer if the schema allows few values."""
        seen: set[str] = set()
        misses = 0
        while len(seen) < count and misses < _TRIES:
            value = self._invent()
            misses += 1
            if (text := json.dumps(value)) not in seen:
                seen.add(text)
                misses = 0
                yield value

    def _invent(self) -> Any:
        problem = "it asks for too large or too deep a value"
        for _ in range(_TRIES):
            self._values_left = _MOST_VALUES
            try:
                value = self._value(self._schema, 0)
                error = next(self._validator.iter_errors(value), None)
            except _GaveUpError:
                continue
            except Unresolvable as missing:
                raise UnusableSchemaError(f"{missing.ref} is not in this file") from None
            if error is None and value is not None:
                return value
            problem = f"{error.json_path}: {error.message[:200]}" if error else "it gives only null"
        raise UnusableSchemaError(f"no value was found that fits ({problem}). Add 'examples' there")

    def _value(self, schema: Any, depth: int) -> Any:
        self._values_left -= 1
        if depth > _TOO_DEEP or self._values_left < 0:
            raise _GaveUpError
        random, schema = self._random, self._flattened(schema, depth)
        if "const" in schema:
            return schema["const"]
        if schema.get("enum"):
            return random.choice(schema["enum"])
        if schema.get("examples") and random.random() < 0.7:
            return random.choice(schema["examples"])
        hinted = next((kind for key, kind in _TYPE_HINTS.items() if key in schema), "string")
        kinds = schema.get("type", hinted)
        makers: dict[str, Callable[[], Any]] = {
            "object": lambda: self._object(schema, depth + 1),
            "array": lambda: self._array(schema, depth + 1),
            "string": lambda: self._string(schema),
            "integer": lambda: round(self._number(schema, 1)),
            "number": lambda: self._number(schema, 0.01),
            "boolean": lambda: random.random() < 0.5,
        }
        return makers.get(random.choice(kinds) if isinstance(kinds, list) else kinds, type(None))()

    def _flattened(self, schema: Any, depth: int) -> dict[str, Any]:
        """With references followed, one of any alternatives chosen, and all parts merged."""
        if not isinstance(schema, dict):
            return {}
        if depth > _TOO_DEEP:
            raise _GaveUpError
        parts = list(schema.get("allOf", ()))
        parts += [self._random.choice(schema[key]) for key in ("anyOf", "oneOf") if key in schema]
        if "$ref" in schema:
            parts.append(self._resolver.lookup(schema["$ref"]).contents)
        merged = dict(schema)
        for part in (self._flattened(part, depth + 1) for part in parts):
            joined = {
                "properties": part.get("properties", {}) | merged.get("properties", {}),
                "required": [*part.get("required", ()), *merged.get("required", ())],
            }
            merged = part | merged | {key: value for key, value in joined.items() if value}
        return merged

    def _object(self, schema: dict[str, Any], depth: int) -> dict[str, Any]:
        required = schema.get("required", ())
        properties = schema.get("properties", {})
        return {
            name: self._value(properties.get(name), depth)
            for name in dict.fromkeys([*properties, *required])
            if name in required or (depth < _DEEP and self._random.random() < 0.6)
        }

    def _array(self, schema: dict[str, Any], depth: int) -> list[Any]:
        leading, least = schema.get("prefixItems", []), int(schema.get("minItems", 0))
        if least > self._values_left:
            raise _GaveUpError
        most = max(least, min(int(schema.get("maxItems", least + 3)), least + 3))
        length = max(len(leading), self._random.randint(least, most if depth < _DEEP else least))
        return [
            self._value(leading[n] if n < len(leading) else schema.get("items"), depth)
            for n in range(length)
        ]

    def _number(self, schema: dict[str, Any], finest: float) -> float:
        low = schema.get("minimum", schema.get("exclusiveMinimum"))
        high = schema.get("maximum", schema.get("exclusiveMaximum"))
        low = min(0, (high or 1000) - 1000) if low is None else low
        high = low + 1000 if high is None else high
        step = schema.get("multipleOf", finest if finest == 1 else min(finest, (high - low) / 100))
        if not step or step < 0:
            return float(low)
        first, last = ceil(low / step), floor(high / step)
        first += first * step == schema.get("exclusiveMinimum")
        last -= last * step == schema.get("exclusiveMaximum")
        steps = self._random.choice(
            (first, last, *[self._random.randint(first, max(first, last))] * 3)
        )
        return float(round(steps * step, 10)) if isinstance(step, float) else steps * step

    def _string(self, schema: dict[str, Any]) -> str:
        random = self._random
        if "pattern" in schema:
            try:
                return str(Xeger(random).xeger(schema["pattern"]))
            except (re.error, KeyError, ValueError):
                raise UnusableSchemaError(
                    f"cannot follow the pattern {schema['pattern']}"
                ) from None
        moment = datetime.fromtimestamp(random.randrange(1_600_000_000, 1_900_000_000), UTC)
        formatted = {
            "date": moment.date().isoformat(),
            "date-time": moment.isoformat(),
            "time": moment.timetz().isoformat(),
            "email": f"user{random.randrange(1000)}@example.com",
            "uri": f"https://example.com/{random.randrange(1000)}",
            "hostname": f"host{random.randrange(1000)}.example.com",
            "ipv4": f"192.0.2.{random.randrange(256)}",
            "uuid": str(UUID(int=random.getrandbits(128), version=4)),
        }
        if schema.get("format") in formatted:
            return formatted[schema["format"]]
        least = int(schema.get("minLength", 0))
        if least > _LONGEST_TEXT:
            raise _GaveUpError
        most = max(least, min(int(schema.get("maxLength", least + 60)), _LONGEST_TEXT))
        length = random.choice((least, most, *[random.randint(least, min(most, least + 60))] * 6))
        return " ".join(random.choices(_WORDS, k=length // 2 + 1))[:length]
