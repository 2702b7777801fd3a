"""E-mail, Teams, Discord and the other services that Apprise reaches."""

import logging
import re
from typing import Annotated, Any, ClassVar, Literal

import httpx
from pydantic import SecretStr, field_validator

from keelwatch.incidents.channels.base import (
    ACKNOWLEDGED,
    RESOLVED,
    Notice,
    Pace,
    RetryableError,
    WithDigests,
    WithFacts,
    clip,
)
from keelwatch.rules.sections import AnyCase

_NOTIFY_TYPES = {"info": "info", "warning": "warning", "major": "failure", "critical": "failure"}
# A space of no width after these keeps @everyone, <!channel> and <@123> from meaning anybody.
_MENTION = re.compile(r"[@<]")


def _notifier(url: SecretStr) -> Any:
    """None if Apprise does not know the address."""
    # Its log quotes addresses, and they hold the credentials.
    logging.getLogger("apprise").propagate = False
    try:
        import apprise
    except ImportError:
        raise ValueError("this needs Apprise. Run: pip install '.[apprise]'") from None
    notifier = apprise.Apprise()
    return notifier if notifier.add(url.get_secret_value().strip()) else None


class Apprise(WithDigests, WithFacts):
    pace: ClassVar[Pace] = Pace(interval=1.0, burst=5)

    type: Annotated[Literal["apprise"], AnyCase]
    url: SecretStr
    """An Apprise URL, such as mailtos://user:password@example.com or discord://id/token."""

    @field_validator("url")
    @classmethod
    def _names_one_service(cls, url: SecretStr) -> SecretStr:
        notifier = _notifier(url)
        if notifier is None:
            raise ValueError(
                "Apprise cannot use this URL. Check it with: apprise --dry-run -b x URL"
            )
        if len(notifier) > 1:
            raise ValueError("give each URL a channel of its own, so that each is retried alone")
        return url

    def send(self, notice: Notice, http: httpx.Client, now: float) -> None:
        briefing = notice.brief()
        incident = briefing.incident
        ending = {ACKNOWLEDGED: "info", RESOLVED: "success"}.get(notice.type)
        label = notice.incident["status"] if ending else incident.severity
        lines = [notice.news] if notice.news else []
        lines += [f"{heading}: {text}" for heading, text in self.facts(briefing).items()]
        title = " ".join(f"[{label}] {incident.title} ({incident.environment})".split())
        is_sent = _notifier(self.url).notify(
            title=_without_mentions(clip(title, 200)),
            # The link comes first, because some services cut a long message short.
            body="\n".join([incident.url, *(_without_mentions(clip(line, 600)) for line in lines)]),
            notify_type=ending or _NOTIFY_TYPES[incident.severity],
            body_format="text",
        )
        if not is_sent:
            raise RetryableError(
                "Apprise could not deliver it. For the reason, run: apprise -vv -b x URL"
            )


def _without_mentions(text: str) -> str:
    return _MENTION.sub("\\g<0>\u200b", text)
