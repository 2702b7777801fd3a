"""`keelwatch serve`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from keelwatch.cli.output import fail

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
    workers: Annotated[
        int, typer.Option(min=1, max=256, help="Processes. More than one pays on PostgreSQL.")
    ] = 1,
    tls_cert: Annotated[
        Path | None, typer.Option(help="Serve HTTPS with this PEM certificate chain.")
    ] = None,
    tls_key: Annotated[
        Path | None, typer.Option(help="Its key, if that is in another file.")
    ] = None,
) -> None:
    """Serve the API and the board on one port."""
    from keelwatch.cli import hosting
    from keelwatch.cli.greeting import greet
    from keelwatch.cli.workers import beside

    if tls_key and not tls_cert:
        fail("--tls-key needs --tls-cert.")
    tls = hosting.Tls.checked(tls_cert, tls_key) if tls_cert else None
    listener = hosting.listen(host, port)
    address = hosting.address_of(listener, tls)
    server = hosting.build(hosting.read_settings(), config, address)
    hosting.on_hangup(server.config.reload)
    with beside(workers - 1, partial(hosting.run_worker, config, address, listener, tls)):
        hosting.run(server, listener, on_ready=partial(greet, server), tls=tls)
