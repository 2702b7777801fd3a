"""`keelwatch import`."""

import sys
import time
from functools import partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from keelwatch.cli.api import Api
from keelwatch.cli.output import AsJson, printable, show

if TYPE_CHECKING:
    from rich.progress import Progress

_MOST_PROBLEMS_SHOWN = 100
_TRIES_WHEN_BUSY = 60


def import_files(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", show_default=False)],
    service: Annotated[str | None, typer.Option(help="For events that name none.")] = None,
    environment: Annotated[str | None, typer.Option(help="For events that name none.")] = None,
    as_json: AsJson = False,
) -> None:
    """Load past runs: Keelwatch events, OTLP JSON, shipit-agent events or ATIF trajectories.

    They show on the board with the rules that they would have fired, and page nobody.
    """
    from keelwatch.ingest.files.reader import read_file
    from keelwatch.ingest.files.upload import Upload

    api, shown = Api(timeout=300), count(1)

    def complain(problem: str) -> None:
        if next(shown) <= _MOST_PROBLEMS_SHOWN:
            print(printable(problem), file=sys.stderr)

    upload = Upload(partial(_post, api), complain, service, environment)
    with _progress() as progress:
        total = sum(path.stat().st_size for path in files if path.is_file())
        task = progress.add_task("", total=total)
        for path in files:
            progress.update(task, description=printable(path.name))
            upload.send(path, read_file(path, partial(progress.advance, task)))

    lines = [f"Imported {_many(upload.events, 'event')} of {_many(len(upload.runs), 'run')}."]
    if upload.duplicates:
        lines.append(f"Left out {_many(upload.duplicates, 'event')} that the server had already.")
    if upload.problems:
        named = "" if upload.problems <= _MOST_PROBLEMS_SHOWN else f"first {_MOST_PROBLEMS_SHOWN} "
        lines.append(f"{_many(upload.problems, 'problem')}: see the {named}lines above.")
    elif not upload.runs:
        lines.append("Nothing in these files is about an agent.")
    counts = {name: getattr(upload, name) for name in ("events", "duplicates", "problems")}
    show(counts | {"runs": len(upload.runs)}, "\n".join(lines), as_json=as_json)
    raise typer.Exit(1 if upload.problems else 0)


def _post(api: Api, body: bytes) -> dict[str, Any]:
    """Sending again is safe, since every event has an id."""
    import httpx

    options: dict[str, Any] = {"content": body, "params": {"origin": "imported"}}
    for _ in range(_TRIES_WHEN_BUSY):
        try:
            reply = api.http.post("/v1/events", **options)
        except httpx.TransportError:
            break
        if reply.status_code in (200, 422) and b'"rejected"' in reply.content:
            return dict(reply.json())
        if reply.status_code != 503:
            break
        time.sleep(1)
    return dict(api.request("POST", "/v1/events", **options).json())  # Or it says what is wrong.


def _progress() -> "Progress":
    from rich.console import Console
    from rich.progress import (
        BarColumn,
        Progress,
        TaskProgressColumn,
        TextColumn,
        TimeRemainingColumn,
    )

    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        disable=not sys.stderr.isatty(),
    )


def _many(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
