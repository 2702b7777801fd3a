"""The life of an alert, shared by run rules and window rules."""

from msgspec.structs import replace

from keelwatch.runs.state import Alert

QUIET = Alert()


def step(alert: Alert, breached: bool | None, *, hold: float, keep: float, now: float) -> Alert:
    """Advance by one reading. A new firing shows as a rise in `occurrences`.

    The condition must be true for `hold` seconds to fire, and not true for `keep` seconds after a
    false reading to clear. Unknown by itself does neither.
    """
    if alert.phase == "firing":
        clear_since = alert.clear_since
        if clear_since is None and breached is False:
            clear_since = now
        if clear_since is None:
            return alert
        if now - clear_since < keep:
            return replace(alert, clear_since=None if breached else clear_since)
        alert = Alert("ok", now, None, alert.occurrences)

    if not breached:
        return alert if alert.phase == "ok" else Alert("ok", now, None, alert.occurrences)
    since = alert.since if alert.phase == "pending" else now
    if now - since >= hold:
        return Alert("firing", now, None, alert.occurrences + 1)
    return Alert("pending", since, None, alert.occurrences)
