"""What an empty board shows: how to connect an agent. It gives way at the first event."""

import shlex

from keelwatch.dashboard import forms
from keelwatch.dashboard.elements import Node, h
from keelwatch.dashboard.visit import Screen, Visit
from keelwatch.dashboard.widgets import card, code, snippet, status, tabs

_WAYS = {
    "HTTP": """curl "$KEELWATCH_URL/v1/events" -H "Authorization: Bearer $KEELWATCH_TOKEN" \\
  -d '{"run_id": "hello", "agent": "my-agent",
       "type": "run_finished", "status": "completed"}'""",
    "Python SDK": """import keelwatch

watch = keelwatch.Client(agent="my-agent", release="1.0")

@watch.tool(idempotent=True, timeout=10)
def lookup_order(order_id: str) -> dict:
    return {"id": order_id}

with watch.run():
    lookup_order("A-1001")
watch.flush()""",
    "OpenTelemetry": """export OTEL_EXPORTER_OTLP_ENDPOINT="$KEELWATCH_URL"
export OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf
export OTEL_EXPORTER_OTLP_HEADERS="Authorization=Bearer%20$KEELWATCH_TOKEN"
export OTEL_SERVICE_NAME=my-agent""",
}


def page(visit: Visit) -> Screen:
    chosen = way if (way := visit.params.get("way", "")) in _WAYS else "HTTP"
    ways = tabs(((name, visit.here(way=name), name == chosen) for name in _WAYS), "Ways to report")
    body = h(
        ".welcome.column",
        h(
            ".headline",
            h("h1", "Connect an agent"),
            h("p.lead", status("running", "Waiting for the first event")),
        ),
        card("1. Tell it where Keelwatch is", h(".body", _address(visit))),
        card("2. Report a run", h(".body", ways, snippet(_WAYS[chosen]))),
        h("p.muted", "To look around first, run ", code("keelwatch demo --port 4319"), "."),
    )
    return Screen("Overview", body, refresh=2)


def variables(visit: Visit, token: str) -> str:
    url = shlex.quote(visit.backend.links.base)
    return f"export KEELWATCH_URL={url}\nexport KEELWATCH_TOKEN={token}"


def _address(visit: Visit) -> Node:
    blank = snippet(variables(visit, "YOUR_AGENT_TOKEN"))
    if not visit.caller.may("administer"):
        return blank, h("p.muted", "An admin can create an agent token under Settings.")
    create = forms.action_button(
        "Create an agent token", "create_token", style="primary", name="agent", role="agent"
    )
    return forms.result_of("create_token", blank, create)
