"""The board's figures equal the API's, and each leads to exactly the runs behind it."""

import csv
import io
import re
from datetime import UTC, datetime

import pytest

from keelwatch.dashboard import words
from tests.support.board import act, page, parameters
from tests.support.events import call, event, finished, loop, timed_calls
from tests.support.mixed_runs import mixed_runs, release_runs

SCOPES = ["since=24h", "since=7d&service=refund", "since=40h&until=10h&environment=staging"]


def listed(server, url):
    """The ids on every page of a list of runs."""
    ids = []
    while url:
        shown = page(server, url)
        ids += [row["Run"].one("a").props["title"] for row in shown.rows]
        url = next((a.props["href"] for a in shown.all("a") if a.text == "Older"), None)
    assert len(ids) == len(set(ids))
    return ids


@pytest.fixture
def busy(server):
    server.send(mixed_runs(server.now))
    server.send([finished("trial")], origin="evaluation")
    server.tick()
    server.send([finished("not-yet-merged")])
    return server


@pytest.mark.storage
def test_tiles_equal_the_summary_and_lead_to_their_runs(busy):
    for scope in SCOPES:
        summary, shown = busy.summary(**parameters(f"?{scope}")), page(busy, f"?{scope}")
        expected = {
            "Task completion": (summary["task_completion_rate"], summary["ended"]),
            "Verified completion": (
                summary["verified_completion_rate"],
                summary["outcomes"]["verified"],
            ),
            "Recovery": (summary["recovery_rate"], summary["troubled"]),
            "Short": (summary["rates"]["short"], summary["rate_samples"]["short"]),
        }
        for name, (rate, runs) in expected.items():
            value = shown.one(".tiles").named(name).one("a.value")
            assert float(value.text.rstrip("%")) == round(100 * rate, 1)
            assert len(listed(busy, value.props["href"])) == runs > 0
        cost = shown.named("Cost per completed task").one("a.value")
        assert cost.text == f"${summary['cost_per_completed_task_usd']:.3f}"
        assert len(listed(busy, cost.props["href"])) == summary["priced"]


def test_every_tab_of_the_runs_page_holds_as_many_as_it_says(busy):
    for scope in SCOPES:
        for tab in page(busy, f"runs?{scope}").one("nav.tabs").all("a"):
            assert len(listed(busy, tab.props["href"])) == int(tab.one(".muted").text), tab.text


def test_a_bar_leads_to_its_runs(busy):
    busy.now += 1234
    traces = page(busy, "?since=24h").named("Outcomes").one("Chart").props["figure"]["data"]
    heights = [sum(column) for column in zip(*(trace["y"] for trace in traces), strict=True)]
    assert sum(heights) == busy.summary(since="24h")["ended"]
    assert [len(listed(busy, url)) for url in traces[0]["meta"]["urls"]] == heights


def test_services_equal_the_api_and_lead_to_their_runs(busy):
    rows = page(busy, "?since=7d").named("Services").rows
    services = busy.get("/v1/services", since="7d")["items"]
    assert len(rows) == len(services) >= 4
    for row, service in zip(rows, services, strict=True):
        assert row["Completion"].text == words.percent(service["task_completion_rate"])
        assert len(listed(busy, row["Ended"].one("a").props["href"])) == service["ended"]


def test_change_is_against_the_period_before(server):
    before, now = server.now - 5000, server.now - 100
    server.send([finished(f"old-{n}", time=before) for n in range(4)])
    server.send([finished(f"new-{n}", "failed" if n else "completed", time=now) for n in range(4)])
    tile = page(server, "?since=1h").one(".tiles").named("Task completion")
    assert tile.one(".change").props["title"] == "down 75.0 pts on the period before"
    assert "1 of 4 ended runs , exit status only" in tile.text


def test_a_rate_of_nothing_is_a_dash(server):
    server.send([event("run_started")])
    assert {value.text for value in page(server).all(".value")} == {"–"}


