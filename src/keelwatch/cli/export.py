"""`keelwatch export`."""

from typing import Annotated, Any

import typer

from keelwatch.cli.api import Api
from keelwatch.cli.listing import Environment, Service, Since, Until
from keelwatch.cli.output import OutputFile, writing

_IDS_IN_A_URL = 20


def export(
    output: OutputFile = None,
    run: Annotated[list[str] | None, typer.Option(help="Only this run. May be repeated.")] = None,
    service: Service = None,
    environment: Environment = None,
    status: Annotated[str | None, typer.Option(help="Only runs with this status.")] = None,
    since: Since = None,
    until: Until = None,
    content: Annotated[bool, typer.Option(help="Include arguments, results and messages.")] = True,
) -> None:
    """Write runs as JSON Lines that `keelwatch import` reads. A name ending in .gz is gzipped."""
    api, events, ids = Api(), 0, list(dict.fromkeys(run or ()))
    filters: dict[str, Any] = {"service": service, "environment": environment, "status": status}
    filters |= {"since": since, "until": until}
    named = [{"run_id": ids[n : n + _IDS_IN_A_URL]} for n in range(0, len(ids), _IDS_IN_A_URL)]
    with writing(output) as file:
        for wanted in named or [filters]:
            for piece in api.stream("/v1/export", content=content, **wanted):
                file.write(piece)
                events += piece.count(b"\n")
    typer.echo(f"Exported {events:,} event{'' if events == 1 else 's'}.", err=True)
