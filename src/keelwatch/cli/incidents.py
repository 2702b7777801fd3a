"""`keelwatch incidents`."""

from typing import Annotated, Any

import typer

from keelwatch.cli.api import Api
from keelwatch.cli.channels import DELIVERY_COLUMNS
from keelwatch.cli.listing import (
    Columns,
    Environment,
    Limit,
    Service,
    Since,
    Until,
    labelled,
    show_list,
    tabulate,
    when,
)
from keelwatch.cli.output import AsJson, OutputFile, show

app = typer.Typer(help="See, answer and review incidents.", no_args_is_help=True)

Id = Annotated[int, typer.Argument(metavar="ID", help="The incident's number.")]
_SEVERITIES = "info, warning, major or critical."


def _state(incident: Any) -> str:
    """Such as "open (silenced)"."""
    flags = {"held": "held", "silenced_by": "silenced", "inhibited_by": "inhibited"}
    notes = [word for field, word in flags.items() if incident[field]]
    status: str = incident["status"]
    return f"{status} ({', '.join(notes)})" if notes and status != "resolved" else status


_COLUMNS: Columns = {
    "ID": "id",
    "Status": _state,
    "Severity": "severity",
    "Title": "title",
    "Environment": "environment",
    "Runs": "run_count",
    "Opened (UTC)": when("opened_at"),
    "Assignee": "assignee",
}
_EXAMPLE_COLUMNS: Columns = {
    "Example run": "run_id",
    "Status": "status",
    "Release": "release",
    "Steps": "steps",
    "Tokens": "tokens",
}
_TIMELINE_COLUMNS: Columns = {"When (UTC)": when("at"), "Who": "actor", "What": "text"}


@app.command("list")
def list_incidents(
    status: Annotated[
        str | None, typer.Option(help="open, acknowledged, resolved or unresolved.")
    ] = None,
    severity: Annotated[str | None, typer.Option(help=_SEVERITIES)] = None,
    rule: Annotated[str | None, typer.Option(help="Only this rule.")] = None,
    assignee: Annotated[str | None, typer.Option(help="Only this person's.")] = None,
    order: Annotated[
        str, typer.Option(help="newest, or urgent: open ones first, then the most severe.")
    ] = "newest",
    service: Service = None,
    environment: Environment = None,
    since: Since = None,
    until: Until = None,
    limit: Limit = None,
    as_json: AsJson = False,
    output: OutputFile = None,
) -> None:
    """List incidents."""
    filters = {"status": status, "severity": severity, "rule": rule, "assignee": assignee}
    filters |= {"service": service, "environment": environment, "since": since, "until": until}
    show_list(
        "/v1/incidents", _COLUMNS, "incidents", limit, as_json, output, order=order, **filters
    )


@app.command("show")
def show_incident(incident_id: Id, as_json: AsJson = False, output: OutputFile = None) -> None:
    """Show an incident with its evidence, timeline and deliveries."""
    incident = Api().get(f"/v1/incidents/{incident_id}")
    about = {"Status": _state(incident), "Severity": incident["severity"], "Rule": incident["rule"]}
    about |= {"Assignee": incident["assignee"], **incident["facts"], "Link": incident["url"]}
    tables = [
        (_EXAMPLE_COLUMNS, incident["evidence"]["examples"]),
        (_TIMELINE_COLUMNS, incident["timeline"]),
        (DELIVERY_COLUMNS, incident["deliveries"]),
    ]
    parts = [labelled({f"Incident {incident_id}": incident["title"], **about})]
    parts += [tabulate(columns, items) for columns, items in tables if items]
    show(incident, "\n\n".join(parts), as_json=as_json, output=output)


