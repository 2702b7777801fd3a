"""Lays out Slack messages. Whatever an agent can name goes in as escaped plain text."""

import html
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from keelwatch.incidents.channels.base import Briefing
from keelwatch.incidents.evidence.words import state_in_words
from keelwatch.incidents.hooks import Button
from keelwatch.incidents.views import IncidentView

Block: TypeAlias = dict[str, Any]

# The source of the buttons that anybody in the channel may press.
OWN_BUTTONS = "incident"

_MARKS = {"open": "🔴", "acknowledged": "🟡", "resolved": "✅"}
_BROADCAST = re.compile(r"@(?=channel|here|everyone|group)", re.IGNORECASE)
_CUT_ENTITY = re.compile(r"&[a-z]*$")
_FACT_LENGTH = 600
_LINK_LENGTH = 500
_MOST_BUTTONS = 10


def escaped(text: str, most: int) -> str:
    """At most `most` characters after escaping, and never cut inside an entity."""
    safe = html.escape(_BROADCAST.sub("@\u200b", text[: most + 1]), quote=False)
    return safe if len(safe) <= most else _CUT_ENTITY.sub("", safe[: most - 1]) + "…"


def line(text: str) -> Block:
    """A message of text alone. With blocks beside it, it is what a notification shows."""
    return {"text": escaped(text, 3000), "mrkdwn": False, "parse": "none", "unfurl_links": False}


def headline(incident: IncidentView) -> str:
    return f"[{incident.severity}] {incident.title} ({incident.environment})"


def card(
    briefing: Briefing, facts: Mapping[str, str], news: str | None, *, has_buttons: bool
) -> Block:
    incident = briefing.incident
    links = [
        f"<{html.escape(url, quote=False)}|{text}>"
        for text, url in briefing.links.items()
        if len(url) <= _LINK_LENGTH
    ]
    state = f"{incident.severity.capitalize()} · {incident.rule} · {state_in_words(incident)}"
    said = [news] if news else []
    said += [f"{heading}: {text}" for heading, text in facts.items()]
    blocks = [
        {"type": "header", "text": _plain(f"{_MARKS[incident.status]} {incident.title}", 150)},
        {"type": "context", "elements": [_plain(state, _FACT_LENGTH)]},
        *({"type": "section", "text": _plain(text, _FACT_LENGTH)} for text in said),
    ]
    if links:
        text = {"type": "mrkdwn", "text": " · ".join(links), "verbatim": True}
        blocks.append({"type": "section", "text": text})
    if has_buttons and incident.status != "resolved":
        offered = {OWN_BUTTONS: _own_buttons(incident), **briefing.buttons}
        buttons = [(source, button) for source, some in offered.items() for button in some]
        elements = [
            _button(incident, source, button, number)
            for number, (source, button) in enumerate(buttons[:_MOST_BUTTONS])
        ]
        blocks.append({"type": "actions", "elements": elements})
    summary = f"{headline(incident)}: {news or incident.cause}"
    return line(f"{summary[:500]} {incident.url}") | {"blocks": blocks}


def _own_buttons(incident: IncidentView) -> Sequence[Button]:
    buttons = [Button("acknowledge", "Acknowledge")] if incident.status == "open" else []
    buttons.append(Button("resolve", "Resolve"))
    return buttons if incident.silenced_by else [*buttons, Button("silence", "Silence for 1 hour")]


def _button(incident: IncidentView, source: str, button: Button, number: int) -> Block:
    element: Block = {
        "type": "button",
        "text": _plain(button.label, 75),
        # Slack wants each id once in a block, and one action can be offered for several runs.
        "action_id": f"{source}:{button.action}:{number}",
        "value": f"{incident.uid}:{button.value}",
    }
    if button.is_drastic:
        element["style"] = "danger"
    if button.confirm:
        element["confirm"] = {
            "title": _plain(button.label, 100),
            "text": _plain(button.confirm, 300),
            "confirm": _plain("Yes", 30),
            "deny": _plain("Cancel", 30),
        }
    return element


def _plain(text: str, most: int) -> Block:
    return {"type": "plain_text", "text": escaped(text, most), "emoji": False}
