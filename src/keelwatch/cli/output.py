"""How commands print: tables for people, JSON for scripts."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
OutputFile = Annotated[Path | None, typer.Option("--output", "-o", help="Write to this file.")]

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def fail(message: str, code: int = 1) -> NoReturn:
    typer.echo(printable(message), err=True)
    raise typer.Exit(code)


def printable(text: str) -> str:
    """Text from an agent must not be able to steer a terminal."""
    return _CONTROL_CHARACTERS.sub("\ufffd", text)


def show(data: Any, text: str, *, as_json: bool = False, output: Path | None = None) -> None:
    """Print `text`, or `data` where JSON is asked for by the flag or by the file's name."""
    wants_json = as_json or (output is not None and output.suffix.lower() == ".json")
    shown = json.dumps(data, indent=2) if wants_json else printable(text)
    if output is None:
        typer.echo(shown)
        return
    try:
        output.write_text(f"{shown}\n", encoding="utf-8")
    except OSError as error:
        fail(f"Cannot write {output}: {error.strerror}")


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table(box=None, pad_edge=False)
    for heading in headings:
        grid.add_column(heading, overflow="fold")
    for row in rows:
        grid.add_row(*(Text("-" if cell is None else str(cell)) for cell in row))
    console = Console(color_system=None, width=None if sys.stdout.isatty() else 1000)
    with console.capture() as captured:
        console.print(grid)
    return "\n".join(line.rstrip() for line in captured.get().splitlines())
