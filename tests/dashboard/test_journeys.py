"""What people do with the board, in Chromium, each from a cold link."""

import re

import pytest
from playwright.sync_api import expect

from keelwatch.history import search
from tests.support.browser import Proxy
from tests.support.events import THREE_RULES, call, event, finished, loop, timed_calls
from tests.support.mixed_runs import mixed_runs, release_runs
from tests.support.receiver import SECRET

PHONE = {"viewport": {"width": 375, "height": 740}, "has_touch": True, "is_mobile": True}
MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"

expect.set_options(timeout=20_000)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def confirm(page, name):
    page.get_by_role("dialog").get_by_role("button", name=name).click()


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth") <= PHONE["viewport"]["width"]


@pytest.fixture
def proxy(request):
    with Proxy(strips=request.param == "stripped") as running:
        yield running


@pytest.mark.parametrize("proxy", ["stripped"], indirect=True)
def test_on_call_answers_a_page_from_a_phone(start, receiver, visitor, proxy):
    server = start(THREE_RULES + receiver.as_channel(), public_url=proxy.url)
    proxy.target, run_id = server.url, "tickets/7 ü?#%2F"
    server.send(loop(run_id))
    server.deliver()
    engineer = visitor(proxy.url, **PHONE)
    page = engineer.open(receiver.requests[0].body["data"]["url"], server.token("operator"))

    expect(page.locator(".lead")).to_contain_text("lookup ×7")
    expect(page.get_by_text("Fires at > 5")).to_be_visible()
    press(page, "Acknowledge")
    expect(page.locator(".headline")).to_contain_text("Acknowledged by a operator")
    page.get_by_label("Note").fill("Looking into it")
    page.keyboard.press("Enter")
    expect(page.locator(".timeline")).to_contain_text("Looking into it")
    page.locator("summary", has_text="Assign").click()
    press(page, "Save")
    expect(page.locator(".headline")).to_contain_text("assigned to a operator")
    page.locator("summary", has_text="Silence").click()
    page.get_by_label("Reason").fill("Known")
    press(page, "Start the silence")
    expect(page.get_by_role("status")).to_contain_text("Silenced until 2030-01-01 13:00 UTC")
    server.tick()
    engineer.refresh()
    expect(page.locator(".notice")).to_contain_text("held back by a silence")
    assert fits(page)

    page.get_by_role("link", name=run_id).click()
    expect(page.get_by_text("Repeats step 1")).to_have_count(6)
    page.reload()
    expect(page.locator("h1")).to_have_text(run_id)
    assert fits(page)
    press(page, "Kill this run")
    confirm(page, "Cancel")
    assert len(server.send([event("heartbeat", run_id)])["directives"]) == 1
    press(page, "Kill this run")
    confirm(page, "Kill this run")
    expect(page.locator(".waterfall")).to_contain_text("killed by a operator")

    page.go_back()
    press(page, "Resolve")
    expect(page.locator(".headline")).to_contain_text("Resolved by a operator")
    assert server.incidents()[0]["status"] == "resolved"
    press(page, "Sign out")
    expect(page).to_have_url(f"{proxy.url}/ui/sign-in")


