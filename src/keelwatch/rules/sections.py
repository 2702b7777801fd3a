"""Building blocks for the models of configuration files."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainValidator,
    ValidationError,
    WithJsonSchema,
    model_validator,
)
from pydantic_core import InitErrorDetails, PydanticCustomError

from keelwatch.rules.spelling import suggest
from keelwatch.rules.units import parse_duration

MAX_DURATION = 366 * 86400

SeverityName = Literal["info", "warning", "major", "critical"]
SEVERITIES: tuple[SeverityName, ...] = get_args(SeverityName)


def is_at_least(severity: str, threshold: str) -> bool:
    return SEVERITIES.index(severity) >= SEVERITIES.index(threshold)


def lower_keys(written: Any) -> dict[str, Any]:
    """For looking into a section before it is validated. Empty if it is not a mapping."""
    return {key.lower(): v for key, v in written.items()} if isinstance(written, dict) else {}


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _duration(value: Any) -> float:
    seconds = parse_duration(str(value))
    if seconds > MAX_DURATION:
        raise ValueError(f"{value} is longer than a year")
    return seconds


AnyCase = BeforeValidator(_lower)
Listed = BeforeValidator(_listed)
Severity = Annotated[SeverityName, AnyCase]
Duration = Annotated[
    float, PlainValidator(_duration), WithJsonSchema({"type": "string", "examples": ["30s", "5m"]})
]
OneOrMore = Annotated[
    tuple[str, ...],
    Listed,
    WithJsonSchema({"type": ["string", "number", "boolean", "array"]}),
]


class Section(BaseModel):
    """Keys may be in any letter case. An empty one is left out, and an unknown one refused.

    A subclass that must see the keys as they were written needs a "wrap" validator, not "before".
    """

    model_config = ConfigDict(
        frozen=True,
        use_attribute_docstrings=True,
        defer_build=True,
        hide_input_in_errors=True,
        json_schema_extra={"additionalProperties": False},
    )

    @model_validator(mode="wrap")
    @classmethod
    def _check_keys(cls, data: Any, validate: Callable[[Any], Self]) -> Self:
        if not isinstance(data, dict):
            return validate(data)
        known = [field.alias or name for name, field in cls.model_fields.items()]
        given: dict[str, Any] = {}
        errors: list[InitErrorDetails] = []
        meant: list[str] = []
        for key, value in data.items():
            if key.lower() in given:
                errors.append(_key_error(key, f"{key.lower()!r} is set twice. Remove one"))
            elif key.lower() not in known:
                meant.append(suggest(key.lower(), known))
                errors.append(_key_error(key, f"unknown key {key!r}. {meant[-1]}"))
            # A blank `incidents` is kept, to be refused: it could mean no rules or the built-in.
            elif value is not None or key.lower() == "incidents":
                given[key.lower()] = value
        try:
            section = validate(given)
        except ValidationError as error:
            if not errors:
                raise
            for details in error.errors():
                # A misspelt key is one mistake, not also a missing key.
                if details["type"] == "missing" and f"Did you mean {details['loc'][0]!r}?" in meant:
                    continue
                if details["type"] == "unknown_key":
                    errors.append(_key_error(details["loc"], details["msg"]))
                else:
                    errors.append(details)  # type: ignore[arg-type]
        if errors:
            raise ValidationError.from_exception_data(cls.__name__, errors)
        return section


def _key_error(path: str | tuple[int | str, ...], message: str) -> InitErrorDetails:
    error = PydanticCustomError("unknown_key", "{message}", {"message": message})
    return InitErrorDetails(type=error, loc=(path,) if isinstance(path, str) else path, input=None)
