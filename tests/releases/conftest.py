import pytest

from tests.support.releases import Traffic, policy, webhook


@pytest.fixture
def traffic(start, receiver):
    """A server whose rollbacks go to `receiver`, once an operator confirms them."""
    return Traffic(start(policy(rollback=webhook(receiver))))
