import pytest
from sqlmodel import func, select

from keelwatch.metrics import merger
from keelwatch.store.tables.rollups import RollupDelta
from tests.support.events import call, event, finished
from tests.support.mixed_runs import mixed_runs

pytestmark = pytest.mark.storage


def waiting(watch):
    with watch.server.database.read() as tx:
        return tx.exec(select(func.count()).select_from(RollupDelta)).one()


@pytest.mark.parametrize(("limit", "value"), [("_MOST_DELTAS", 3), ("_MOST_BYTES", 500)])
def test_a_backlog_is_merged_without_waiting_for_the_window_check(watch, monkeypatch, limit, value):
    monkeypatch.setattr(merger, limit, value)
    watch.send([finished("first")])
    watch.server.ticker.tick()
    watch.server.ticker.catch_up_rollups()
    assert waiting(watch) == 1

    for number in range(20):
        watch.send([finished(f"r{number}")])
    watch.server.ticker.catch_up_rollups()
    assert waiting(watch) < 3
    assert watch.summary()["ended"] == 21


def test_merging_changes_no_figure_of_the_project_or_of_a_part_of_it(watch):
    watch.send(mixed_runs(watch.now))
    watch.send([finished("ancient", time=watch.now - 500 * 86400)], origin="imported")
    watch.send([call("moved", duration_ms=40), event("model_call", "moved", input_tokens=7)])
    watch.send([finished("moved", service="told-late")])
    filters = [
        {"since": since, **place}
        for since in ("1h", "24h", "600d")
        for place in ({}, {"environment": "staging"}, {"service": "refund"})
    ]

    def figures():
        # Costs are floats, which sums in another order may change in the last digit.
        replies = (watch.http.get("/v1/overview", params=params) for params in filters)
        return [reply.json(parse_float=lambda text: round(float(text), 9)) for reply in replies]

    before = figures()
    assert waiting(watch) == 4
    assert merger.Merger(watch.server.database).merge(1) is False
    assert (waiting(watch), figures()) == (0, before)


def test_a_service_that_its_only_run_has_left_is_no_longer_listed(watch):
    watch.send([call(time=watch.now - 86400), finished("trial", agent="test")], origin="imported")
    watch.send([finished("other", agent="scenario")], origin="evaluation")
    watch.tick()
    watch.send([finished(service="payments")], origin="imported")
    watch.tick()
    assert watch.get("/v1/scopes") == {
        "services": ["payments", "test"],
        "environments": ["default"],
        "last_day": "2030-01-01",
    }
