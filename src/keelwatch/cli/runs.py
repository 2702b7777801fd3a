"""`keelwatch runs`."""

from typing import Annotated, Any
from urllib.parse import quote

import typer

from keelwatch.cli.api import Api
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

app = typer.Typer(help="Find runs and read their events.", no_args_is_help=True)

RunId = Annotated[str, typer.Argument(help="The run's id.")]
_DETAIL_LENGTH = 100


def _tokens(run: Any) -> str:
    return f"{run['input_tokens'] + run['output_tokens']:,}"


def _cost(run: Any) -> str:
    from keelwatch.rules.units import Kind, format_value

    return format_value(run["cost_usd"], Kind.MONEY)


def _detail(event: Any) -> str | None:
    fields = ("error", "reason", "status", "value", "result", "args", "input")
    detail = next((f"{name}: {event[name]}" for name in fields if name in event), None)
    return detail and (detail if len(detail) <= _DETAIL_LENGTH else f"{detail[:_DETAIL_LENGTH]}…")


_COLUMNS: Columns = {
    "Run": "run_id",
    "Status": "status",
    "Service": "service",
    "Release": "release",
    "Started (UTC)": when("started_at"),
    "Steps": "steps",
    "Tokens": _tokens,
    "Cost": _cost,
    "Fired": lambda run: ", ".join(dict.fromkeys(fired["rule"] for fired in run["fired"])) or None,
}
_EVENT_COLUMNS: Columns = {
    "When (UTC)": when("time"),
    "Type": "type",
    "Name": lambda event: event.get("tool") or event.get("model") or event.get("name"),
    "ms": lambda event: round(event["duration_ms"]) if "duration_ms" in event else None,
    "Detail": _detail,
}


@app.command("list")
def list_runs(
    status: Annotated[str | None, typer.Option(help="Such as running, failed or ended.")] = None,
    incident: Annotated[
        int | None, typer.Option(help="Only runs that this incident affects.")
    ] = None,
    rule: Annotated[str | None, typer.Option(help="Only runs for which this rule fired.")] = None,
    agent: Annotated[str | None, typer.Option(help="Only this agent.")] = None,
    tool: Annotated[str | None, typer.Option(help="Only runs that called this tool.")] = None,
    release: Annotated[str | None, typer.Option(help="Only this release.")] = None,
    label: Annotated[str | None, typer.Option(help="Only runs with this NAME=VALUE.")] = None,
    session: Annotated[str | None, typer.Option(help="Only this conversation's turns.")] = None,
    service: Service = None,
    environment: Environment = None,
    since: Since = None,
    until: Until = None,
    limit: Limit = None,
    as_json: AsJson = False,
    output: OutputFile = None,
) -> None:
    """List runs, the latest first."""
    filters = {"status": status, "incident": incident, "rule": rule, "release": release}
    filters |= {"label": label, "session_id": session, "agent": agent, "tool": tool}
    filters |= {"service": service, "environment": environment, "since": since, "until": until}
    show_list("/v1/runs", _COLUMNS, "runs", limit, as_json, output, **filters)


@app.command("show")
def show_run(run_id: RunId, as_json: AsJson = False, output: OutputFile = None) -> None:
    """Show a run, the rules that it fired and what was done about them."""
    run = Api().get(_run_path(run_id))
    about = {
        "Run": run["run_id"],
        "Status": f"{run['status']} ({run['reason']})" if run["reason"] else run["status"],
        "Service": f"{run['service']} in {run['environment']}",
        "Release": run["release"],
        "Started": f"{when('started_at')(run)} UTC",
        "Tool calls": f"{run['tool_calls']:,}, of which {run['tool_errors']:,} failed",
        "Model calls": f"{run['model_calls']:,}, of which {run['model_errors']:,} failed",
        "Tokens": _tokens(run),
        "Cost": _cost(run),
        "Labels": ", ".join(f"{name}={value}" for name, value in run["labels"].items()),
        "Link": run["url"],
    }
    tables: dict[str, Columns] = {
        "open_calls": {"Call in flight": "tool", "Since (UTC)": when("started_at")},
        "firings": {"Rule": "rule", "Step": "step", "Incident": "incident_id", "Cause": "cause"},
        "directives": {"Action": "action", "Rule": "rule", "Status": "status", "Detail": "detail"},
    }
    parts = [tabulate(columns, run[field]) for field, columns in tables.items() if run[field]]
    show(run, "\n\n".join([labelled(about), *parts]), as_json=as_json, output=output)


@app.command()
def events(
    run_id: RunId,
    content: Annotated[bool, typer.Option(help="Include arguments, results and messages.")] = True,
    limit: Limit = None,
    as_json: AsJson = False,
    output: OutputFile = None,
) -> None:
    """List a run's events in time order."""
    path = events_path(run_id)
    show_list(path, _EVENT_COLUMNS, "events", limit, as_json, output, content=content)


def events_path(run_id: str) -> str:
    return f"{_run_path(run_id)}/events"


def _run_path(run_id: str) -> str:
    # A dot is escaped too, or a run named ".." would be read as a part of the path.
    return f"/v1/runs/{quote(run_id, safe='').replace('.', '%2E')}"
