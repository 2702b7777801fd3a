import pytest

from keelwatch.store.tables.base import Table
from tests.support.commands import at, keelwatch
from tests.support.events import THREE_RULES, call, finished, loop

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
    assert "Runs deleted: 3" in keelwatch("erase", "--run", "a/b", "--yes", **at(watch)).output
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
        assert watch.post("/v1/erasures", {"label": "user", "value": value})["runs"] == 1
    assert (run_ids(watch), run_ids(other_team)) == ({"mention"}, {"theirs"})
    assert (
        "zebedee" not in watch.http.get("/v1/incidents/1").text + watch.http.get("/v1/audit").text
    )
    assert not any(b"zebedee" in file.read_bytes() for file in watch.settings.data_dir.iterdir())


def everything_stored(watch):
    with watch.server.database.read() as tx:
        return str(
            [tx.connection().execute(t.select()).all() for t in Table.metadata.sorted_tables]
        )


@pytest.mark.parametrize(
    "words", [("--label", "user=zébedee"), ("--run", "parent-of-zébedee")], ids=["label", "run"]
)
def test_evidence_is_wiped_after_retention_has_removed_its_runs(start, words):
    watch = start(THREE_RULES + "retention: {runs: 1d}")
    theirs = {"labels": {"user": "zébedee"}}
    watch.send([*loop("parent-of-zébedee", **theirs), *loop("bystander")])
    watch.send(loop("child-of-zébedee", parent_run_id="parent-of-zébedee"))
    watch.send([finished(run_id, "killed") for run_id in run_ids(watch)])
    watch.post("/v1/incidents/1/resolve")
    watch.advance(30)
    watch.restart(after=2 * 86400)
    watch.prune()
    assert run_ids(watch) == set()
    assert len(watch.get("/v1/incidents/1")["evidence"]["examples"]) == 3

    assert "wiped of them: 1" in keelwatch("erase", *words, "--yes", **at(watch)).output
    evidence = watch.get("/v1/incidents/1")["evidence"]
    assert ([run["run_id"] for run in evidence["examples"]], evidence["runs"]) == (["bystander"], 3)
    assert "bedee" not in everything_stored(watch)


def test_a_label_that_set_an_incidents_runs_apart_is_wiped_when_they_are_long_gone(start):
    watch = start(THREE_RULES + "retention: {runs: 1d}")
    for number in range(20):
        person = {"labels": {"user": "zebedee" if number >= 5 else "other"}}
        watch.send([*loop(f"bad-{number}", **person), finished(f"bad-{number}", "killed")])
    watch.send([finished(f"good-{number}") for number in range(40)])
    watch.advance(1)
    watch.post("/v1/incidents/1/resolve")
    watch.advance(30)
    watch.restart(after=2 * 86400)
    watch.prune()
    assert "user=zebedee" in watch.http.get("/v1/incidents/1").text
    assert watch.post("/v1/erasures", {"label": "user", "value": "zebedee"})["copies"] == 1
    assert "zebedee" not in everything_stored(watch)


def test_evaluations_lose_what_they_said_of_a_run_and_keep_their_scores(watch):
    def submit(release, *scenarios, **more):
        report = {"service": "refund", "release": release, "suite": "s", "scenarios": scenarios}
        return watch.post("/v1/evaluations", report | more)["id"]

    watch.send([finished(run_id, labels={"user": "z"}) for run_id in ("zebedee-1", "zebedee-2")])
    said = {
        "status": "failed",
        "problems": ["it refunded zebedee twice"],
        "criteria": [{"name": "tone", "score": 0.5, "reason": "rude to zebedee"}],
    }
    other = {"name": "other", "status": "failed", "problems": ["too slow"]}
    trial, made_from = {"name": "a", "run_id": "zebedee-1"}, {"name": "run-zebedee-2"}
    first = submit("1", trial | said, made_from | said, other)
    submit("2", other, baseline="1")

    assert watch.post("/v1/erasures", {"label": "user", "value": "z"}) == {"runs": 2, "copies": 2}
    assert "zebedee" not in everything_stored(watch)
    scenarios = watch.get(f"/v1/evaluations/{first}")["report"]["scenarios"]
    assert [scenario["problems"] for scenario in scenarios] == [[], [], ["too slow"]]
    assert scenarios[0]["criteria"][0]["score"] == 0.5
