"""How commands print: tables for people, JSON for scripts."""

import gzip
import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from shutil import get_terminal_size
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
    """A line for each row, unless that is too wide for the terminal."""
    from rich.cells import cell_len

    cells = [headings, *(["-" if cell is None else str(cell) for cell in row] for row in rows)]
    lines = [[" ".join(cell.splitlines()) for cell in row] for row in cells]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    if sys.stdout.isatty() and sum(widths) + 2 * len(widths) > get_terminal_size().columns:
        return _folded(headings, cells[1:])
    padded = (
        (cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True))
        for line in lines
    )
    return "\n".join("  ".join(line).rstrip() for line in padded)


def _folded(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    grid = Table(*(Column(name, overflow="fold") for name in headings), box=None, pad_edge=False)
    for row in rows:
        grid.add_row(*map(Text, row))
    console = Console(color_system=None)
    with console.capture() as captured:
        console.print(grid)
    return "\n".join(line.rstrip() for line in captured.get().splitlines())


@contextmanager
def writing(output: Path | None) -> Iterator[Any]:
    """Output that fails must not take the place of an earlier one, or look complete."""
    if output is None:
        yield sys.stdout.buffer
        return
    is_device = output.exists() and not output.is_file()
    draft = output if is_device else output.with_name(f"{output.name}.partial")
    opener: Any = partial(gzip.open, compresslevel=4) if output.suffix.lower() == ".gz" else open
    try:
        with opener(draft, "wb") as file:
            yield file
        if not is_device:
            draft.replace(output)
    except BrokenPipeError:
        raise
    except OSError as error:
        fail(f"Cannot write {output}: {error.strerror}")
    finally:
        if not is_device:
            with suppress(OSError):
                draft.unlink()
