"""A post-mortem draft in Markdown: the facts filled in, and the judgement left to people."""

import re
from collections.abc import Iterable, Sequence
from datetime import datetime

from keelwatch.incidents.evidence.words import counted, state_in_words
from keelwatch.incidents.views import IncidentDetail
from keelwatch.rules.units import Kind, format_duration, format_value

# An underscore inside a word means nothing to Markdown, and names are full of them.
_MARKUP = re.compile(r"[\\`*\[\]<>|~&#!$]|(?<![^\W_])_|_(?![^\W_])")
_QUESTIONS = {
    "Root cause": "Why did it happen, and why did nothing catch it sooner?",
    "What went well, and what did not": "Did the right person get enough to act on?",
    "Follow-up": "What will change, who does it, and by when?",
}


def draft(incident: IncidentDetail) -> str:
    sections = {
        "Summary": _bullets(_summary(incident)),
        "What happened": _bullets(incident.facts),
        "Example runs": _examples(incident),
        "Timeline (UTC)": _table(("When", "Who", "What"), _timeline(incident)),
        **{heading: f"_{question}_" for heading, question in _QUESTIONS.items()},
    }
    parts = [
        f"# Post-mortem: {_text(incident.title)}",
        f"[Incident {incident.id}](<{incident.url}>)",
    ]
    parts += [f"## {heading}\n\n{body}" for heading, body in sections.items() if body]
    return "\n\n".join(parts) + "\n"


def _summary(incident: IncidentDetail) -> dict[str, str]:
    answered_in = incident.seconds_to_acknowledge
    return {
        "Severity": incident.severity,
        "Rule": f"{incident.rule} ({incident.condition})" if incident.condition else incident.rule,
        "Opened": f"{_when(incident.opened_at)} UTC",
        "Time to acknowledge": "never" if answered_in is None else format_duration(answered_in),
        "State": state_in_words(incident),
        "Assignee": incident.assignee or "nobody",
    }


def _timeline(incident: IncidentDetail) -> Iterable[Sequence[str]]:
    entries = [(entry.at, entry.actor or "Keelwatch", entry.text) for entry in incident.timeline]
    entries += [
        (
            tally.first_at,
            "Keelwatch",
            f"{tally.action} {tally.status} ({counted(tally.count, 'time')} in all)",
        )
        for tally in incident.directives
    ]
    entries += [
        (delivery.sent_at, "Keelwatch", f"Reached {delivery.channel}")
        for delivery in incident.deliveries
        if delivery.sent_at and delivery.type == "incident.opened"
    ]
    if change := incident.evidence.release_change:
        entries.append((change.at, "", f"Release {change.release} began"))
    entries.sort(key=lambda entry: entry[0])
    return ((_when(at), _text(who), _text(what)) for at, who, what in entries)


def _examples(incident: IncidentDetail) -> str:
    rows = [
        (
            f"[{_text(run.run_id)}](<{run.url}>)",
            run.status,
            _text(run.release or ""),
            f"{run.steps:,}",
            f"{run.tokens:,}",
            _text(format_value(run.cost_usd, Kind.MONEY)),
        )
        for run in incident.evidence.examples
    ]
    return _table(("Run", "Status", "Release", "Steps", "Tokens", "Cost"), rows) if rows else ""


def _bullets(facts: dict[str, str]) -> str:
    return "\n".join(f"- **{heading}:** {_text(text)}" for heading, text in facts.items())


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *rows))


def _when(moment: datetime) -> str:
    return moment.strftime("%Y-%m-%d %H:%M:%S")


def _text(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))
