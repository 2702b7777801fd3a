"""Numbers and times as people read them. Every time on the board is in UTC."""

from datetime import UTC, datetime

UNKNOWN = "–"
RANGES = {
    "15m": "Last 15 minutes",
    "1h": "Last hour",
    "6h": "Last 6 hours",
    "24h": "Last 24 hours",
    "7d": "Last 7 days",
    "30d": "Last 30 days",
    "365d": "Last year",
}


def percent(share: float | None) -> str:
    """Never rounded to all or nothing unless it is."""
    if share is None:
        return UNKNOWN
    if share in (0, 1):
        return f"{share:.0%}"
    return "<0.1%" if 0 < share < 0.0005 else ">99.9%" if 0.9995 <= share < 1 else f"{share:.1%}"


def points(difference: float) -> str:
    return f"{abs(difference) * 100:.1f} pts"


def count(number: float | None) -> str:
    return UNKNOWN if number is None else f"{number:,.0f}"


def compact(number: float) -> str:
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if number >= size * 0.9995 and number >= 10_000:
            return f"{number / size:.3g}{suffix}"
    return count(number)


def plural(number: float, noun: str) -> str:
    return f"{count(number)} {noun}{'' if number == 1 else 's'}"


def money(dollars: float | None) -> str:
    if dollars is None:
        return UNKNOWN
    if 0 < dollars < 0.0001:
        return "<$0.0001"
    return f"${dollars:,.{2 if dollars >= 1 or not dollars else 3 if dollars >= 0.01 else 4}f}"


def duration(milliseconds: float | None) -> str:
    if milliseconds is None:
        return UNKNOWN
    seconds = milliseconds / 1000
    if milliseconds < 999.5:
        return f"{milliseconds:.0f} ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    for size, unit, part_size, part in _UNITS:
        whole, rest = divmod(round(seconds), size)
        if whole:
            return f"{whole} {unit}" + (f" {rest // part_size} {part}" if rest >= part_size else "")
    return UNKNOWN


_UNITS = ((86400, "d", 3600, "h"), (3600, "h", 60, "min"), (60, "min", 1, "s"))


def ago(moment: datetime, now: float) -> str:
    seconds = now - moment.timestamp()
    for size, unit, *_ in _UNITS:
        if abs(seconds) >= size:
            amount = f"{abs(seconds) // size:.0f} {unit}"
            return f"{amount} ago" if seconds > 0 else f"in {amount}"
    # What happens while a page is being put together is a little ahead of the page's `now`.
    return "just now" if seconds > -10 else f"in {-seconds:.0f} s"


def clock(moment: datetime, now: float) -> str:
    """The date is left out on the same day."""
    today = datetime.fromtimestamp(now, UTC).date()
    return f"{moment:%H:%M:%S}" if moment.date() == today else day_and_time(moment, now)


def exact(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S} UTC"


def day_and_time(moment: datetime, now: float) -> str:
    year = "" if moment.year == datetime.fromtimestamp(now, UTC).year else f" {moment.year}"
    return f"{moment.day} {moment:%b}{year} {moment:%H:%M}"


def period(
    since: str | None, until: str | None, edges: tuple[float | None, ...], now: float
) -> str:
    if not until and since in RANGES:
        return RANGES[since]
    start, end = (day_and_time(datetime.fromtimestamp(at or 0, UTC), now) for at in edges)
    return f"{start} to {end}" if until else f"Since {start}"


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def sentence(name: str) -> str:
    return capitalised(name.replace("_", " "))


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def step(seconds: int) -> str:
    return duration(seconds * 1000).replace(".0", "")
