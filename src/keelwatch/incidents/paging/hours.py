"""Working hours in a time zone."""

import re
from bisect import bisect_right
from datetime import date, datetime, time, timedelta
from math import inf
from typing import Annotated, Any, NamedTuple
from zoneinfo import ZoneInfo, available_timezones

from pydantic import Field, PlainValidator, WithJsonSchema

from keelwatch.rules.sections import Section
from keelwatch.rules.spelling import suggest

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_CLOCK = re.compile(r"([0-9]{1,2})(?:[:.]([0-5][0-9])(?::00)?)? ?(am|pm)?")
_DAYS_AROUND = 8


def _zone(name: Any) -> ZoneInfo:
    known = {zone.lower(): zone for zone in available_timezones()}
    if zone := known.get(str(name).strip().lower()):
        return ZoneInfo(zone)
    raise ValueError(f"unknown time zone {name!r}. {suggest(str(name), sorted(known.values()))}")


def _weekday(word: str) -> int:
    for number, name in enumerate(_DAYS):
        if len(word) >= 2 and name.startswith(word):
            return number
    raise ValueError(f"{word!r} is not a day. Write days like mon-fri or [mon, wed, sat]")


def _weekdays(value: Any) -> frozenset[int]:
    days: set[int] = set()
    for span in (",".join(map(str, value)) if isinstance(value, list) else str(value)).split(","):
        ends = [_weekday(end.strip()) for end in re.split("[-–]| to ", span.lower(), maxsplit=1)]
        days |= {(ends[0] + n) % 7 for n in range((ends[-1] - ends[0]) % 7 + 1)}
    return frozenset(days)


def _time_of_day(value: Any) -> timedelta:
    if found := _CLOCK.fullmatch(str(value).strip().lower()):
        hour, half = int(found[1]), found[3]
        since_midnight = timedelta(
            hours=hour % 12 + 12 * (half == "pm") if half else hour, minutes=int(found[2] or 0)
        )
        if since_midnight <= timedelta(days=1) and (not half or 1 <= hour <= 12):
            return since_midnight
    raise ValueError(f"{value!r} is not a time of day. Write it like 09:00 or 17:30")


def _date(value: Any) -> date:
    try:
        return date.fromisoformat(str(value))
    except ValueError:
        raise ValueError(f"{value!r} is not a date. Write it like 2027-12-25") from None


_TEXT = WithJsonSchema({"type": "string"})
_TimeOfDay = Annotated[timedelta, PlainValidator(_time_of_day), _TEXT]


class Stretch(NamedTuple):
    """A time that lies wholly inside working hours, or wholly outside."""

    is_inside: bool
    start: float
    end: float


class Hours(Section):
    time_zone: Annotated[ZoneInfo, PlainValidator(_zone), _TEXT]
    """Such as Europe/Berlin."""
    days: Annotated[
        frozenset[int], PlainValidator(_weekdays), WithJsonSchema({"type": ["string", "array"]})
    ] = Field(default_factory=lambda: frozenset(range(5)))
    """The days on which the hours begin (default mon-fri)."""
    start: _TimeOfDay = Field(alias="from")
    end: _TimeOfDay = Field(alias="to")
    """If it is not later than `from`, it falls on the next day."""
    holidays: tuple[Annotated[date, PlainValidator(_date), _TEXT], ...] = ()

    def stretch_at(self, now: float) -> Stretch:
        today = datetime.fromtimestamp(now, self.time_zone).date()
        end = self.end if self.end > self.start else self.end + timedelta(days=1)
        edges: list[float] = []
        for day in (today + timedelta(days=n) for n in range(-_DAYS_AROUND, _DAYS_AROUND + 1)):
            if day.weekday() in self.days and day not in self.holidays:
                # Adding to an aware time moves the wall clock, which is right across summer time.
                midnight = datetime.combine(day, time(), self.time_zone)
                opens, closes = (midnight + self.start).timestamp(), (midnight + end).timestamp()
                if edges and opens <= edges[-1]:
                    edges[-1] = closes
                elif opens < closes:
                    edges += [opens, closes]
        passed = bisect_right(edges, now)
        bounds = [-inf, *edges, now + 86400]
        return Stretch(passed % 2 == 1, bounds[passed], bounds[passed + 1])
