"""`keelwatch silences`."""

from typing import Annotated, Any

import typer

from keelwatch.cli.api import Api
from keelwatch.cli.listing import Columns, Limit, show_list, when
from keelwatch.cli.output import AsJson, OutputFile, fail, show

app = typer.Typer(help="Hold back pages for a while. Actions go on.", no_args_is_help=True)

Pattern = Annotated[str | None, typer.Option(help="A name, with * as a wildcard.")]
Time = Annotated[str | None, typer.Option(help="Such as 2027-01-31T09:00+01:00.")]


def _scope(silence: Any) -> str:
    fields = ("rule", "service", "environment", "subject")
    names = [f"{name}={silence[name]}" for name in fields if silence[name]]
    return " ".join(names + [f"label:{name}={value}" for name, value in silence["labels"].items()])


def _labels(given: list[str]) -> dict[str, str]:
    labels = {}
    for text in given:
        name, equals, value = text.partition("=")
        if not equals:
            fail(f"Write --label as NAME=VALUE, such as tenant=acme, not {text!r}.")
        if name in labels:
            fail(f"A run has one value for the label {name!r}. Add a silence for each value.")
        labels[name] = value
    return labels


_COLUMNS: Columns = {
    "ID": "id",
    "Status": "status",
    "Covers": _scope,
    "From (UTC)": when("starts_at"),
    "Until (UTC)": when("ends_at"),
    "Author": "author",
    "Reason": "reason",
}


@app.command("list")
def list_silences(
    everything: Annotated[
        bool, typer.Option("--all", help="Include those that have ended.")
    ] = False,
    limit: Limit = None,
    as_json: AsJson = False,
    output: OutputFile = None,
) -> None:
    """List the silences that are active or scheduled."""
    status = None if everything else "current"
    show_list("/v1/silences", _COLUMNS, "silences", limit, as_json, output, status=status)


@app.command()
def add(
    reason: Annotated[str, typer.Option(help="Why, for whoever wonders later.")],
    duration: Annotated[str | None, typer.Option("--for", help="How long, such as 2h.")] = None,
    starts_at: Time = None,
    ends_at: Time = None,
    incident: Annotated[
        int | None, typer.Option(help="Silence what this incident is about.")
    ] = None,
    rule: Pattern = None,
    service: Pattern = None,
    environment: Pattern = None,
    tool: Pattern = None,
    label: Annotated[
        list[str] | None, typer.Option(help="Only runs with this NAME=VALUE. Repeat for more.")
    ] = None,
    as_json: AsJson = False,
    output: OutputFile = None,
) -> None:
    """Silence the incidents that match all that is given."""
    if (duration is None) == (ends_at is None):
        fail("A silence needs an end. Give either --for or --ends-at.")
    body = {"reason": reason, "duration": duration, "starts_at": starts_at, "ends_at": ends_at}
    scope = {"rule": rule, "service": service, "environment": environment, "subject": tool}
    more = {"labels": _labels(label or []), "incident_id": incident}
    silence = Api().post("/v1/silences", body | scope | more)
    said = f"Silence {silence['id']} covers {_scope(silence)} until {when('ends_at')(silence)} UTC."
    show(silence, said, as_json=as_json, output=output)


@app.command()
def end(
    silence_id: Annotated[int, typer.Argument(metavar="ID")],
    as_json: AsJson = False,
    output: OutputFile = None,
) -> None:
    """End a silence now. What it held back is paged, if it is still open."""
    silence = Api().request("DELETE", f"/v1/silences/{silence_id}").json()
    show(silence, f"Silence {silence_id} has ended.", as_json=as_json, output=output)
