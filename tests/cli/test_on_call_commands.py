import json

import pytest

from tests.support.client import ADMIN_TOKEN
from tests.support.commands import keelwatch
from tests.support.events import call
from tests.support.on_call import breach, healthy_runs


def run(*arguments, code=0):
    result = keelwatch(*arguments)
    assert result.exit_code == code, result.output
    return result.output


def data(*arguments):
    return json.loads(run(*arguments, "--json"))


@pytest.fixture
def server(watch, monkeypatch):
    monkeypatch.setenv("KEELWATCH_URL", watch.url)
    monkeypatch.setenv("KEELWATCH_TOKEN", ADMIN_TOKEN)
    return watch


def test_a_night_on_call(server, tmp_path):
    assert run("incidents", "list") == "No incidents.\n"
    breach(server)
    assert run("incidents", "list").splitlines()[1].split()[:3] == ["1", "open", "critical"]
    run("incidents", "ack", 1)
    run("incidents", "assign", 1, "bo")
    run("incidents", "note", 1, "Rolled back")
    assert "rule=stuck_loop service=refund" in run(
        "silences", "add", "--incident", 1, "--for", "2h", "--reason", "fixing"
    )
    assert "fixing" in run("silences", "list")
    run("silences", "end", 1)
    shown = run("incidents", "show", 1)
    assert all(
        words in shown for words in ("kill_agent: 1 pending", "Assigned to bo", "Rolled back")
    )
    assert data("incidents", "resolve", 1)["status"] == "resolved"
    assert "already resolved" in run("incidents", "acknowledge", 1, code=1)

    run("incidents", "postmortem", 1, "--output", tmp_path / "draft.md")
    assert (tmp_path / "draft.md").read_text().startswith("# Post-mortem: stuck_loop")
    assert run("incidents", "stats").splitlines()[1].split()[:3] == ["stuck_loop", "1", "1"]
    opened = data("incidents", "open", "Paid twice", "--service", "refund", "--run", "r")
    assert data("incidents", "raise", opened["id"], "critical")["page"] == 2


def test_lists_page_through_everything_for_scripts(server, tmp_path):
    server.send(healthy_runs("run", 1050))
    run("runs", "list", "--output", tmp_path / "runs.json")
    assert (
        len({found["run_id"] for found in json.loads((tmp_path / "runs.json").read_text())}) == 1050
    )
    assert len(data("runs", "list", "--limit", 7)) == 7
    *rows, _, more = run("runs", "list").splitlines()
    assert (len(rows), more.startswith("There are more runs")) == (51, True)


def test_a_run_with_an_awkward_id_and_text(server):
    run_id = "a/b?c #1"
    breach(server, run_id)
    server.send(call(run_id, error="one\ntwo \x1b[2J"))
    assert "kill_agent" in run("runs", "show", run_id)
    assert len(data("runs", "list", "--incident", 1)) == 1
    lines = run("runs", "events", run_id).splitlines()
    assert (len(lines), lines[-1].endswith("error: one two \ufffd[2J")) == (9, True)
    assert "there is no run" in run("runs", "show", "nope", code=1)


def test_channels_deliveries_and_the_doctor(server, receiver):
    assert run("channels", "test").split()[-2:] == ["ops", "sent"]
    assert "0 failed" in run("doctor")
    run("doctor", "--strict", code=1)
    receiver.status = 410
    breach(server)
    assert "410" in run("channels", "test", "ops", code=1)
    assert "failing" in run("channels", "list")
    assert json.loads(run("doctor", "--json", code=1))["ok"] is False

    receiver.status = 204
    [lost] = data("deliveries", "list", "--status", "failed")
    run("deliveries", "redeliver", lost["id"])
    server.deliver()
    assert receiver.types == ["channel.test", "opened"]
    assert run("channels", "callbacks") == "No callbacks.\n"


def test_a_file_can_be_checked_and_tried_with_no_server(receiver, tmp_path):
    path = tmp_path / "keelwatch.yaml"
    path.write_text(receiver.as_channel())
    run("doctor", "--config", path)
    run("channels", "test", "--config", path)
    assert receiver.types == ["channel.test"]
    path.write_text(receiver.as_channel() + "routes: [notify: []]")
    assert "stuck_loop reaches nobody" in run("doctor", "--config", path, code=1)
    path.write_text("routes: [notify: ops]")
    assert f"{path}:1:18" in run("doctor", "--config", path, code=1)
