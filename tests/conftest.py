import gc
import os
from contextlib import ExitStack
from itertools import count

import pytest
from hypothesis import settings

from tests.support.events import THREE_RULES
from tests.support.harness import Harness
from tests.support.postgres import Postgres, find_postgres
from tests.support.process import ServerProcess
from tests.support.receiver import Receiver

pytest_plugins = ["tests.support.on_call"]

STORES = ("sqlite", "postgres")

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


@pytest.fixture(scope="session")
def postgres():
    programs = find_postgres()
    if programs is None:
        pytest.skip("PostgreSQL is not installed")
    with Postgres(programs) as running:
        yield running


@pytest.fixture
def new_store(request):
    """Gives the settings of an empty store. Mark a test `storage` to run it on both kinds."""
    if getattr(request, "param", request.config.getoption("--store")) == "sqlite":
        return dict
    cluster = request.getfixturevalue("postgres")
    return lambda: {"database_url": cluster.new_database()}


def pytest_addoption(parser):
    parser.addoption(
        "--store", choices=STORES, default="sqlite", help="for tests not marked storage"
    )
    parser.addoption("--no-skips", action="store_true", help="fail if any test was skipped")


def pytest_collection_finish():
    # By now the frameworks are imported, and every full collection would go through them.
    gc.freeze()
    gc.set_threshold(25_000, 10, 10)


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("storage") and "new_store" in metafunc.fixturenames:
        metafunc.parametrize("new_store", STORES, indirect=True)


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if session.config.getoption("--no-skips") and reporter and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture
def start(tmp_path, new_store):
    """Starts a real server whose clock, ticks and deliveries the test controls."""
    with ExitStack() as stack:
        folders = (tmp_path / f"server-{number}" for number in count())

        def start_server(config=None, **options):
            return stack.enter_context(Harness(next(folders), config, **new_store() | options))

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
