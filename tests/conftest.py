import os
from contextlib import ExitStack
from itertools import count

import pytest
from hypothesis import settings

from tests.support.events import THREE_RULES
from tests.support.harness import Harness
from tests.support.process import ServerProcess
from tests.support.receiver import Receiver

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def isolated_environment(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith(("KEELWATCH_", "OTEL_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "xdg-data"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg-cache"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1,localhost")


@pytest.fixture
def receiver():
    with Receiver() as running:
        yield running


@pytest.fixture
def start(tmp_path):
    """Starts a real server whose clock, ticks and deliveries the test controls."""
    with ExitStack() as stack:
        folders = (tmp_path / f"server-{number}" for number in count())

        def start_server(config=None, **options):
            return stack.enter_context(Harness(next(folders), config, **options))

        yield start_server


@pytest.fixture
def watch(start, receiver):
    """A server with the three rules of the README and one webhook."""
    return start(THREE_RULES + receiver.as_channel())


@pytest.fixture
def launch(tmp_path):
    """Starts `keelwatch serve` in a process of its own. Every launch shares one data folder."""
    with ExitStack() as stack:
        yield lambda config=None, **options: stack.enter_context(
            ServerProcess(tmp_path, config, **options)
        )
