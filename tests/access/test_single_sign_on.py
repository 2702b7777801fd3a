import hashlib
import time
from base64 import urlsafe_b64encode
from urllib.parse import parse_qsl, urlencode

import httpx
import pytest
from joserfc import jwt
from joserfc.jwk import RSAKey

from tests.support.events import call
from tests.support.loopback import Loopback

KEY, OTHER_KEY = (RSAKey.generate_key(2048, {"kid": "1"}) for _ in range(2))
SAM = {"sub": "1", "email": "sam@example.test", "email_verified": True}


class Provider(Loopback):
    """An OpenID Connect provider that signs in whoever `claims` describes."""

    key = KEY
    # What it tells only at its user info endpoint, as the standard allows.
    user_info = None

    def answer(self, call):
        if call.path == "/authorize":
            self.asked = call.query
            back = urlencode({"code": "granted", "state": call.query["state"]})
            return 302, "", {"location": f"{call.query['redirect_uri']}?{back}"}
        if call.path == "/token":
            return self._redeem(dict(parse_qsl(call.body.decode())))
        if call.path == "/keys":
            return 200, {"keys": [KEY.as_dict(private=False)]}
        if call.path == "/me":
            assert call.headers["authorization"] == "Bearer a"
            return 200, self.user_info or self.claims
        paths = {
            "userinfo_endpoint": "/me",
            "authorization_endpoint": "/authorize",
            "token_endpoint": "/token",
            "jwks_uri": "/keys",
        }
        return 200, {name: self.address + path for name, path in (paths | {"issuer": ""}).items()}

    def _redeem(self, form):
        proof = urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest())
        if proof.decode().rstrip("=") != self.asked["code_challenge"]:
            return 400, {"error": "invalid_grant"}
        now = int(time.time())
        claims = {"iss": self.address, "aud": "board", "iat": now, "exp": now + 60}
        claims |= {"nonce": self.asked["nonce"], **self.claims}
        id_token = jwt.encode({"alg": "RS256", "kid": "1"}, claims, self.key)
        return 200, {"access_token": "a", "token_type": "Bearer", "id_token": id_token}


@pytest.fixture
def provider():
    with Provider() as running:
        yield running


@pytest.fixture
def watch(start, provider):
    return start(f"""
sign_in:
  issuer: {provider.address}
  client_id: board
  client_secret: shared
  session: 1m
  grants:
    - {{group: payments, role: operator, project: payments}}
    - {{email: "*@example.test", role: viewer}}
""")


def sign_in(watch, provider, claims):
    provider.claims = claims
    browser = httpx.Client(base_url=watch.url, trust_env=False)
    to_provider = browser.get("/sso/start", params={"next": "/ui/incidents/7"})
    return browser, browser.send(browser.send(to_provider.next_request).next_request)


def test_the_first_matching_grant_gives_a_role_and_a_project_for_a_while(watch, provider):
    watch.send(call())
    viewer, reply = sign_in(watch, provider, SAM)
    assert reply.headers["location"] == "/ui/incidents/7"
    assert viewer.get("/v1/runs/r").status_code == 200
    assert viewer.post("/v1/incidents/1/resolve").status_code == 403

    operator, _ = sign_in(watch, provider, SAM | {"groups": ["payments"]})
    assert operator.get("/v1/runs/r").status_code == 404
    watch.advance(61)
    assert viewer.get("/v1/runs/r").status_code == 401


def test_anyone_else_is_turned_away(watch, provider):
    refusals = [
        ({"email": "sam@example.test.elsewhere"}, 403),
        ({"email_verified": False}, 403),
        ({"aud": "another app"}, 401),
        ({"iss": "https://elsewhere.test"}, 401),
        ({"nonce": "replayed"}, 401),
        ({"exp": 1}, 401),
    ]
    for change, status in refusals:
        browser, reply = sign_in(watch, provider, SAM | change)
        assert (reply.status_code, browser.get("/v1/summary").status_code) == (status, 401), change
    provider.key = OTHER_KEY
    assert sign_in(watch, provider, SAM)[1].status_code == 401


def test_another_browser_cannot_finish_an_attempt(watch, provider):
    provider.claims = SAM
    browser, victim = (httpx.Client(base_url=watch.url, trust_env=False) for _ in range(2))
    callback = browser.send(browser.get("/sso/start").next_request).headers["location"]
    assert victim.get(callback).status_code == 401
    victim.get("/sso/start")
    assert victim.get(callback).status_code == 401


def test_what_the_id_token_leaves_out_is_asked_of_the_provider(watch, provider):
    for user_info, status in ((SAM, 200), (SAM | {"sub": "somebody else"}, 401)):
        provider.user_info = user_info
        browser, _ = sign_in(watch, provider, {"sub": SAM["sub"]})
        assert browser.get("/v1/summary").status_code == status
    assert watch.every("/v1/audit", action="session.open")[0]["actor"] == SAM["email"]


def test_a_refusal_says_who_was_seen_as_text(watch, provider):
    _, reply = sign_in(watch, provider, {"sub": "2", "preferred_username": "<b>", "groups": [{}]})
    assert (reply.status_code, "signed in as &lt;b&gt;" in reply.text) == (403, True)


def test_an_attempt_begins_at_the_public_address(watch):
    with httpx.Client(trust_env=False, headers={"host": "another-name.test"}) as browser:
        moved = browser.get(f"{watch.url}/sso/start?next=/ui/runs").headers["location"]
        assert moved.startswith(f"{watch.url}/sso/start?next=%2Fui%2Fruns")
        assert "/authorize" in browser.get(moved).headers["location"]
