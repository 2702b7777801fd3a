"""Quantities as people write them: 500ms, 10s, 80%, 50k, $2.50."""

import re
from decimal import Decimal
from enum import Enum
from math import isfinite


class Kind(Enum):
    """What a value measures. Each is named as an error message would describe it."""

    NUMBER = "a number"
    COUNT = "a count"
    RATIO = "a share"
    DURATION = "a length of time"
    MONEY = "an amount of money"
    TEXT = "text"
    TRUTH = "true or false"


_TIME_UNITS = {
    "0.001": "ms msec millisecond milliseconds",
    "1": "s sec secs second seconds",
    "60": "m min mins minute minutes",
    "3600": "h hr hrs hour hours",
    "86400": "d day days",
    "604800": "w week weeks",
}
_SECONDS = {name: Decimal(size) for size, names in _TIME_UNITS.items() for name in names.split()}
_MULTIPLES = {"": 1, "k": 1000, "K": 1000, "M": 10**6}

_DIGITS = r"(?:[0-9][0-9_]*(?:\.[0-9]+)?|\.[0-9]+)"
_TIME_PART = re.compile(rf"({_DIGITS}) ?([a-z]+) ?", re.IGNORECASE)
_AMOUNT = re.compile(rf"(\$?)({_DIGITS})([kKM]?)")
_PERCENTAGE = re.compile(rf"({_DIGITS}) ?%")
_SPACED_UNIT = "|".join(sorted(_SECONDS, key=len, reverse=True))
# Looser than what `parse_quantity` takes, so that a wrong unit gets a message of its own.
QUANTITY_PATTERN = rf"\$?{_DIGITS}(?: ?%| (?i:{_SPACED_UNIT})\b|[a-zA-Z][a-zA-Z0-9.]*)?"
MAX_QUANTITY_LENGTH = 40


def parse_quantity(text: str) -> tuple[float, Kind]:
    """The value in seconds, dollars or parts of one, and what it measures."""
    if len(text) > MAX_QUANTITY_LENGTH:
        raise ValueError(f"{text[:MAX_QUANTITY_LENGTH]}… is too long for a number")
    if amount := _AMOUNT.fullmatch(text):
        value = _decimal(amount[2]) * _MULTIPLES[amount[3]]
        return float(value), Kind.MONEY if amount[1] else Kind.NUMBER
    if percentage := _PERCENTAGE.fullmatch(text):
        return float(_decimal(percentage[1]) / 100), Kind.RATIO
    parts = _TIME_PART.findall(text)
    if parts and not _TIME_PART.sub("", text) and all(u.lower() in _SECONDS for _, u in parts):
        return float(sum(_decimal(n) * _SECONDS[unit.lower()] for n, unit in parts)), Kind.DURATION
    raise ValueError(f"cannot read {text!r}. Write it like 500ms, 10s, 5m, 2h, 80%, 50k or $2.50")


def _decimal(digits: str) -> Decimal:
    return Decimal(digits.replace("_", ""))


def parse_duration(text: str) -> float:
    try:
        value, kind = parse_quantity(text.strip())
    except ValueError:
        value, kind = -1.0, Kind.TEXT
    if kind is not Kind.DURATION and value != 0:
        raise ValueError(f"{text!r} is not a length of time. Write it like 30s, 5m, 2h or 7d")
    return value


def format_duration(seconds: float) -> str:
    if 0 < abs(seconds) < 1:
        return f"{seconds * 1000:.3g}ms"
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if abs(seconds) >= 2 * size or seconds == size:
            return f"{seconds / size:.3g}{unit}"
    return f"{seconds:.3g}s"


def format_value(value: object, kind: Kind) -> str:
    if value is None:
        return "unknown"
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, int | float) or not isfinite(value):
        return str(value)
    if kind is Kind.DURATION:
        return format_duration(value)
    if kind is Kind.MONEY:
        return f"${value:,.2f}" if abs(value) >= 0.1 or not value else f"${value:.2g}"
    if kind is Kind.RATIO:
        return f"{value * 100:.3g}%"
    return f"{value:,.0f}" if value == round(value) or abs(value) >= 1000 else f"{value:.3g}"
