import pytest

from keelwatch.dashboard.actions import _ACTIONS
from tests.support.board import Part, act, page
from tests.support.events import (
    THREE_RULES,
    call,
    event,
    finished,
    loop,
    one_rule,
    score,
    timed_calls,
)

LISTS = ["", "?wall=1", "incidents", "runs", "tools", "releases", "rules", "settings"]


def test_every_page_of_an_empty_board_says_so(server):
    assert "Waiting for the first event" in page(server).text
    for url in LISTS[2:]:
        assert page(server, url).all(".empty"), url


def test_a_period_with_no_events_leads_to_the_latest_ones(server):
    server.send([finished(time=server.now - 90 * 86400)])
    there = page(server).one(".notice").one("a").props["href"]
    assert "1 of 1 ended run" in page(server, there).text


def test_a_bad_address_says_what_is_wrong(server):
    server.send([finished()])
    for url, message in [
        ("nowhere", "no such page"),
        ("incidents/99", "no incident 99"),
        ("incidents/abc", "valid integer"),
        (f"incidents/{10**30}", "less than"),
        ("runs/gone", "no run 'gone'"),
        ("runs?since=yesterday", "Write it like 15m"),
        ("?since=2000-01-01", "five years"),
        ("runs?outcome=splendid", "'verified'"),
        ("runs?cursor=x", "earlier page"),
        ("releases/compare", "Service: Field required"),
        ("releases/compare?service=refund&candidate=9", "9"),
    ]:
        assert message in page(server, url).one("main").text


def test_odd_periods_and_parameters_break_no_page(server):
    server.send([*loop(), finished()])
    odd = [
        "since=0",
        "since=2035-01-01",
        "since=1h&until=2h",
        "until=2020-01-01",
        "service=%00%FF&id=",
        "having=of:{x}&rule={0}&limit=0",
    ]
    for url in LISTS:
        for query in odd:
            assert page(server, f"{url.partition('?')[0]}?{query}").one("main").text


def test_filters_follow_the_reader_from_page_to_page(server):
    server.send([finished()])
    shown = page(server, "runs?since=7d&service=refund&outcome=failed")
    assert shown.named("Sections").link("Tools") == "/ui/tools?service=refund&since=7d"


def test_a_loop_is_marked_with_its_firing_and_action_in_place(server):
    server.send([*loop(), finished(status="killed")])
    rows = [row.text for row in page(server, "runs/r").named("Waterfall").all(".what")]
    assert rows[:7] == ["lookup", *["lookup Repeats step 1"] * 6]
    assert [row.split()[:3] for row in rows[7:]] == [
        ["Fired", "stuck_loop", "lookup"],
        ["Action", "kill_agent", "Undeliverable"],
        ["Finished", "Killed"],
    ]


def test_content_comes_only_on_demand(server):
    server.send([call(result="the customer's address")])
    closed = page(server, "runs/r")
    assert "address" not in closed.text
    assert "the customer's address" in page(server, closed.one("a.tool").props["href"]).text


def test_a_conversation_shows_its_turns_in_order(server):
    server.send(
        [finished(f"turn-{n}", session_id="chat", time=server.now - 9 + n) for n in range(3)]
    )
    turns = page(server, "runs/turn-1").named("Conversation").rows
    assert [row["Run"].text for row in turns] == ["turn-0", "turn-1", "turn-2"]


@pytest.mark.parametrize(
    ("events", "threshold", "last"),
    [(loop(), 5, 6), (timed_calls(20, 12_000), 10, 12), ([call(), score(0.25)], 0.4, 0.25)],
)
def test_an_incident_draws_its_signal_against_the_threshold(server, events, threshold, last):
    server.send(events)
    server.tick()
    figure = page(server, "incidents/1").one("Chart").props["figure"]
    assert figure["data"][0]["y"][-1] == last
    assert figure["layout"]["shapes"][-1]["y0"] == threshold


