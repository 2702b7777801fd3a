"""An incident that is never stored: to send as a test, or to ask who would hear of it."""

from typing import Any
from uuid import uuid4

from keelwatch.runs.state import DEFAULT_ENVIRONMENT
from keelwatch.store.tables.incidents import Incident

OWN_SERVICE = "keelwatch"


def made_up_incident(**fields: Any) -> Incident:
    blank: dict[str, Any] = dict.fromkeys(("subject", "title", "condition", "cause"), "")
    blank |= {"id": 0, "uid": uuid4().hex, "kind": "manual", "signals": {}, "actions": []}
    blank |= {"service": OWN_SERVICE, "environment": DEFAULT_ENVIRONMENT, "runbook": None}
    return Incident(**blank | fields)
