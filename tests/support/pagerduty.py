"""A stand-in for PagerDuty that enforces its documented limits, and keeps alerts as it does."""

import hmac
import json
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from uuid import uuid4

import httpx

from tests.support.loopback import Loopback, channel_entry

ROUTING_KEY = "r0ut1ngkey" * 3 + "00"
API_KEY = "rest-key-of-pagerduty"
WEBHOOK_SECRET = "secret-of-the-subscription"
_EVENTS_PER_MINUTE = 120


@dataclass
class Alert:
    id: str
    routing_key: str
    dedup_key: str
    event: dict
    status: str = "triggered"
    changed_by: str | None = None


class PagerDuty(Loopback):
    def __init__(self):
        super().__init__()
        self.clock = time.time
        self.events = []
        self.alerts = []  # Each of these woke somebody.
        self.violations = []
        # Gives a reply to use in place of taking the event, or None.
        self.fault = lambda: None
        # Gives a reply to use after taking it, or None.
        self.late_fault = lambda: None
        self.rest_fault = lambda: None
        self._arrivals = []

    def as_entry(self, name="pager", **options):
        settings = {"type": "pagerduty", "routing_key": ROUTING_KEY, "api_url": self.address}
        return channel_entry(name, **settings | {"url": f"{self.address}/v2/enqueue"} | options)

    @property
    def actions(self):
        return [event["event_action"] for event in self.events]

    def answer(self, call):
        if call.method == "GET":
            return self.rest_fault() or self._rest(call)
        if call.path != "/v2/enqueue":
            return 404
        now = self.clock()
        self._arrivals = [at for at in self._arrivals if now - at < 60] + [now]
        if len(self._arrivals) > _EVENTS_PER_MINUTE:
            self.violations.append("rate limit")
            return 429
        if problems := _problems(call):
            self.violations += problems
            return 400, {
                "status": "invalid event",
                "message": "Event object is invalid",
                "errors": problems,
            }
        if fault := self.fault():
            return fault
        self._take(call.json)
        return self.late_fault() or (
            202,
            {"status": "success", "dedup_key": call.json.get("dedup_key")},
        )

    def tell(self, server, alert, status, *, by="Ana", **changes):
        """Somebody changes an alert here, and the V3 webhook says so. Returns how to resend it."""
        alert.status, alert.changed_by = status, by
        event = {
            "id": uuid4().hex,
            "event_type": f"incident.{status}",
            "resource_type": "incident",
            "occurred_at": datetime.fromtimestamp(self.clock(), UTC).isoformat(),
            "agent": by and {"id": "PUSER1", "type": "user_reference", "summary": by},
            "data": {
                "type": "incident",
                "id": alert.id,
                "status": status,
                "incident_key": alert.dedup_key,
            },
        }
        event["data"] |= changes.pop("data", {})
        body = json.dumps({"event": event | changes}).encode()
        assert post_webhook(server, body).status_code == 202
        return body

    def _take(self, event):
        self.events.append(event)
        identity = (event["routing_key"], event.get("dedup_key") or uuid4().hex)
        alert = next(
            (
                a
                for a in self.alerts
                if (a.routing_key, a.dedup_key) == identity and a.status != "resolved"
            ),
            None,
        )
        if event["event_action"] == "trigger" and alert is None:
            self.alerts.append(Alert(f"Q{len(self.alerts) + 1}", *identity, event))
        elif event["event_action"] != "trigger" and alert:
            alert.status = f"{event['event_action']}d"

    def _rest(self, call):
        if call.headers.get("authorization") != f"Token token={API_KEY}":
            return 401
        if call.headers.get("accept") != "application/vnd.pagerduty+json;version=2":
            return 400
        if call.path == "/incidents":
            found = [
                a for a in self.alerts if a.dedup_key == call.query.get("incident_key", a.dedup_key)
            ]
            incidents = [
                {
                    "id": a.id,
                    "status": a.status,
                    "incident_key": None,
                    "last_status_change_by": {"summary": a.changed_by},
                }
                for a in found
            ]
            return 200, {"incidents": incidents, "more": False}
        found = [a for a in self.alerts if call.path == f"/incidents/{a.id}/alerts"]
        return (200, {"alerts": [{"alert_key": a.dedup_key} for a in found]}) if found else 404


def post_webhook(server, body, secret=WEBHOOK_SECRET):
    # While a secret is being replaced, PagerDuty signs with both.
    signatures = f"v1={'0' * 64},v1={hmac.new(secret.encode(), body, 'sha256').hexdigest()}"
    headers = {"x-pagerduty-signature": signatures, "content-type": "application/json"}
    return httpx.post(
        f"{server.url}/v1/callbacks/pagerduty",
        content=body,
        headers=headers,
        trust_env=False,
        verify=False,
    )


def _problems(call):
    event = call.json
    payload, action = event.get("payload", {}), event.get("event_action")
    holds = {
        "routing_key": len(event.get("routing_key", "")) == 32,
        "event_action": action in ("trigger", "acknowledge", "resolve"),
        "dedup_key": len(event.get("dedup_key", "")) <= 255
        and (action == "trigger" or "dedup_key" in event),
        "size": len(call.body) <= 512_000,
        "payload": ("payload" in event) == (action == "trigger"),
    }
    if action == "trigger":
        holds |= {
            "summary": 0 < len(payload.get("summary", "")) <= 1024,
            "source": bool(payload.get("source")),
            "severity": payload.get("severity") in ("critical", "error", "warning", "info"),
            "links": all(link.get("href") for link in event.get("links", [])),
        }
    return [f"{name} is invalid" for name, is_fine in holds.items() if not is_fine]
