"""Commands that work on the store itself, and so run where the server's settings are."""

import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

import typer

from keelwatch.cli.output import AsJson, fail, show, table

if TYPE_CHECKING:
    from keelwatch.store.database import Database

app = typer.Typer(no_args_is_help=True, help="Back up, restore and move the store.")
projects = typer.Typer(no_args_is_help=True, help="Add and list projects.")


@contextmanager
def _own_store(attempt: str = "use", *, must_exist: bool = True) -> Iterator["Database"]:
    """As it is: a server of an older version may be running on it."""
    from keelwatch.cli.startup import read_settings, store_errors
    from keelwatch.store.database import Database

    settings = read_settings()
    with store_errors(settings, attempt):
        if isinstance(settings.store, Path) and not settings.store.exists():
            if must_exist:
                fail(f"There is no store in {settings.data_dir}. Check KEELWATCH_DATA_DIR.")
            settings.make_data_dir()
        with closing(Database(settings.store)) as database:
            yield database


@app.command()
def backup(file: Annotated[Path, typer.Argument(help="A new file.")]) -> None:
    """Write one consistent snapshot of the store to a SQLite file. The server can keep running."""
    from keelwatch.store.copying import back_up

    if file.exists() or not file.parent.is_dir():
        fail(f"{file} exists already." if file.exists() else f"There is no folder {file.parent}.")
    with _own_store("back up") as database, TemporaryDirectory(dir=file.parent) as unfinished:
        back_up(database, Path(unfinished, "backup.db"))
        Path(unfinished, "backup.db").rename(file)
    typer.echo(f"Wrote {file} ({file.stat().st_size / 1e6:,.1f} MB).")


@app.command()
def restore(
    file: Annotated[Path, typer.Argument(help="A backup.", exists=True, dir_okay=False)],
) -> None:
    """Fill an empty store, SQLite or PostgreSQL, from a backup."""
    from keelwatch.store import copying

    with _own_store("restore", must_exist=False) as database:
        copying.restore(file, database)
    typer.echo("Restored. Start the server.")


@app.command()
def move(
    to: Annotated[
        str, typer.Argument(envvar="KEELWATCH_MOVE_TO", help="postgresql://… of an empty database.")
    ],
) -> None:
    """Copy the store into PostgreSQL. Stop the server first. The old store is left as it is."""
    from keelwatch.settings import POSTGRES_URL_FORM, is_postgres_url
    from keelwatch.store.copying import copy_rows
    from keelwatch.store.database import Database
    from keelwatch.store.duties import is_anyone_on_duty

    if not is_postgres_url(to):
        fail(f"Write the target like {POSTGRES_URL_FORM}")
    with _own_store("move") as database, closing(Database(to)) as target:
        with database.read() as tx:
            if is_anyone_on_duty(tx):
                fail("A server is using this store. Stop it first, so nothing is left behind.")
        copy_rows(database, target)
    typer.echo("Copied. Set KEELWATCH_DATABASE_URL to that address, and start the server.")


@projects.command("add")
def add_project(name: str) -> None:
    """Create a project, unless it exists, and print a new admin token for it."""
    from keelwatch.access.projects import NAME_PATTERN, Projects
    from keelwatch.store.migrate import migrate

    if not re.fullmatch(NAME_PATTERN, name):
        fail("A name is up to 63 lower-case letters, digits, dots, dashes and underscores.")
    with _own_store(must_exist=False) as database:
        migrate(database)
        # A container's user may have no name.
        user = os.environ.get("SUDO_USER") or os.environ.get("USER") or "somebody"
        typer.echo(Projects(database).new_admin_token(name, f"{user} (command line)"))


@projects.command("list")
def list_projects(as_json: AsJson = False) -> None:
    """Show the projects in the store."""
    from keelwatch.access.projects import Projects

    with _own_store() as database:
        names = list(Projects(database).all().values())
    show(names, table(["Project"], ([name] for name in names)), as_json=as_json)
