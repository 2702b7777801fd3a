import hashlib
import json
import threading
import time
from base64 import urlsafe_b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

import httpx
import pytest
from joserfc import jwt
from joserfc.jwk import RSAKey

from tests.support.events import call

KEY, OTHER_KEY = (RSAKey.generate_key(2048, {"kid": "1"}) for _ in range(2))
SAM = {"sub": "1", "email": "sam@example.test", "email_verified": True}


class Provider(BaseHTTPRequestHandler):
    """An OpenID Connect provider that signs in whoever `server.claims` describes."""

    def do_GET(self):
        url, issuer = urlsplit(self.path), self.server.issuer
        if url.path == "/authorize":
            asked = self.server.asked = dict(parse_qsl(url.query))
            back = urlencode({"code": "granted", "state": asked["state"]})
            return self.reply(302, {}, location=f"{asked['redirect_uri']}?{back}")
        if url.path == "/keys":
            return self.reply(200, {"keys": [KEY.as_dict(private=False)]})
        endpoints = {
            "authorization_endpoint": "authorize",
            "token_endpoint": "token",
            "jwks_uri": "keys",
        }
        return self.reply(
            200, {"issuer": issuer} | {name: f"{issuer}/{path}" for name, path in endpoints.items()}
        )

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["content-length"])).decode()))
        proof = urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest())
        if proof.decode().rstrip("=") != self.server.asked["code_challenge"]:
            return self.reply(400, {"error": "invalid_grant"})
        now = int(time.time())
        claims = {"iss": self.server.issuer, "aud": "board", "iat": now, "exp": now + 60}
        claims |= {"nonce": self.server.asked["nonce"], **self.server.claims}
        id_token = jwt.encode({"alg": "RS256", "kid": "1"}, claims, self.server.key)
        return self.reply(200, {"access_token": "a", "token_type": "Bearer", "id_token": id_token})

    def reply(self, status, body, **headers):
        self.send_response(status)
        for name, value in {"content-type": "application/json", **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def provider():
    with ThreadingHTTPServer(("127.0.0.1", 0), Provider) as server:
        server.issuer, server.key = f"http://127.0.0.1:{server.server_port}", KEY
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def watch(start, provider):
    return start(f"""
sign_in:
  issuer: {provider.issuer}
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
