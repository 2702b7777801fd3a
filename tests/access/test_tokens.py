import httpx

from tests.support.commands import at, keelwatch
from tests.support.events import call


def status_of(client, path="/v1/summary"):
    return client.http.get(path).status_code


def test_a_token_can_expire_and_is_stored_only_as_a_hash(watch):
    wanted = {"name": "contractor", "role": "viewer", "expires_in": "1m"}
    secret = watch.post("/v1/tokens", wanted)["token"]
    assert status_of(watch.using(secret)) == 200
    watch.advance(61)
    assert status_of(watch.using(secret)) == 401
    stored = b"".join(file.read_bytes() for file in watch.settings.data_dir.iterdir())
    assert secret.encode() not in stored + watch.http.get("/v1/tokens").content


def test_revoking_a_token_ends_its_sessions(watch):
    secret = keelwatch("tokens", "create", "sam", "--role", "viewer", **at(watch)).output.strip()
    session = watch.server.tokens.open_session(watch.server.tokens.check(secret), 3600)
    assert status_of(watch.using(session)) == 200
    (listed,) = [token for token in watch.every("/v1/tokens") if token["name"] == "sam"]
    assert keelwatch("tokens", "revoke", listed["id"], **at(watch)).exit_code == 0
    assert [status_of(watch.using(each)) for each in (secret, session)] == [401, 401]
    assert [entry["action"] for entry in watch.every("/v1/audit")][:2] == [
        "token.revoke",
        "token.create",
    ]


def test_a_cookie_changes_nothing_from_another_site(watch):
    tokens = watch.server.tokens
    session = tokens.open_session(tokens.check(watch.token("admin")), 3600)

    def send(**headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        headers["cookie"] = f"keelwatch_session={session}"
        return httpx.post(f"{watch.url}/v1/events", json=call(), headers=headers).status_code

    assert send(sec_fetch_site="same-origin") == send(origin=watch.url) == 200
    assert send(sec_fetch_site="same-site") == send(origin="http://elsewhere.test") == 403


def test_a_sub_path_works_whether_or_not_the_proxy_strips_it(start):
    watch = start(public_url="https://ops.example.test/agents/")
    watch.send(call())
    for path in ("/v1/runs/r", "/agents/v1/runs/r"):
        assert watch.get(path)["url"] == "https://ops.example.test/agents/ui/runs/r"
    assert watch.http.get("/agents/").headers["location"] == "/agents/ui/"
    docs = watch.http.get("/agents/docs").text
    assert "/agents/openapi.json" in docs
    assert "https://" not in docs
    assert status_of(watch, "/agents/docs/assets/swagger-ui-bundle.js") == 200


def test_the_list_of_tokens_comes_in_pages(watch):
    for role in ("agent", "viewer"):
        watch.token(role)
    assert len(watch.get("/v1/tokens", limit=2)["items"]) == 2
    assert [t["role"] for t in watch.every("/v1/tokens", limit=2)] == ["admin", "agent", "viewer"]
