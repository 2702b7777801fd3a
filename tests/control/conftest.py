from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.support.agents import connected


@pytest.fixture
def connect():
    """Makes SDK clients for a server, and closes them."""
    with ExitStack() as stack:
        yield lambda server, **options: stack.enter_context(connected(server, **options))


@pytest.fixture
def background():
    """Runs an agent on a thread of its own, and gives its future."""
    pool = ThreadPoolExecutor(4)
    yield pool.submit
    pool.shutdown(wait=False)
