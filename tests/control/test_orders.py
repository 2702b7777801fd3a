"""Orders from the server reaching live agents."""

import asyncio
import time
from itertools import count

import pytest
from typer.testing import CliRunner

from keelwatch import CallBlocked, RunKilled
from keelwatch.access.callers import Caller
from keelwatch.api.errors import ConflictError
from keelwatch.cli import app
from keelwatch.incidents import directives
from keelwatch.rules.orders import Orders, Standing
from keelwatch.store.tables.incidents import Incident
from tests.support.agents import calls_until_killed, eventually, offline, record
from tests.support.client import ADMIN_TOKEN
from tests.support.events import THREE_RULES, call, event, finished, loop, timed_calls

APPROVALS = "constraints:\n  large:\n    when: amount > $500\n    needs_approval: true\n"


def command(server, *words):
    variables = {"KEELWATCH_URL": server.url, "KEELWATCH_TOKEN": ADMIN_TOKEN}
    return CliRunner().invoke(app, ["actions", *words], env=variables)


def status(server, run_id="r"):
    return server.http.get(f"/v1/runs/{run_id}").json().get("status")


def outcomes(server, run_id="r"):
    return [(d["action"], d["status"]) for d in server.run(run_id)["directives"]]


def test_an_operators_kill_interrupts_a_run_that_is_sending_nothing(watch, connect, background):
    client = connect(watch)

    async def agent():
        async with client.run("a/b"):
            await asyncio.sleep(60)

    ended = background(asyncio.run, agent())
    eventually(lambda: status(watch, "a/b") == "running")
    result = command(watch, "kill", "a/b", "--reason", "wrong customer", "--wait", "30")
    assert "applied" in result.output
    with pytest.raises(RunKilled, match="wrong customer"):
        ended.result(30)
    assert client.flush()
    assert status(watch, "a/b") == "killed"
    assert "already ended as killed" in command(watch, "kill", "a/b").output


@pytest.mark.storage
def test_a_kill_is_one_directive_and_reaches_children_in_other_processes(watch):
    watch.send(
        [
            call(),
            call("child", parent_run_id="r"),
            call("grandchild", parent_run_id="child"),
            call("other"),
        ]
    )
    first, second = (watch.post("/v1/runs/r/kill") for _ in range(2))
    assert first == second
    assert (first["status"], status(watch)) == ("pending", "running")
    orders = watch.get("/v1/orders", service="refund")["directives"]
    assert sorted(order["run_id"] for order in orders) == ["child", "grandchild", "r"]
    assert watch.get("/v1/orders", service="refund", environment="staging")["directives"] == []


@pytest.mark.storage
def test_an_incidents_kill_reaches_live_descendants_past_ended_ones_and_can_be_tried_anew(watch):
    family = [call("child", parent_run_id="r"), call("grandchild", parent_run_id="child")]
    watch.send([call(), event("rule_fired", rule="odd"), *family, finished("child"), call("other")])
    path = f"/v1/incidents/{watch.incidents()[0]['id']}/kill"
    (first,) = watch.post(path)["items"]
    orders = watch.get("/v1/orders", service="refund")["directives"]
    assert sorted(order["run_id"] for order in orders) == ["grandchild", "r"]
    assert watch.post(path)["items"] == [first]
    watch.send([event("action_result", directive_id=first["id"], status="failed")])
    watch.post(path)
    assert sorted(outcomes(watch, "r")) == [("kill_agent", "failed"), ("kill_agent", "pending")]


def test_a_paused_service_waits_until_it_is_resumed(watch, connect, background):
    client, made = connect(watch), []
    step = client.tool(lambda: made.append(1))
    assert "Check the spelling" in command(watch, "pause", "refund").output

    def agent():
        with client.run("r", max_idle=60):
            step()

    ended = background(agent)
    eventually(lambda: status(watch) == "waiting")
    watch.advance(100)
    assert made == []
    assert "refund" in command(watch, "holds").output
    assert command(watch, "resume", "--service", "refund").exit_code == 0
    ended.result(30)
    assert client.flush()
    assert (made, status(watch), outcomes(watch)) == ([1], "completed", [("pause", "applied")])


def test_retries_stand_for_a_tool_while_its_incident_is_open(watch, connect):
    watch.send(timed_calls(25, 20_000, "slow"))
    watch.advance(10)
    (incident,) = watch.incidents()
    client, tries = connect(watch), count(1)

    @client.tool(idempotent=True)
    def lookup(n):
        if next(tries) % 2:
            raise TimeoutError

    def is_retried(n):
        try:
            lookup(n)
        except TimeoutError:
            return False
        return True

    with client.run("short"):
        assert is_retried(0)
    assert client.flush()
    assert outcomes(watch, "short") == [("retry_with_backoff", "applied")]
    with client.run("long"):
        numbers = count()
        assert is_retried(next(numbers))
        watch.post(f"/v1/incidents/{incident['id']}/resolve")
        eventually(lambda: not is_retried(next(numbers)) or time.sleep(0.05))


@pytest.fixture
def waiting(start, connect, background, receiver):
    """A server with a run that waits to pay $900, and the run's future."""
    server = start(APPROVALS + receiver.as_channel())
    client = connect(server, approval_timeout=60)
    pay = client.tool(name="pay")(lambda amount: "paid")

    def agent():
        with client.run("r"):
            try:
                return pay(900)
            except CallBlocked as refusal:
                return str(refusal)

    ended = background(agent)
    eventually(lambda: server.every("/v1/approvals"))
    return server, ended