@pytest.mark.parametrize("proxy", ["kept"], indirect=True)
def test_a_team_lead_checks_a_figure_against_its_runs(start, visitor, proxy):
    server = start(public_url=proxy.url)
    proxy.target = server.url
    server.send(mixed_runs(server.now))
    summary = server.summary(since="7d", service="support")
    page = visitor(proxy.url, timezone_id="Asia/Seoul").open("?since=7d", server.token("viewer"))

    page.get_by_label("Service", exact=True).select_option("support")
    recovery = page.get_by_role("region", name="Recovery")
    expect(recovery).to_contain_text(f"{summary['recovered']} of {summary['troubled']} troubled")
    recovery.get_by_label("About: Recovery").press("Enter")
    expect(recovery.locator(".panel")).to_contain_text("Last 7 days")
    page.keyboard.press("Escape")

    recovery.get_by_role("link").press("Enter")
    expect(page).to_have_url(re.compile(r"/ui/runs\?service=support&since=7d&having=troubled"))
    expect(page.locator("tbody tr")).to_have_count(summary["troubled"])
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV").click()
    assert len(download.value.path().read_text().splitlines()) == summary["troubled"] + 1

    page.go_back()
    plot = page.locator(".plot .nsewdrag").first.bounding_box()
    page.mouse.move(plot["x"] + plot["width"] * 0.75, plot["y"] + 50)
    page.mouse.down()
    page.mouse.move(plot["x"] + plot["width"] * 0.9, plot["y"] + 50, steps=4)
    page.mouse.up()
    # The last quarter of the week before 1 January 12:00 UTC, whatever the browser's zone.
    expect(page).to_have_url(re.compile(r"since=2029-12-30T(19|2\d)[^&]*Z&.*until=2029-12-31"))
    expect(page.locator(".bar summary")).to_contain_text("30 Dec 2029")


def test_a_release_manager_rolls_a_bad_release_back(start, receiver, visitor):
    server = start(
        f"releases:\n  rollback: {{type: webhook, url: '{receiver.url}', secret: {SECRET}}}\n"
    )
    server.send(release_runs("v1", 400, 0.89, server.now - 200))
    server.send(release_runs("v2", 100, 0.62, server.now))
    server.advance(5)
    manager = visitor(server.url, color_scheme="dark")
    page = manager.open("releases", server.token("operator"))

    page.get_by_role("link", name="v2").click()
    expect(page.locator(".headline")).to_contain_text("v2 is worse than v1")
    expect(page.get_by_role("row", name="Task completion")).to_contain_text(
        re.compile(r"89.0%.*62.0%")
    )
    press(page, "Roll back to v1")
    expect(page.get_by_role("dialog")).to_contain_text("replace v2 with v1")
    assert server.get("/v1/rollbacks")["items"] == []
    confirm(page, "Roll back to v1")
    expect(page.get_by_role("status")).to_have_text("Rolling v2 back to v1")

    server.advance(100)
    assert [request.body["data"]["target"] for request in receiver.requests] == ["v1"]
    server.send(release_runs("v1", 80, 0.89, server.now))
    server.advance(5)
    manager.refresh()
    expect(page.get_by_role("region", name="Rollback")).to_contain_text("Recovered")


def test_an_empty_board_connects_an_agent_and_shows_its_markup_as_text(server, visitor):
    admin = visitor(server.url)
    page = admin.open("")
    press(page, "Create an agent token")
    token = re.search(r"kw_\w+", page.locator("pre", has_text="kw_").inner_text())[0]
    marked = {"agent": MARKUP, "release": MARKUP, "labels": {MARKUP: MARKUP}}
    events = loop(MARKUP, tool=MARKUP, result=MARKUP, error=MARKUP, duration_ms=5, **marked)
    server.using(token).send([*events, finished(MARKUP, reason=MARKUP, **marked), finished()])
    expect(page.get_by_role("region", name="Services")).to_contain_text(MARKUP)

    page.locator(".plot .nsewdrag").first.wait_for()
    page.evaluate(
        "Plotly.Fx.hover(document.querySelector('.plot'), [{curveNumber: 0, pointNumber: 24}])"
    )
    expect(page.locator(".plot .hoverlayer").first).to_contain_text(MARKUP[:20])
    for section, link in [
        ("Incidents", "stuck_loop"),
        ("Runs", "<img"),
        ("Tools", None),
        ("Rules", None),
    ]:
        page.get_by_label("Sections").get_by_role("link", name=section).click()
        expect(page.locator(".crumbs h1")).to_contain_text(section)
        if link:
            page.locator("tbody a", has_text=link).first.click()
            expect(page.locator(".headline")).to_be_visible()
        expect(page.locator("main")).to_contain_text(MARKUP)
        expect(page.locator("main img, main b:text('bold')")).to_have_count(0)


