"""`keelwatch demo`."""

import logging
import os
import signal
from pathlib import Path
from tempfile import TemporaryDirectory

import typer

from keelwatch.cli.output import printable
from keelwatch.cli.serve import Host, Port

_GREETING = """The Keelwatch demo is ready at {address}

Open the board:
  {link}&next=/ui/?since=6h

Or sign in, and call the API, with this admin token:
  {token}

Three simulated agents report to it. In the next minute, look for:
  - research-agent stuck in a loop, and killed at its seventh call
  - fetch_page turning slow
  - support-agent giving an inconsistent answer, and taking two steps back
  - refund-agent 2027.2 completing 62% of tasks, where 2027.1 completed 89%: roll it back
  - a large refund that waits for your approval

The rules are in {config}
Webhooks are printed below, in UTC. Ctrl-C stops the demo and deletes its data.
"""


def demo(host: Host = "127.0.0.1", port: Port = 4318) -> None:
    """Serve a simulated fleet from a temporary store, to look around."""
    from keelwatch.cli import hosting
    from keelwatch.cli.greeting import sign_in_link
    from keelwatch.demo.driver import Driver, configuration
    from keelwatch.demo.receiver import Receiver
    from keelwatch.settings import Settings

    listener = hosting.listen(host, port)
    address = hosting.address_of(listener)
    driver = Driver(say=lambda line: typer.echo(printable(line)))
    with (
        TemporaryDirectory(prefix="keelwatch-demo-") as folder,
        Receiver(driver.take_webhook) as receiver,
    ):
        _isolate(folder)
        config = Path(folder, "keelwatch.yaml")
        config.write_text(configuration(receiver), encoding="utf-8")
        server = hosting.build(Settings(data_dir=Path(folder, "data")), config, address)

        def begin() -> None:
            token = server.first_tokens.admin
            typer.echo(
                _GREETING.format(
                    address=address, link=sign_in_link(server), token=token, config=config
                )
            )
            driver.start(address, token)

        # The SDK logs under this very name, and would complain as the server shuts down.
        logging.getLogger("keelwatch").addFilter(lambda record: False)
        # Its terminal has closed.
        hosting.on_hangup(lambda: os.kill(os.getpid(), signal.SIGTERM))
        try:
            hosting.run(server, listener, on_ready=begin)
        finally:
            driver.stop()


def _isolate(folder: str) -> None:
    """None of the user's own settings, store, cache or proxy plays a part."""
    for name in list(os.environ):
        if name.upper().startswith("KEELWATCH_") or name.upper().endswith("_PROXY"):
            del os.environ[name]
    os.environ["XDG_CACHE_HOME"] = folder