@pytest.mark.storage
def test_an_approval_pages_shows_its_question_and_is_decided_once(waiting, receiver):
    server, ended = waiting
    server.deliver()
    assert receiver.types == ["opened"]
    assert "900" not in str(receiver.taken[0]["data"]["cause"])
    assert 'pay({"amount":900})' in command(server, "approvals").output
    assert server.incidents()[0]["title"].endswith("needs a person's approval")
    assert server.http.post("/v1/runs/r/approve", json={"approval_id": "old"}).status_code == 409
    server.post("/v1/runs/r/approve")
    assert server.http.post("/v1/runs/r/deny").status_code == 409
    assert ended.result(30) == "paid"
    assert (server.every("/v1/approvals"), server.incidents()[0]["status"]) == ([], "resolved")


def test_a_denial_from_slack_tells_the_model(waiting):
    server, ended = waiting
    buttons, incident_id = server.server.control.buttons, server.incidents()[0]["id"]
    with server.server.database.read() as tx:
        incident = tx.get(Incident, incident_id)
        offered = {button.action: button.value for button in buttons.offers(tx, incident)}
    assert list(offered) == ["approve", "deny", "kill"]
    alice = Caller(0, incident.project_id, "alice", "operator")
    buttons.press(alice, incident_id, "deny", offered["deny"])
    assert "alice denied it" in ended.result(30)
    with pytest.raises(ConflictError):
        buttons.press(alice, incident_id, "approve", offered["approve"])


def test_an_approval_that_nobody_gives_is_a_denial(waiting):
    server, ended = waiting
    server.advance(61)
    assert "nobody approved it within" in ended.result(30)
    eventually(lambda: server.every("/v1/approvals") == [])


def test_a_waiting_run_can_be_killed_with_its_incident(waiting):
    server, ended = waiting
    server.post(f"/v1/incidents/{server.incidents()[0]['id']}/kill")
    with pytest.raises(RunKilled):
        ended.result(30)


@pytest.mark.parametrize("scope", [("--rule", "stuck_loop"), ("--service", "refund")])
def test_a_suspension_stops_actions_on_both_sides_until_it_runs_out(watch, connect, scope):
    assert watch.send(loop("before"))["directives"]
    assert command(watch, "suspend", *scope, "--for", "1m").exit_code == 0
    assert watch.send(loop("during"))["directives"] == []

    client = connect(watch)
    step = client.tool(lambda: None)
    with client.run("r"):
        for _ in range(10):
            step()
    assert client.flush()
    for run_id in ("before", "during", "r"):
        assert outcomes(watch, run_id) == [("kill_agent", "declined")]
    assert watch.incidents()[0]["run_count"] == 3
    watch.advance(61)
    assert calls_until_killed(client) == 7


@pytest.mark.storage
def test_a_poll_is_woken_by_the_clock_and_not_by_what_a_reply_has_carried(start, background):
    idle = "  idle: {condition: idle_time > 10s, severity: info, action: nudge}\n"
    watch = start(THREE_RULES + idle)

    def poll(version):
        query = {"service": "refund", "version": version, "wait": 30}
        return watch.http.get("/v1/orders", params=query)

    answer = background(poll, poll("").json()["version"])
    watch.send(loop())
    watch.advance(30)
    news = answer.result(20).json()
    assert ([d["action"] for d in news["directives"]], news["policy"]) == (["nudge"], None)


def test_each_route_needs_its_role(watch):
    refused = {
        "agent": ["GET approvals", "GET holds", "GET actions", "POST runs/r/approve"],
        "viewer": [
            "GET orders?service=refund",
            "POST runs/r/kill",
            "POST runs/r/deny",
            "POST incidents/1/kill",
            "POST holds",
            "POST holds/1/lift",
        ],
    }
    for role, requests in refused.items():
        headers = {"authorization": f"Bearer {watch.token(role)}"}
        for method, path in map(str.split, requests):
            assert watch.http.request(method, f"/v1/{path}", headers=headers).status_code == 403


def test_another_project_neither_sees_nor_touches_these_orders(watch):
    watch.send(loop())
    watch.post("/v1/runs/r/kill")
    hold = watch.post("/v1/holds", {"kind": "pause", "service": "refund"})
    token = watch.server.projects.new_admin_token("other", "a test")
    watch.http.headers["authorization"] = f"Bearer {token}"
    orders = watch.get("/v1/orders", service="refund")
    assert (orders["directives"], orders["standing"]) == ([], [])
    assert watch.every("/v1/holds") == watch.every("/v1/actions") == []
    for path in ("runs/r/kill", f"holds/{hold['id']}/lift", "incidents/1/kill"):
        assert watch.http.post(f"/v1/{path}").status_code == 404


def test_a_standing_order_about_a_release_reaches_only_its_runs():
    incident = Incident(subject="2.0+gpt-5", condition="release_regressed")
    assert directives.tool_of(incident) is None
    switch = Standing("1", "switch_model", "rule", "why", "small", release=incident.subject)
    models = []
    with record() as recording:
        recording.take_orders(Orders(standing=[switch]), None)
        for release in ("2.0", "2.0.1"):
            with offline(release=release).run(model="large") as run:
                models.append(run.model)
    assert models == ["small", "large"]
