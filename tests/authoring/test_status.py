import pytest

from tests.support.events import loop
from tests.support.harness import START


@pytest.mark.storage
def test_firings_are_listed_by_when_they_happened_and_not_when_they_arrived(watch):
    for run_id, age in (("a", 10), ("late", 500), ("b", 10), ("c", 5)):
        watch.send(loop(run_id, time=START - age))
    firings = watch.every("/v1/firings", limit=1, service="refund")
    assert [firing["run_id"] for firing in firings] == ["c", "b", "a", "late"]