def test_tool_figures_lead_to_the_calls_behind_them(server):
    server.send([*timed_calls(98, 100, "fast", server="orders"), *timed_calls(1, 12_000, "slow")])
    server.send([call("broken", error="503", duration_ms=11_000)])
    server.send([event("model_call", "fast", model="own", input_tokens=200, cache_read_tokens=50)])
    shown = page(server, "tools")
    (tool,), (model,) = shown.named("Tools").rows, shown.named("Models").rows
    assert [tool[c].text for c in ("MCP server", "Calls", "Errors", "p50", "p99")] == [
        "orders",
        "100",
        "1.0%",
        "100 ms",
        "11.0 s",
    ]
    assert listed(server, tool["Errors"].one("a").props["href"]) == ["broken"]
    assert sorted(listed(server, tool["p99"].one("a").props["href"])) == ["broken", "slow"]
    assert (model["Cache hits"].text, model["Spend"].text) == ("25.0%", "No price")
    assert listed(server, model["Calls"].one("a").props["href"]) == ["fast"]


def exported(server, url):
    reply = server.http.get(url)
    assert reply.status_code == 200, reply.text
    return list(csv.DictReader(io.StringIO(reply.content.decode("utf-8-sig"), newline="")))


def test_an_export_holds_the_whole_list_and_not_one_page(busy):
    url = "runs?since=7d&status=ended"
    rows = exported(busy, page(busy, url).link("CSV"))
    assert [row["run_id"] for row in rows] == listed(busy, url)
    assert len(rows) > 50


def test_every_table_exports(watch):
    watch.send(
        release_runs("v1", 30, 0.9, watch.now - 200) + release_runs("v2", 30, 0.9, watch.now)
    )
    watch.send([*loop(), event("model_call", model="own")])
    watch.tick()
    which = {"service": "refund", "release": "v2"}
    watch.post("/v1/releases", which | {"components": {"commit": "d93a2be"}})
    watch.post(
        "/v1/evaluations", which | {"suite": "s", "scenarios": [{"name": "a", "status": "passed"}]}
    )
    assert act(watch, "silence", reason="deploy", duration="1h", service="other")["ok"]
    release = "releases/compare?service=refund&candidate=v2"
    lists = ("", "incidents", "runs", "tools", "releases", "rules", "settings")
    for url in (*lists, "incidents/1", release):
        shown = page(watch, url)
        links = [a.props["href"] for a in shown.all("a") if a.text == "CSV"]
        tables = [table for table in shown.all("table") if url or "Completion" in table.text]
        assert len(links) == len(tables) > 0, url
        assert all(exported(watch, link) for link in links)
    completion = exported(watch, page(watch, release).named("Figures").link("CSV"))[0]
    assert float(completion["candidate.value"]) == 0.9


def test_an_export_is_refused_as_its_page_would_be(server):
    operator = server.using(server.token("operator"))
    for url, status in {"tokens.csv": 403, "runs.csv?since=soon": 422, "x.csv": 404}.items():
        assert operator.http.get(f"/ui/export/{url}").status_code == status


def test_an_export_goes_on_past_the_first_thousand(server):
    server.send([finished(f"r{number}") for number in range(1001)])
    assert len({row["run_id"] for row in exported(server, "/ui/export/runs.csv")}) == 1001


def test_no_cell_of_an_export_is_a_formula(server):
    names = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", " =1", "\uff1d1"]
    server.send([finished(name, agent=name, reason=f'a,"b"\n{name}') for name in names])
    rows = exported(server, "/ui/export/runs.csv")
    assert {row["run_id"]: row["reason"] for row in rows} == {
        f"'{name}": f'a,"b"\n{name}' for name in names
    }
    assert not any(re.match(r"[=+\-@\t\r]", cell) for row in rows for cell in row.values())


@pytest.mark.parametrize(
    ("spell", "value", "text"),
    [
        (words.percent, 0.99999, ">99.9%"),
        (words.percent, 0.00001, "<0.1%"),
        (words.percent, 1, "100%"),
        (words.duration, 999.6, "1.0 s"),
        (words.duration, 59_990, "1 min"),
        (words.duration, 3_725_000, "1 h 2 min"),
        (words.compact, 999_999, "1M"),
        (words.money, 0.00001, "<$0.0001"),
        (words.money, None, "–"),
    ],
)
def test_rounding_never_misleads(spell, value, text):
    assert spell(value) == text


def test_what_happened_while_the_page_was_made_is_not_in_the_future():
    assert [words.ago(datetime.fromtimestamp(at, UTC), 100) for at in (102, 130)] == [
        "just now",
        "in 30 s",
    ]
