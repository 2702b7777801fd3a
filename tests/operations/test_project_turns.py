import pytest

from keelwatch.operations.project_turns import ProjectTurns
from tests.support.events import call, loop

pytestmark = pytest.mark.storage


def test_busy_projects_are_in_every_round_and_quiet_ones_take_turns(watch):
    teams = {key: watch.new_project(f"team-{key}") for key in range(2, 12)}
    turns = ProjectTurns(watch.server.database, configured_at=lambda _: 0.0)
    teams[5].send(loop())
    watch.advance(20)
    teams[9].send(call())
    turns.refresh()
    assert len(turns.next_round("job")) == 11

    rounds = []
    for _ in range(3):
        watch.now += 1
        rounds.append(set(turns.next_round("job")))
    assert [len(projects) for projects in rounds] == [5, 5, 5]
    assert (set.intersection(*rounds), len(set.union(*rounds))) == ({5, 9}, 11)
    watch.now += 30
    assert len(turns.next_round("job")) == 11
