"""Tokens, the audit log and erasure, through the API."""

from typing import Annotated
from urllib.parse import quote

import typer

from keelwatch.cli.api import Api
from keelwatch.cli.listing import Since, Until
from keelwatch.cli.output import AsJson, OutputFile, fail, show, table, writing

tokens = typer.Typer(no_args_is_help=True, help="Create, list and revoke tokens.")
audit = typer.Typer(no_args_is_help=True, help="Who did what.")


@tokens.command("create")
def create_token(
    name: str,
    role: Annotated[str, typer.Option(help="agent, viewer, operator or admin.")] = "agent",
    expires_in: Annotated[str | None, typer.Option(help="Such as 90d. Default: never.")] = None,
    as_json: AsJson = False,
) -> None:
    """Print a new token. It is shown this once."""
    token = Api().post("/v1/tokens", {"name": name, "role": role.lower(), "expires_in": expires_in})
    show(token, token["token"], as_json=as_json)


@tokens.command("list")
def list_tokens(as_json: AsJson = False, output: OutputFile = None) -> None:
    """Show the project's tokens."""
    found = list(Api().items("/v1/tokens"))
    rows = (
        [t["id"], t["name"], t["role"], t["created_at"][:10], (t["expires_at"] or "never")[:10]]
        for t in found
    )
    show(
        found,
        table(["Id", "Name", "Role", "Created", "Expires"], rows),
        as_json=as_json,
        output=output,
    )


@tokens.command("revoke")
def revoke_token(token_id: Annotated[int, typer.Argument(metavar="ID")]) -> None:
    """End a token, and the board sessions that it opened."""
    Api().request("DELETE", f"/v1/tokens/{token_id}")
    typer.echo(f"Revoked token {token_id}.")


@audit.command("list")
def list_entries(
    since: Since = "7d",
    until: Until = None,
    actor: Annotated[str | None, typer.Option(help="A token's or a person's name.")] = None,
    action: Annotated[str | None, typer.Option(help="Such as incident.resolve.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="The most to show.")] = 1000,
    as_json: AsJson = False,
    output: OutputFile = None,
) -> None:
    """Show operator actions and rule changes, the latest first."""
    wanted = {"since": since, "until": until, "actor": actor, "action": action}
    found = list(Api().items("/v1/audit", most=limit + 1, **wanted))
    if found[limit:]:
        typer.echo(f"Only the latest {limit:,} are shown. For more, raise --limit.", err=True)
    found = found[:limit]
    rows = ([e["at"][:19], e["actor"], e["action"], e["target"]] for e in found)
    show(found, table(["Time (UTC)", "Who", "Did", "To"], rows), as_json=as_json, output=output)


@audit.command("export")
def export_log(since: Since = None, until: Until = None, output: OutputFile = None) -> None:
    """Write the log, and each tool call with its constraint decision, as JSON Lines."""
    with writing(output) as file:
        for piece in Api(timeout=600).stream("/v1/audit/export", since=since, until=until):
            file.write(piece)


def erase(
    run: Annotated[str | None, typer.Option(help="A run's id.")] = None,
    label: Annotated[
        str | None, typer.Option(metavar="NAME=VALUE", help="Every run with this label.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
) -> None:
    """Delete runs for good, with their events and child runs."""
    name, _, value = (label or "").partition("=")
    if bool(run) == bool(label) or (label and not value):
        fail("Give either --run ID or --label NAME=VALUE.", 2)
    api = Api(timeout=3600)
    if not yes:
        what = f"the run {run}" if run else f"every run with {label}"
        typer.confirm(f"Delete {what} for good?", abort=True)
    if run:
        erased = api.request("DELETE", f"/v1/runs/{quote(run, safe='')}").json()
    else:
        erased = api.post("/v1/erasures", {"label": name, "value": value})
    typer.echo(f"Runs deleted: {erased['runs']:,}")
    typer.echo(f"Incidents and evaluations wiped of them: {erased['copies']:,}")
