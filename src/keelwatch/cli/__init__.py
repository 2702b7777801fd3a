"""The `keelwatch` command. To start quickly, it imports only what the command in hand needs."""

import atexit
import gc
from pkgutil import resolve_name
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from keelwatch import __version__

# Each is a function or a Typer app in this package. `--help` lists them in this order.
_COMMANDS = {
    "serve": "serve:serve",
    "demo": "demo:demo",
    "init": "rules:init",
    "doctor": "doctor:doctor",
    "incidents": "incidents:app",
    "runs": "runs:app",
    "actions": "actions:app",
    "silences": "silences:app",
    "channels": "channels:app",
    "deliveries": "channels:deliveries_app",
    "rules": "rules:app",
    "releases": "releases:app",
    "test": "evaluation:run_scenarios",
    "scenarios": "scenarios:app",
    "evaluations": "evaluation:evaluations",
    "import": "import_files:import_files",
    "export": "export:export",
    "tokens": "admin:tokens",
    "audit": "admin:audit",
    "erase": "admin:erase",
    "projects": "store:projects",
    "store": "store:app",
}


class _LazyGroup(TyperGroup):
    def __init__(self, **settings: Any) -> None:
        # Typer needs the names alone to list the commands, and to correct a typo.
        settings["commands"] = dict.fromkeys(_COMMANDS)
        super().__init__(**settings)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in _COMMANDS:
            return None
        found, holder = resolve_name(f"{__name__}.{_COMMANDS[cmd_name]}"), typer.Typer()
        if isinstance(found, typer.Typer):
            holder.add_typer(found, name=cmd_name)
        else:
            holder.command(cmd_name)(found)
        return typer.main.get_group(holder).commands[cmd_name]


app = typer.Typer(
    cls=_LazyGroup, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)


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
    # Imports make many objects that all live on. Looking through them is a third of a command.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