def test_a_runbook_is_a_link_only_if_it_is_a_web_address(start):
    server = start(one_rule("steps > 0", runbook="'javascript:alert(1)'"))
    server.send([call()])
    evidence = page(server, "incidents/1").named("Evidence")
    assert "javascript:alert(1)" in evidence.text
    assert not evidence.all("a")


def test_a_bad_configuration_file_shows_on_every_page(server):
    server.reconfigure(THREE_RULES.replace("severity: warning", "severity: loud"))
    for url in LISTS:
        assert "keelwatch.yaml:" in page(server, url).one(".notice").text


def test_a_rule_that_cannot_fire_is_not_shown_as_merely_quiet(server):
    server.send([event("tool_call", tool="lookup", duration_ms=5)])
    shown = page(server, "rules")
    states = {
        row["Rule"].one("a").text: row["State"].text for row in shown.named("Rules in force").rows
    }
    assert states["stuck_loop"] == "Quiet Cannot fire in 1 service"
    assert states["tool_timeout"] == "Quiet"
    assert "without their arguments and results" in shown.named("Coverage").text


def test_a_viewer_can_try_a_condition(server):
    server.send([*timed_calls(3, 5, "long"), finished("long"), finished("short")])
    viewer = server.token("viewer")
    report = Part(act(server, "try_condition", viewer, condition="steps > 2")["result"]).text
    assert "It would have fired 1 time in 2 runs" in report
    assert "1 run, of which 1 went on to complete" in report
    assert "steps" in act(server, "try_condition", viewer, condition="stesp > 2")["message"]


def test_a_viewer_is_offered_nothing_and_refused_everything(server):
    server.send(loop())
    viewer = server.token("viewer")
    for url in [*LISTS, "incidents/1", "runs/r"]:
        assert page(server, url, viewer).actions <= {"try_condition"}
    assert {"acknowledge", "roll_back", "kill_run", "decide", "create_token"} < _ACTIONS.keys()
    for name in _ACTIONS.keys() - {"try_condition"}:
        outcome = act(server, name, viewer, id=1, run_id="r")
        assert not outcome["ok"]
        assert "not viewer" in outcome["message"]
    assert server.incidents()[0]["status"] == "open"


def test_an_operator_cannot_manage_tokens(server):
    operator = server.token("operator")
    assert "a operator" not in page(server, "settings", operator).named("Tokens").text
    assert not act(server, "create_token", operator, name="mine", role="admin")["ok"]


def test_another_project_sees_and_changes_nothing(server):
    server.send(loop())
    other = server.new_project("other")
    assert "Waiting for the first event" in page(other).text
    assert "no incident 1" in page(other, "incidents/1").text
    assert "no run" in page(other, "runs/r").text
    assert not act(other, "resolve", id=1)["ok"]
    assert not act(other, "kill_run", run_id="r")["ok"]


def test_a_kill_is_reported_as_asked_for_and_not_as_done(server):
    server.send([call()])
    assert "kill_run" in page(server, "runs/r").actions
    assert act(server, "kill_run", run_id="r")["message"] == "Asked 1 run to stop"
    assert [d["action"] for d in server.send([event("heartbeat")])["directives"]] == ["kill_agent"]


def test_a_hold_shows_until_it_is_lifted(server):
    server.send([call()])
    assert act(
        server, "place_hold", kind="suspension", rule="stuck_loop", service="", duration="1h"
    )["ok"]
    assert "Automatic actions of stuck_loop are suspended" in page(server).text
    assert act(server, "lift_hold", id=1)["ok"]
    assert "suspended" not in page(server).text


