"""The `keelwatch` command. Each command imports what it needs when it runs, to start quickly."""

from typing import Annotated

import typer

from keelwatch import __version__
from keelwatch.cli import (
    actions,
    admin,
    demo,
    evaluation,
    oncall,
    releases,
    rules,
    serve,
    store,
    transfer,
)

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(serve.serve)
app.command()(demo.demo)
app.command()(rules.init)
app.add_typer(rules.app, name="rules")
transfer.add_to(app)
oncall.add_to(app)
app.add_typer(actions.app, name="actions")
app.add_typer(releases.app, name="releases")
evaluation.add_to(app)
app.add_typer(admin.tokens, name="tokens")
app.add_typer(admin.audit, name="audit")
app.command()(admin.erase)
app.add_typer(store.projects, name="projects")
app.add_typer(store.app, name="store")


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"keelwatch {__version__}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Incident management and observability for AI agents."""
