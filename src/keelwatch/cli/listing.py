"""The options and the printing that the commands which list things share."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import typer

from keelwatch.cli.api import Api
from keelwatch.cli.output import show, table

Service = Annotated[str | None, typer.Option(help="Only this service.")]
Environment = Annotated[str | None, typer.Option(help="Only this environment.")]
Since = Annotated[str | None, typer.Option(help="A length of time such as 24h, or a time.")]
Until = Annotated[str | None, typer.Option(help="Like --since.")]
Limit = Annotated[
    int | None,
    typer.Option(min=1, help="At most this many. Default: 50 in a table, all in JSON or a file."),
]

# By heading: the name of a field, or a function of the item.
Columns: TypeAlias = Mapping[str, str | Callable[[Any], object]]

_ROWS_ON_SCREEN = 50


def when(field: str) -> Callable[[Any], str | None]:
    """A column for a time, to the second."""
    return lambda item: item[field] and item[field][:19].replace("T", " ")


def one_line(text: object) -> object:
    """An agent's line break must not pass for another row."""
    return " ".join(text.split()) if isinstance(text, str) else text


def tabulate(columns: Columns, items: Sequence[Any]) -> str:
    rows = [
        [one_line(item[cell] if isinstance(cell, str) else cell(item)) for cell in columns.values()]
        for item in items
    ]
    return table(list(columns), rows)


def labelled(fields: Mapping[str, object]) -> str:
    """One line for each field that has a value."""
    width = max(map(len, fields)) + 2
    given = {name: value for name, value in fields.items() if value not in (None, "")}
    return "\n".join(f"{f'{name}:':<{width}}{one_line(value)}" for name, value in given.items())


def show_list(
    path: str,
    columns: Columns,
    noun: str,
    limit: int | None,
    as_json: bool,
    output: Path | None,
    **filters: Any,
) -> None:
    is_for_screen = limit is None and not as_json and output is None
    found = list(Api().items(path, most=_ROWS_ON_SCREEN + 1 if is_for_screen else limit, **filters))
    items = found[:_ROWS_ON_SCREEN] if is_for_screen else found
    if as_json:
        show(items, "", as_json=True, output=output)
        return
    text = tabulate(columns, items) if items else f"No {noun}."
    if len(found) > len(items):
        text += f"\n\nThere are more {noun}. For those, give --limit, --json or --output."
    show(items, text, output=output)
