"""A command imports only what it needs."""

import subprocess
import sys

import pytest

from tests.support.commands import keelwatch

SERVER = {"alembic", "dash", "fastapi", "sqlalchemy", "uvicorn"}


def imported_by(*words):
    command = [sys.executable, "-X", "importtime", "-m", "keelwatch", *words]
    lines = subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
    return {line.rpartition("|")[2].strip() for line in lines}


@pytest.mark.parametrize(
    ("words", "unwanted"),
    [
        (["--help"], SERVER | {"httpx", "yaml"}),
        (["incidents", "list"], SERVER | {"yaml", "keelwatch.cli.scenarios"}),
        (["store", "backup", "x.db"], SERVER - {"sqlalchemy"}),
    ],
)
def test_a_command_loads_no_more_than_it_needs(words, unwanted):
    loaded = imported_by(*words)
    assert "keelwatch.cli.output" in loaded
    assert loaded & unwanted == set()


def test_every_command_is_listed_and_a_typo_is_corrected():
    listed = keelwatch("--help")
    assert (listed.exit_code, "Back up, restore" in listed.output) == (0, True)
    assert "Did you mean 'incidents'" in keelwatch("incidnts").output
