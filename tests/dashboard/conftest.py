import pytest

from tests.support.browser import CHROMIUM, NO_CHROMIUM, Visitor, chromium
from tests.support.events import THREE_RULES


# No wider: Playwright keeps an event loop running, which other tests' asyncio.run refuses.
@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        pytest.skip(NO_CHROMIUM)
    with chromium() as running:
        yield running


@pytest.fixture
def visitor(browser):
    """Opens tabs. None of them may log an error or call another host."""
    visitors = []

    def arrive(base, **options):
        visitors.append(Visitor(browser, base, **options))
        return visitors[-1]

    yield arrive
    for each in visitors:
        each.leave()
    assert [problem for each in visitors for problem in each.problems] == []


@pytest.fixture
def server(start):
    return start(THREE_RULES + 'rates:\n  short: "steps <= 1"\n')
