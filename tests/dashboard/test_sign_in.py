import httpx
import pytest

from keelwatch.cli.greeting import sign_in_link
from tests.support.client import ADMIN_TOKEN


@pytest.fixture
def guest(server):
    with httpx.Client(base_url=server.url, trust_env=False) as http:
        yield http


def sign_in(guest, token=ADMIN_TOKEN, headers=None, **params):
    return guest.post("/ui/sign-in", data={"token": token}, params=params, headers=headers)


def test_the_session_is_not_the_token_and_ends_at_sign_out(guest):
    cookie = sign_in(guest, f"  {ADMIN_TOKEN}\n").headers["set-cookie"]
    assert ADMIN_TOKEN not in cookie
    assert {"HttpOnly", "SameSite=lax", "Path=/"} <= set(cookie.split("; "))
    assert "Secure" not in cookie
    assert guest.get("/ui/").status_code == 200

    guest.post("/ui/sign-out")
    assert guest.get("/ui/", headers={"cookie": cookie.split(";")[0]}).status_code == 303


def test_the_cookie_is_secure_and_kept_to_the_sub_path_behind_https(start):
    server = start(public_url="https://ops.example.com/agents")
    reply = server.http.post("/agents/ui/sign-in", data={"token": ADMIN_TOKEN})
    assert {"Secure", "Path=/agents"} <= set(reply.headers["set-cookie"].split("; "))
    assert reply.headers["location"] == "/agents/ui/"


def test_only_a_token_that_may_read_gets_in(server, guest):
    refusals = {"": 401, "wrong": 401, "é\0": 401, server.token("agent"): 403, "x" * 20_000: 413}
    assert {token: sign_in(guest, token).status_code for token in refusals} == refusals
    assert sign_in(guest, headers={"origin": "https://elsewhere.example"}).status_code == 403
    assert not guest.cookies


def test_it_leads_only_to_our_own_pages(guest):
    assert sign_in(guest, next="/ui/runs?since=1h").headers["location"] == "/ui/runs?since=1h"
    for target in (
        "//example.com",
        "https://example.com",
        "/\\example.com",
        "/ui/\r\nx: y",
        "/v1/runs",
    ):
        assert sign_in(guest, next=target).headers["location"] == "/ui/"
    assert "<b>" not in guest.get("/ui/sign-in", params={"next": '"><b>'}).text


def test_the_printed_link_signs_in_until_it_expires(server, guest):
    link = sign_in_link(server.server)
    assert guest.get(link, follow_redirects=True).url.path == "/ui/"
    server.now += 2 * 3600
    assert "expired" in guest.get(link).text
    assert guest.get("/ui/").status_code == 200


def test_nothing_else_of_the_board_is_open(guest):
    assert guest.post("/ui/_dash-update-component", json={}).status_code == 401
    assert guest.get("/ui/export/runs.csv").status_code == 303
