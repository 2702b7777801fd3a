"""PagerDuty: the Events API v2, and the REST API that says what became of an alert."""

import builtins
import re
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self, TypeVar
from urllib.parse import quote

import httpx
from msgspec import Struct
from pydantic import SecretStr, model_validator

from keelwatch.api.times import rfc3339
from keelwatch.incidents.channels.base import (
    ACKNOWLEDGED,
    ESCALATED,
    OPENED,
    RESOLVED,
    TEST,
    Memo,
    Notice,
    Pace,
    PermanentError,
    RetryableError,
    WithFacts,
    clip,
)
from keelwatch.incidents.channels.calls import call
from keelwatch.incidents.channels.fields import Credential, Interval, SecretUrl
from keelwatch.rules.sections import AnyCase

Shape = TypeVar("Shape")

_ACTIONS = {
    OPENED: "trigger",
    ESCALATED: "trigger",
    ACKNOWLEDGED: "acknowledge",
    RESOLVED: "resolve",
}
_SEVERITIES = {"info": "info", "warning": "warning", "major": "error", "critical": "critical"}
_DEDUP_KEY = re.compile(r"keelwatch-([0-9a-f]{32})(?:-([0-9]{1,9}))?")
_ENQUEUE = "/v2/enqueue"
_DEFAULT_POLL = 30.0


def dedup_key(uid: str, page: int) -> str:
    """A trigger on an acknowledged alert wakes nobody, so paging anew takes a new alert."""
    return f"keelwatch-{uid}" + (f"-{page}" if page > 1 else "")


def parse_dedup_key(key: str | None) -> tuple[str, int] | None:
    found = _DEDUP_KEY.fullmatch(key or "")
    return (found[1], int(found[2] or 1)) if found else None


class _Alert(NamedTuple):
    routing_key: str
    uid: str
    page: int


class Reference(Struct):
    summary: str | None = None


class RemoteIncident(Struct):
    status: str
    last_status_change_by: Reference | None = None


class _Incidents(Struct):
    incidents: list[RemoteIncident]


class _RemoteAlert(Struct):
    alert_key: str | None = None


class _Alerts(Struct):
    alerts: list[_RemoteAlert]


class PagerDuty(WithFacts):
    # At most 115 in any minute, where PagerDuty takes about 120.
    pace: ClassVar[Pace] = Pace(interval=0.6, burst=15)

    type: Annotated[Literal["pagerduty"], AnyCase]
    routing_key: Credential
    """The integration key of an Events API v2 integration."""
    url: SecretUrl = SecretStr(f"https://events.pagerduty.com{_ENQUEUE}")
    webhook_secret: Credential | None = None
    """Of a V3 webhook subscription that points at /v1/callbacks/pagerduty."""
    api_key: Credential | None = None
    """A read-only REST API key, to match webhooks to incidents or to poll."""
    api_url: SecretUrl = SecretStr("https://api.pagerduty.com")
    poll_every: Interval | None = None
    """Default: 30s with an api_key and no webhook_secret, and otherwise never."""

    @model_validator(mode="after")
    def _can_poll(self) -> Self:
        if self.poll_every and not self.api_key:
            raise ValueError("poll_every needs an api_key. Add one")
        return self

    @property
    def poll_interval(self) -> float | None:
        is_the_only_way_back = self.api_key and not self.webhook_secret
        return self.poll_every or (_DEFAULT_POLL if is_the_only_way_back else None)

    def hears(self, message_type: str) -> bool:
        """No reminders: PagerDuty has its own."""
        return message_type in _ACTIONS

    def send(self, notice: Notice, http: httpx.Client, now: float) -> Memo:
        """The memo is the open alert, since PagerDuty ignores it under any other routing key."""
        action = "trigger" if notice.type == TEST else _ACTIONS.get(notice.type)
        alert = _Alert(self.routing_key.get_secret_value(), notice.incident["uid"], notice.page)
        open_alert = _Alert(**notice.memo) if "routing_key" in notice.memo else alert
        # Either written for another kind of channel, or redelivered after a later page.
        if action is None or open_alert.page > alert.page:
            return notice.memo
        if open_alert.page == alert.page:
            alert = open_alert
        details = self._details(notice) if action == "trigger" else {}
        self._enqueue(http, now, alert, action, details)
        if open_alert != alert or notice.type == TEST:
            self._enqueue(http, now, open_alert, "resolve", {})
        return {} if action == "resolve" else alert._asdict()

    def probe(self, http: httpx.Client, now: float) -> None:
        if self.api_key:
            self._get(http, now, "/incidents", _Incidents, limit=1)

    def find_incidents(self, http: httpx.Client, now: float, key: str) -> list[RemoteIncident]:
        found = self._get(http, now, "/incidents", _Incidents, incident_key=key, date_range="all")
        return found.incidents

    def alert_keys(self, http: httpx.Client, now: float, remote_id: str) -> list[str]:
        path = f"/incidents/{quote(remote_id, safe='')}/alerts"
        found = self._get(http, now, path, _Alerts, limit=100)
        return [alert.alert_key for alert in found.alerts if alert.alert_key]

    def _details(self, notice: Notice) -> dict[str, Any]:
        """Every part is clipped, which keeps the whole far below PagerDuty's 512 KB."""
        briefing = notice.brief()
        incident = briefing.incident
        facts = {"Paging because": notice.text} if notice.text else {}
        facts |= self.facts(briefing)
        summary = " ".join(f"{incident.title} ({incident.environment}): {incident.cause}".split())
        return {
            "client": "Keelwatch",
            "client_url": incident.url,
            "links": [{"href": url, "text": text} for text, url in briefing.links.items()],
            "payload": {
                "summary": clip(summary, 1024),
                "source": clip(incident.service, 255),
                "severity": _SEVERITIES[notice.incident["severity"]],
                "timestamp": rfc3339(notice.created_at),
                "component": clip(incident.subject or incident.service, 255),
                "group": clip(incident.environment, 255),
                "class": clip(incident.rule, 255),
                "custom_details": {heading: clip(text, 4000) for heading, text in facts.items()},
            },
        }

    def _enqueue(
        self, http: httpx.Client, now: float, alert: _Alert, action: str, details: dict[str, Any]
    ) -> None:
        event = {
            "routing_key": alert.routing_key,
            "dedup_key": dedup_key(alert.uid, alert.page),
            "event_action": action,
        }
        url = httpx.URL(self.url.get_secret_value())
        url = url.copy_with(path=_ENQUEUE) if url.path == "/" else url
        reply = call(http, "PagerDuty", "POST", str(url), now, json=event | details)
        if reply.status == 400:
            said = reply.body.decode(errors="replace").replace(alert.routing_key, "***")
            raise PermanentError(
                f"PagerDuty refused the event; check the routing_key. It said: {clip(said, 200)!r}"
            )
        if not reply.is_success:
            raise RetryableError(f"PagerDuty answered {reply.status}; check this channel's url")

    def _get(
        self, http: httpx.Client, now: float, path: str, shape: builtins.type[Shape], **params: Any
    ) -> Shape:
        headers = {
            "authorization": f"Token token={self.api_key and self.api_key.get_secret_value()}",
            "accept": "application/vnd.pagerduty+json;version=2",
        }
        url = self.api_url.get_secret_value().rstrip("/") + path
        reply = call(http, "PagerDuty's REST API", "GET", url, now, headers=headers, params=params)
        if not reply.is_success:
            raise PermanentError(
                f"PagerDuty's REST API answered {reply.status}; check api_key and api_url"
            )
        return reply.parsed(shape)
