import pytest

from tests.support.commands import at, keelwatch
from tests.support.events import call, finished, loop

pytestmark = pytest.mark.storage


def run_ids(client):
    return {run["run_id"] for run in client.every("/v1/runs")}


def test_a_run_goes_with_its_children_and_leaves_the_rates(watch):
    family = [
        call("a/b"),
        call("child", parent_run_id="a/b"),
        call("grandchild", parent_run_id="child"),
    ]
    watch.send([*family, finished("a/b", "failed"), finished("other")])
    assert "3" in keelwatch("erase", "--run", "a/b", "--yes", **at(watch)).output
    assert (run_ids(watch), watch.summary()["task_completion_rate"]) == ({"other"}, 1)
    assert watch.http.delete("/v1/runs/a/b").status_code == 404

    watch.send(call("child"))
    assert watch.run("child")["steps"] == 1, "nothing of it was left in a cache"


def test_a_label_is_erased_from_the_store_and_its_files_in_one_project_only(watch):
    person = {"labels": {"user": "zebedee"}, "error": "no order for zebedee"}
    watch.send(
        [
            *loop("run-of-zebedee", **person),
            call("other", labels={"user": "z"}),
            call("mention", labels={"boss": "z"}),
        ]
    )
    watch.advance(30)
    other_team = watch.new_project("other")
    other_team.send(call("theirs", labels={"user": "z"}))

    for value in ("z", "zebedee"):
        assert watch.post("/v1/erasures", {"label": "user", "value": value}) == {"runs": 1}
    assert (run_ids(watch), run_ids(other_team)) == ({"mention"}, {"theirs"})
    assert (
        "zebedee" not in watch.http.get("/v1/incidents/1").text + watch.http.get("/v1/audit").text
    )
    assert not any(b"zebedee" in file.read_bytes() for file in watch.settings.data_dir.iterdir())