@app.command("open")
def open_incident(
    title: Annotated[str, typer.Argument(help="What is wrong.")],
    service: Annotated[str, typer.Option(help="The service that it is wrong with.")],
    environment: Annotated[str, typer.Option(help="Such as production.")] = "default",
    severity: Annotated[str, typer.Option(help=_SEVERITIES)] = "major",
    detail: Annotated[str | None, typer.Option(help="More words for whoever is paged.")] = None,
    run: Annotated[list[str] | None, typer.Option(help="An affected run. Repeat for more.")] = None,
    as_json: AsJson = False,
    output: OutputFile = None,
) -> None:
    """Open an incident that no rule saw. It pages like any other."""
    body = {"title": title, "service": service, "environment": environment, "severity": severity}
    incident = Api().post("/v1/incidents", body | {"detail": detail, "run_ids": run or []})
    said = f"Opened incident {incident['id']}: {incident['url']}"
    show(incident, said, as_json=as_json, output=output)


@app.command()
def acknowledge(incident_id: Id, as_json: AsJson = False, output: OutputFile = None) -> None:
    """Take an incident on, which stops its escalation."""
    incident = Api().post(f"/v1/incidents/{incident_id}/acknowledge")
    said = f"Incident {incident_id} is acknowledged by {incident['acknowledged_by']}."
    show(incident, said, as_json=as_json, output=output)


app.command("ack", hidden=True)(acknowledge)


@app.command()
def resolve(incident_id: Id, as_json: AsJson = False, output: OutputFile = None) -> None:
    """Resolve an incident. If its rule fires again, that is a new one."""
    incident = Api().post(f"/v1/incidents/{incident_id}/resolve")
    show(incident, f"Incident {incident_id} is resolved.", as_json=as_json, output=output)


@app.command()
def assign(
    incident_id: Id,
    assignee: Annotated[str, typer.Argument(help='A name, or "" for nobody.')],
    as_json: AsJson = False,
    output: OutputFile = None,
) -> None:
    """Say whose incident it is."""
    incident = Api().post(f"/v1/incidents/{incident_id}/assign", {"assignee": assignee or None})
    said = f"Incident {incident_id} is assigned to {incident['assignee'] or 'nobody'}."
    show(incident, said, as_json=as_json, output=output)


@app.command()
def note(incident_id: Id, text: str, as_json: AsJson = False, output: OutputFile = None) -> None:
    """Add a note to an incident's timeline and Slack threads."""
    incident = Api().post(f"/v1/incidents/{incident_id}/notes", {"text": text})
    show(incident, f"Added a note to incident {incident_id}.", as_json=as_json, output=output)


@app.command("raise")
def raise_severity(
    incident_id: Id,
    severity: Annotated[str, typer.Argument(help=_SEVERITIES)],
    as_json: AsJson = False,
    output: OutputFile = None,
) -> None:
    """Raise an incident's severity, which pages anew."""
    incident = Api().post(f"/v1/incidents/{incident_id}/severity", {"severity": severity})
    said = f"Incident {incident_id} is {incident['severity']}."
    show(incident, said, as_json=as_json, output=output)


@app.command()
def postmortem(incident_id: Id, as_json: AsJson = False, output: OutputFile = None) -> None:
    """Draft a post-mortem in Markdown."""
    draft = Api().request("GET", f"/v1/incidents/{incident_id}/postmortem").text
    show({"markdown": draft}, draft.rstrip(), as_json=as_json, output=output)


@app.command()
def stats(
    service: Service = None,
    environment: Environment = None,
    since: Since = "30d",
    until: Until = None,
    as_json: AsJson = False,
    output: OutputFile = None,
) -> None:
    """Show times to acknowledge and resolve, and the noisiest rules."""
    found = Api().get(
        "/v1/incidents/stats", service=service, environment=environment, since=since, until=until
    )
    columns: Columns = {
        "Rule": "rule",
        "Incidents": "incidents",
        "Paged": "paged",
        "Ignored": "ignored",
        "Runs": "runs",
        "To acknowledge (median, p90)": lambda tally: _spread(tally["time_to_acknowledge"]),
        "To resolve (median, p90)": lambda tally: _spread(tally["time_to_resolve"]),
    }
    rows = [*found["rules"], found | {"rule": "(all)"}]
    show(found, tabulate(columns, rows), as_json=as_json, output=output)


def _spread(seconds: Any) -> str | None:
    from keelwatch.rules.units import format_duration

    if not seconds["count"]:
        return None
    return ", ".join(format_duration(round(seconds[figure])) for figure in ("median", "p90"))