def test_settings_test_channels_and_manage_silences_and_tokens(watch, receiver):
    assert act(watch, "test_channel", name="ops")["ok"]
    receiver.status = 500
    assert "answered 500" in act(watch, "test_channel", name="ops")["message"]

    assert "say what to silence" in act(watch, "silence", reason="deploy", duration="1h")["message"]
    assert act(watch, "silence", reason="deploy", duration="1h", service="refund")["ok"]
    assert "service refund" in page(watch, "settings").named("Silences").text
    assert act(watch, "end_silence", id=1)["ok"]
    assert "Nothing is silenced" in page(watch, "settings").text
    assert "NAME=VALUE" in act(watch, "silence", reason="a", duration="1h", label="tier")["message"]
    assert act(watch, "silence", reason="trial", duration="1h", label="tier = free")["ok"]
    assert "label tier=free" in page(watch, "settings").named("Silences").text

    token = Part(act(watch, "create_token", name="wall", role="viewer")["result"]).one("pre").text
    assert token not in page(watch, "settings").text
    assert watch.using(token).summary()["runs"] == 0
    assert act(watch, "revoke_token", id=watch.get("/v1/tokens")["items"][-1]["id"])["ok"]
    assert watch.using(token).http.get("/v1/summary").status_code == 401

    assert "a phone cannot open" in Part(act(watch, "check_up")["result"]).text


def test_a_declared_incident_opens_its_page(server):
    outcome = act(server, "declare_incident", title="Refunds are paid twice", service="refund")
    assert page(server, outcome["go_to"]).one("h1").text == "Refunds are paid twice"


def test_a_first_release_leads_to_its_runs(server):
    server.send(
        [finished("old", time=server.now - 40 * 86400, release="v1"), finished("new", release="v2")]
    )
    server.advance(5)
    first = page(server, page(server, "releases?service=refund").link("v1"))
    assert "roll_back" not in first.actions
    assert [row["Run"].text for row in page(server, first.link("Its runs")).rows] == ["old"]


def test_an_old_critical_incident_leads_the_queue_in_a_storm(server):
    def declare(title, severity):
        return server.post("/v1/incidents", {"title": title, "service": "s", "severity": severity})

    server.send([finished()])
    declare("The worst", "critical")
    for number in range(100):
        declare(f"Noise {number}", "warning")
    server.post(f"/v1/incidents/{declare('Taken', 'critical')['id']}/acknowledge")
    queue = page(server, "incidents")
    for rows in (queue.rows, page(server).named("Open incidents").rows):
        assert rows[0]["Incident"].one("a").text == "The worst"
    rest = page(server, queue.link("Less urgent")).rows
    assert [row["Incident"].one("a").text for row in rest] == ["Noise 0", "Taken"]


def test_a_release_page_does_not_narrow_the_pages_after_it(server):
    server.send([finished(release="v1")])
    shown = page(
        server, "releases/compare?service=refund&environment=default&candidate=v1&since=7d"
    )
    assert shown.named("Sections").link("Incidents") == "/ui/incidents?since=7d"


def test_a_slow_tool_leads_to_the_runs_with_its_slow_calls(server):
    server.send([*timed_calls(19, 100, "fast"), *timed_calls(1, 12_000, "slow")])
    server.tick()
    runs = page(server, page(server, "incidents/1").link("Slow calls")).rows
    assert [row["Run"].text for row in runs] == ["slow"]


def test_a_tool_is_found_by_its_name_or_its_server(server):
    server.send([call(tool="Lookup_Order"), call(tool="pay", server="orders"), call(tool="mail")])
    found = page(server, "tools?q=ORDER").named("Tools").rows
    assert {row["Tool"].one("a").text for row in found} == {"Lookup_Order", "pay"}


def test_choosing_a_rule_leaves_only_it_and_its_firings(server):
    server.send([*loop(), score(0.1, "other")])
    shown = page(server, page(server, "rules").named("Rules in force").link("stuck_loop"))
    assert [row["Rule"].text.split()[0] for row in shown.rows] == ["stuck_loop"] * 2


def test_the_list_of_runs_says_why_one_failed(server):
    server.send([finished(status="failed", reason="step_limit")])
    assert page(server, "runs").rows[0]["Trouble"].text == "step_limit"
