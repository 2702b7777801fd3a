"""Turns the readings of a window rule into firings and recoveries."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from keelwatch.rules import alert as alerts
from keelwatch.rules.rule import Rule
from keelwatch.runs.state import Alert

CHECK_SECONDS = 2.0
DEFAULT_KEEP_FIRING = 30.0
# A rule that fires again this soon after recovering is flapping, and has to stay clear for longer.
RELAPSE_WITHIN = 30 * 60.0

Change = Literal["fired", "recovered", "no_data"]


class Watch(Struct, frozen=True):
    """Where one window rule stands for one service, environment and subject."""

    alert: Alert = alerts.QUIET
    known_at: float = 0.0
    recovered_at: float = 0.0
    # When a person last resolved the incident. What came before then is dealt with.
    fresh_from: float = 0.0
    # A rule that comes out of shadow starts over, so that it can open an incident.
    shadow: bool = False


UNWATCHED = Watch()


def advance(
    watch: Watch, rule: Rule, breached: bool | None, now: float, resumed_at: float = 0.0
) -> tuple[Watch, Change | None]:
    before = watch.alert
    if before.phase == "ok" and not breached:
        is_old_news = not watch.fresh_from and now - watch.recovered_at > RELAPSE_WITHIN
        return UNWATCHED if is_old_news else watch, None
    after = alerts.step(before, breached, hold=rule.hold, keep=_keep(watch, rule), now=now)
    if after.phase != "ok" and breached is not None:
        watch = replace(watch, known_at=now)
    watch = replace(watch, alert=after, shadow=rule.is_shadow)

    if after.occurrences > before.occurrences:
        return watch, "fired"
    if before.phase != "firing":
        return watch, None
    if after.phase != "firing":
        return replace(watch, recovered_at=now, fresh_from=0.0), "recovered"
    if now - max(watch.known_at, resumed_at) >= rule.closes_after and breached is None:
        return replace(watch, alert=Alert("ok", now, None, after.occurrences)), "no_data"
    return watch, None


def _keep(watch: Watch, rule: Rule) -> float:
    if rule.keep_firing_for is not None:
        return rule.keep_firing_for
    relapsed = watch.alert.since - watch.recovered_at < RELAPSE_WITHIN
    return min(rule.window.seconds, RELAPSE_WITHIN if relapsed else DEFAULT_KEEP_FIRING)
