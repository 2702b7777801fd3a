"""Times in requests and replies."""

import re
from datetime import UTC, datetime
from typing import Annotated

from pydantic import AwareDatetime, BeforeValidator

from keelwatch.api.errors import RequestError
from keelwatch.rules.units import parse_duration

_YEAR_2000, _YEAR_3000 = 946684800, 32503680000


def _from_seconds(value: object) -> object:
    return datetime.fromtimestamp(value, UTC) if isinstance(value, int | float) else value


# Built from Unix seconds, and written as RFC 3339 in UTC.
Moment = Annotated[AwareDatetime, BeforeValidator(_from_seconds)]


def rfc3339(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")


def parse_moment(text: str | None, now: float, name: str = "since") -> float | None:
    """Read a length of time before now (`1h`), Unix seconds, or a date or time (UTC if unsaid)."""
    if not text:
        return None
    try:
        if re.fullmatch(r"[0-9]{9,11}(\.[0-9]+)?", text) and _YEAR_2000 <= float(text) < _YEAR_3000:
            return float(text)
        if not re.match(r"[0-9]{4}-", text):
            return max(0.0, now - parse_duration(text))
        # An unescaped + in a query arrives as a space.
        moment = datetime.fromisoformat(
            re.sub(r"(:[0-9.]+) ([0-9:]{4,5})$", r"\1+\2", text.upper())
        )
        return min(max(0.0, moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()), _YEAR_3000)
    except (ValueError, OverflowError):
        message = (
            f"{name} cannot be {text[:80]!r}. Write it like 15m, 24h, 7d or 2027-01-31T09:00:00Z"
        )
        raise RequestError(message) from None
