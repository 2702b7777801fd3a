"""The cache of live runs must never hide what somebody else has written."""

from tests.support.events import call
from tests.support.harness import Harness


def test_two_servers_on_one_sqlite_file_see_each_others_steps(tmp_path):
    with Harness(tmp_path) as one, Harness(tmp_path) as other:
        for step, server in enumerate([one, one, other, one, other, other, one]):
            server.send(call(args=step))
        assert one.run()["steps"] == other.run()["steps"] == 7


def test_a_live_run_that_is_erased_starts_afresh(watch):
    for step in range(3):
        watch.send(call(args=step))
    watch.http.delete("/v1/runs/r").raise_for_status()
    watch.send(call("another"))
    watch.send(call(args=3))
    assert watch.run()["steps"] == 1
