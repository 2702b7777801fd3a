"""Runs the `keelwatch` command in this process."""

from typer.testing import CliRunner

from keelwatch.cli import app
from tests.support.client import ADMIN_TOKEN


def keelwatch(*words, **variables):
    return CliRunner().invoke(app, list(map(str, words)), env=variables, catch_exceptions=False)


def at(server):
    """The variables that point a command at this server's API."""
    return {"KEELWATCH_URL": server.url, "KEELWATCH_TOKEN": ADMIN_TOKEN}
