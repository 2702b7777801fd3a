"""`keelwatch serve`."""

from pathlib import Path
from typing import Annotated

import typer

Host = Annotated[str, typer.Option(help="The address to listen on.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="The port; 0 picks a free one.")]


def serve(
    config: Annotated[
        Path | None,
        typer.Option(
            envvar="KEELWATCH_CONFIG", help="Rules and channels. Default: the built-in rules."
        ),
    ] = None,
    host: Host = "127.0.0.1",
    port: Port = 4318,
) -> None:
    """Serve the API and the board on one port."""
    from keelwatch.cli import hosting
    from keelwatch.cli.greeting import greeting

    listener = hosting.listen(host, port)
    server = hosting.build(hosting.read_settings(), config, hosting.address_of(listener))
    hosting.run(server, listener, on_ready=lambda: typer.echo(greeting(server)))
