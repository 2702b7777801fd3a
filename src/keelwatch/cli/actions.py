"""`keelwatch actions`: stop, pause and approve runs, and rein in automatic actions."""

import time
from typing import Annotated, Any
from urllib.parse import quote

import typer

from keelwatch.cli.api import Api
from keelwatch.cli.listing import Columns, Environment, Service, tabulate, when
from keelwatch.cli.output import AsJson, fail, printable, show

app = typer.Typer(no_args_is_help=True, help="Kill, pause and approve runs; suspend actions.")

RunId = Annotated[str, typer.Argument(help="The run's id.")]
Reason = Annotated[str | None, typer.Option(help="Why. It is recorded, and agents are told.")]
RuleName = Annotated[str | None, typer.Option(help="Only this rule.")]
Duration = Annotated[str | None, typer.Option("--for", help="Such as 30m. Default: until resumed.")]
Wait = Annotated[float, typer.Option(min=0, help="Seconds to wait for the agent to confirm.")]

_POLL_SECONDS = 0.2


@app.command()
def kill(run_id: RunId, reason: Reason = None, wait: Wait = 5, as_json: AsJson = False) -> None:
    """Stop one run and its child runs."""
    _give_order(run_id, "kill", reason, wait, as_json)


@app.command()
def approve(run_id: RunId, reason: Reason = None, wait: Wait = 5, as_json: AsJson = False) -> None:
    """Let a run that waits for approval go on."""
    _give_order(run_id, "approve", reason, wait, as_json)


@app.command()
def deny(run_id: RunId, reason: Reason = None, wait: Wait = 5, as_json: AsJson = False) -> None:
    """Block the call that waits for approval or, where a rule paused the run, kill it."""
    _give_order(run_id, "deny", reason, wait, as_json)


def _give_order(run_id: str, verb: str, reason: str | None, wait: float, as_json: bool) -> None:
    api, path = Api(), f"/v1/runs/{quote(run_id, safe='')}"
    order = api.post(f"{path}/{verb}", {"reason": reason})
    deadline = time.monotonic() + wait
    while order["status"] == "pending" and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        latest = next(d for d in api.get(path)["directives"] if d["id"] == order["id"])
        order |= {"status": latest["status"], "detail": latest["detail"]}
    words = {"applied": "the agent confirmed it", "pending": "the agent has not confirmed it yet"}
    outcome = words.get(order["status"]) or order["detail"] or "no reason was given"
    show(order, f"{verb} {run_id}: {order['status']}, {outcome}", as_json=as_json)
    if order["status"] not in words:
        raise typer.Exit(1)


@app.command()
def approvals(
    service: Service = None, environment: Environment = None, as_json: AsJson = False
) -> None:
    """List the runs that wait for a decision."""
    items = list(Api().items("/v1/approvals", service=service, environment=environment))
    columns: Columns = {
        "Run": "run_id",
        "Service": "service",
        "Rule": "rule",
        "Since (UTC)": when("asked_at"),
        "Question": "question",
    }
    _list(items, columns, "No run waits for approval.", as_json)


@app.command()
def pause(
    service: Annotated[str, typer.Argument(help="The service whose runs are to wait.")],
    environment: Environment = None,
    duration: Duration = None,
    reason: Reason = None,
    as_json: AsJson = False,
) -> None:
    """Hold every run of a service before its next step."""
    hold = {"kind": "pause", "service": service, "environment": environment}
    _place(hold | {"duration": duration, "reason": reason}, as_json)


@app.command()
def suspend(
    rule: RuleName = None,
    service: Service = None,
    environment: Environment = None,
    duration: Duration = None,
    reason: Reason = None,
    as_json: AsJson = False,
) -> None:
    """Stop the automatic actions of a rule, a service or both. Incidents still open and page."""
    if not (rule or service):
        fail("Say what to suspend: --rule NAME, --service NAME or both.", 2)
    hold = {"kind": "suspension", "rule": rule, "service": service, "environment": environment}
    _place(hold | {"duration": duration, "reason": reason}, as_json)


def _place(wanted: dict[str, Any], as_json: bool) -> None:
    hold = Api().post("/v1/holds", wanted)
    until = f" until {hold['until']}" if hold["until"] else ""
    text = f"Placed {_describe(hold)}{until}. To end it: keelwatch actions resume {hold['id']}"
    show(hold, text, as_json=as_json)
    if hold["warning"]:
        typer.echo(printable(f"Warning: {hold['warning']}"), err=True)


def _describe(hold: dict[str, Any]) -> str:
    scope = (f"{name} {hold[name]}" for name in ("rule", "service", "environment") if hold[name])
    return f"the {hold['kind']} of {', '.join(scope)}"


@app.command()
def resume(
    hold_id: Annotated[int | None, typer.Argument(min=0, help="From `actions holds`.")] = None,
    rule: RuleName = None,
    service: Service = None,
    as_json: AsJson = False,
) -> None:
    """End a pause or suspension by its number, or all that name a rule or a service."""
    if (hold_id is None) == (not rule and not service):
        fail(
            "Say what to resume: a number from `keelwatch actions holds`, or --rule or --service.",
            2,
        )
    api, ids = Api(), [hold_id]
    if hold_id is None:
        in_force = api.items("/v1/holds")
        ids = [
            h["id"]
            for h in in_force
            if rule in (None, h["rule"]) and service in (None, h["service"])
        ]
    if not ids:
        fail("No pause or suspension names that. `keelwatch actions holds` lists them.")
    lifted = [api.post(f"/v1/holds/{number}/lift") for number in ids]
    show(lifted, "\n".join(f"Lifted {_describe(hold)}." for hold in lifted), as_json=as_json)


@app.command()
def holds(as_json: AsJson = False) -> None:
    """List the pauses and suspensions in force."""
    fields = ("id", "kind", "rule", "service", "environment", "placed_by", "reason")
    columns: Columns = {
        **{field.capitalize().replace("_", " "): field for field in fields},
        "Until (UTC)": when("until"),
    }
    _list(list(Api().items("/v1/holds")), columns, "Nothing is paused or suspended.", as_json)


@app.command()
def report(
    service: Service = None,
    environment: Environment = None,
    since: Annotated[str, typer.Option(help="A length of time, or a time.")] = "7d",
    as_json: AsJson = False,
) -> None:
    """For each rule and action: how many runs got it, and how many then completed."""
    items = Api().get("/v1/actions", service=service, environment=environment, since=since)["items"]
    fields = "rule action runs applied failed declined undeliverable pending ended completed"
    _list(
        items,
        {field.capitalize(): field for field in fields.split()},
        "No action was taken.",
        as_json,
    )


def _list(items: list[Any], columns: Columns, if_none: str, as_json: bool) -> None:
    show(items, tabulate(columns, items) if items else if_none, as_json=as_json)
