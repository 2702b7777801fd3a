import json
from base64 import b64encode

import pytest
from sqlmodel import select

from keelwatch.runs.masking import masker
from keelwatch.server import Server
from keelwatch.store.encryption import KEY_VARIABLE, BadKeyError
from keelwatch.store.tables.runs import EventRow
from tests.support.events import THREE_RULES, call, finished, loop

# Put together here, so that no scanner takes this file for a leak.
TAIL = "a1B2c3D4" * 5
KEY = f"sk-proj-{TAIL}"
MASKED = {
    f"use {KEY} now": "use [masked] now",
    f"line\nghp_{TAIL}": "line\n[masked]",
    "AKIA" + "X" * 16: "[masked]",
    f"Authorization: Bearer {TAIL}": "Authorization: Bearer [masked]",
    "postgresql://app:s3cret@db/orders": "postgresql://app:[masked]@db/orders",
    '{"password": "two words", "user": "sam"}': '{"password": "[masked]", "user": "sam"}',
    "https://x.test/?api_key=abcdef123&page=2": "https://x.test/?api_key=[masked]&page=2",
    "DB_PASSWORD=hunter22 make": "DB_PASSWORD=[masked] make",
    f"-----BEGIN RSA PRIVATE {'KEY'}-----\n{TAIL}\n-----END RSA PRIVATE KEY----- ok": "[masked] ok",
}
PLAIN = [
    "reset my password please",
    "task-management-dashboard-redesign-2027",
    "max_tokens: 100000",
    f"task-{TAIL}",
]


@pytest.mark.parametrize(("text", "expected"), [*MASKED.items(), *zip(PLAIN, PLAIN, strict=True)])
def test_secrets_are_masked_and_ordinary_text_is_not(text, expected):
    masked = masker((), True).mask_json(json.dumps({"input": [text]}).encode())
    assert json.loads(masked) == {"input": [expected]}


def stored(watch):
    return watch.http.get("/v1/runs/r/events").text + watch.http.get("/v1/runs/r").text


@pytest.mark.parametrize("padding", [0, 100_000], ids=["inline", "in a worker"])
def test_by_default_no_secret_is_stored_and_calls_that_differ_in_one_are_no_loop(watch, padding):
    watch.send(
        [
            call(args={"headers": {"X-Api-Key": f"{TAIL}{n}"}}, result="x" * padding)
            for n in range(9)
        ]
        + [finished(status="failed", reason=f"bad key {KEY}", labels={"key": KEY})]
    )
    assert TAIL not in stored(watch)
    assert (watch.run()["reason"], watch.run()["fired"]) == ("bad key [masked]", [])


def test_own_patterns_apply_even_to_raw_content(start):
    watch = start(r"content: {store: raw, mask: '^\d{3}-?\d{2}$'}")
    watch.send(call(args=["123-45", 12345, 7, KEY]))
    assert watch.get("/v1/runs/r/events")["items"][0]["args"] == ["[masked]", "[masked]", 7, KEY]


def test_with_no_content_stored_loops_and_polling_are_still_told_apart(start):
    watch = start(THREE_RULES + "content: {store: none}\npolling: [{tool: '*', args: build}]")
    other = watch.new_project("other")
    other.send(call(args="zebedee"))
    watch.send(
        loop(args="zebedee", error="no zebedee")
        + loop("polls", args="zebedee's build", error="a b")
    )
    assert (len(watch.run()["fired"]), watch.run("polls")["fired"]) == (1, [])
    assert "zebedee" not in stored(watch) + stored(other)
    assert not any(b"zebedee" in file.read_bytes() for file in watch.settings.data_dir.iterdir())


def test_content_can_be_encrypted_and_keys_rotated(start, monkeypatch):
    old, new = (b64encode(bytes([n]) * 32).decode() for n in (1, 2))
    monkeypatch.setenv(KEY_VARIABLE, old)
    watch = start()
    watch.send([call(args="zebedee"), call(args="zebedee", result="x" * 100_000)])
    with watch.server.database.read() as tx:
        assert not any(b"zebedee" in content for content in tx.exec(select(EventRow.content)))

    monkeypatch.setenv(KEY_VARIABLE, f"{new},{old}")
    assert stored(watch).count("zebedee") == 2
    monkeypatch.delenv(KEY_VARIABLE)
    with pytest.raises(BadKeyError, match=KEY_VARIABLE):
        Server(watch.settings, None, watch.url)


def test_a_label_that_masking_makes_too_long_is_cut(start):
    server = start()
    server.send(call(labels={"note": 'password="a" ' * 78}))
    note = server.run()["labels"]["note"]
    assert (len(note), note[:20]) == (1024, 'password="[masked]" ')