def test_a_refresh_keeps_scroll_zoom_selection_and_typing(server, visitor):
    server.send(loop())
    engineer = visitor(server.url, viewport={"width": 1280, "height": 600})
    page = engineer.open("incidents/1")
    page.locator(".plot .nsewdrag").wait_for()
    plot = page.locator(".plot .nsewdrag").bounding_box()
    page.mouse.move(plot["x"] + plot["width"] * 0.5, plot["y"] + 20)
    page.mouse.down()
    page.mouse.move(plot["x"] + plot["width"] * 0.9, plot["y"] + 20, steps=4)
    page.mouse.up()
    page.wait_for_function("document.querySelector('.plot').layout.xaxis.range[0] > 2")
    page.get_by_label("Note").fill("Half a thought")
    page.evaluate(
        "scrollTo(0, 150); getSelection().selectAllChildren(document.querySelector('h1'))"
    )
    state = "[scrollY, String(getSelection()), document.querySelector('.plot').layout.xaxis.range]"
    before = page.evaluate(state)

    server.send([call()])
    engineer.refresh()
    page.wait_for_function("document.querySelector('.plot').data[0].y.length == 8")
    assert page.evaluate(state) == before
    assert before[0] == 150
    expect(page.get_by_label("Note")).to_have_value("Half a thought")


def test_a_lost_connection_shows_as_stale_and_an_ended_session_as_sign_in(server, visitor):
    server.send([call()])
    watcher = visitor(server.url)
    watcher.context.clock.install()
    page = watcher.open("runs/r")

    page.route("**/_dash-update-component*", lambda route: route.abort())
    page.clock.run_for(11_000)
    expect(page.get_by_role("alert")).to_contain_text("stale: it is from 12:00:00 UTC")
    server.send([finished()])
    page.unroute("**/_dash-update-component*")
    page.clock.run_for(24_000)
    expect(page.locator(".headline")).to_contain_text("Completed")
    expect(page.get_by_role("alert")).to_have_count(0)

    server.now += 31 * 86400
    page.clock.run_for(24_000)
    expect(page).to_have_url(re.compile(r"/ui/sign-in\?next=%2Fui%2Fruns%2Fr"))
    watcher.problems.clear()  # The browser rightly logs the requests that failed.


def test_a_rare_run_is_searched_for_to_the_end_and_opened_at_a_step(server, visitor, monkeypatch):
    monkeypatch.setattr(search, "_MOST_WORK", 3)
    server.send(timed_calls(500, 5, "rare", labels={"ticket": "7"}, time=server.now - 60))
    server.send([finished(f"other-{number}") for number in range(10)])
    page = visitor(server.url).open("runs?label=ticket")

    page.get_by_role("cell", name="Running").click()
    expect(page.locator("h1")).to_have_text("rare")
    page.get_by_label("Step", exact=True).first.fill("150")
    page.keyboard.press("Enter")
    expect(page.locator(".sought .step")).to_have_text("150")
    expect(page.locator(".sought")).to_be_in_viewport()


def test_every_page_fits_a_phone_when_there_is_much_to_show(server, visitor):
    for number in range(20):
        names = {"agent": f"service-{'x' * 40}-{number}", "release": "v1", "tool": f"tool{number}"}
        server.send([*loop(f"r{number}", **names), finished(f"r{number}", agent=names["agent"])])
    server.tick()
    page = visitor(server.url, **PHONE).open("")
    expect(page.locator(".key").first).to_contain_text("All services")
    assert fits(page)
    for section in ("Incidents", "Runs", "Tools", "Releases", "Rules", "Settings"):
        page.get_by_label("Sections").get_by_role("link", name=section).click()
        expect(page.locator(".crumbs h1")).to_contain_text(section)
        assert fits(page), section
