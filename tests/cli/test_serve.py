import json
import os
import re
import shutil
import signal
import socket
import subprocess
from datetime import UTC, datetime

import httpx
import psutil
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from tests.support.client import ADMIN_TOKEN
from tests.support.commands import keelwatch
from tests.support.events import THREE_RULES, call, one_rule
from tests.support.process import KEELWATCH


def first_lines(server):
    """The greeting, which ends with the example event."""
    lines = []
    while "run_finished" not in "".join(lines[-1:]):
        lines.append(server.process.stdout.readline())
        assert lines[-1]
    return "".join(lines)


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_a_first_start_says_what_to_open_and_paste_and_a_later_one_prints_no_token(launch):
    server = launch(KEELWATCH_ADMIN_TOKEN="")
    printed = first_lines(server)
    pasted = "".join(re.findall(r"(?m)^ +(?:export|curl|-d) .*\n", printed))
    assert (
        '"accepted":1'
        in subprocess.run(["sh", "-c", pasted], capture_output=True, text=True).stdout
    )

    with httpx.Client(trust_env=False) as browser:
        browser.get(re.search(r"http\S+code=\S+", printed)[0])
        assert browser.get(f"{server.url}/v1/runs/hello").json()["status"] == "completed"
    assert all(
        path.stat().st_mode & 0o077 == 0 for path in [server.data_dir, *server.data_dir.iterdir()]
    )
    server.stop()

    admin = (server.data_dir / "admin-token").read_text().strip()
    again = launch(KEELWATCH_ADMIN_TOKEN="")
    assert (admin in printed, admin in first_lines(again)) == (True, False)
    assert again.using(admin).summary()["events"] == 1


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"KEELWATCH_CONFIG": "missing.yaml"}, "missing.yaml:1:1: cannot read the file"),
        ({"KEELWATCH_CONFIG": "bad.yaml"}, "bad.yaml:3:28: duration is a length of time"),
        ({"KEELWATCH_PUBLIC_URL": "example.com"}, "KEELWATCH_PUBLIC_URL: write it like"),
        (
            {"KEELWATCH_DATABASE_URL": "mysql://u:hunter2@db"},
            "KEELWATCH_DATABASE_URL: write it like",
        ),
        ({"KEELWATCH_DATABASE_URL": "postgresql://u:hunter2/db"}, "write it like"),
        ({"KEELWATCH_DATA_DIR": "bad.yaml"}, "Cannot use the store in"),
        ({"KEELWATCH_ENCRYPTION_KEY": "hunter2"}, "openssl rand"),
    ],
)
def test_bad_settings_stop_start_up_with_the_fix(tmp_path, monkeypatch, variables, words):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bad.yaml").write_text(one_rule("duration > 10"))
    result = keelwatch("serve", "--port", 0, **variables)
    assert (result.exit_code, words in result.output, "hunter2" in result.output) == (
        1,
        True,
        False,
    ), result.output


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert (
            "choose another with --port"
            in keelwatch("serve", "--port", taken.getsockname()[1]).output
        )


def test_sighup_reloads_and_logs_can_be_json(tmp_path):
    config = tmp_path / "keelwatch.yaml"
    config.write_text(THREE_RULES)
    command = [*KEELWATCH, "serve", "--port", "0", "--config", config]
    environment = os.environ | {"KEELWATCH_LOG_FORMAT": "json"}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as server:
        try:
            ready = json.loads(server.stderr.readline())
            server.send_signal(signal.SIGHUP)
            reloaded = json.loads(server.stderr.readline())
        finally:
            server.terminate()
    assert ("is ready" in ready["message"], "kw_" in ready["message"]) == (True, False)
    assert (reloaded["level"], reloaded["message"]) == ("info", f"reloaded {config}: 3 rules")
    assert server.returncode == 0


def test_workers_share_a_tls_port_and_end_with_their_parent(launch, tmp_path):
    certificate = tmp_path / "server.pem"
    certificate.write_bytes(self_signed())
    server = launch(flags=["--workers", "2", "--tls-cert", certificate])
    assert server.url.startswith("https://")
    parent = psutil.Process(server.process.pid)
    family = parent.children()
    server.send(call())
    parent.suspend()
    try:
        assert server.using(ADMIN_TOKEN).run()["steps"] == 1, "the other worker answers"
    finally:
        parent.kill()
    # Each of them holds the server's output open, so its end shows that all are gone.
    assert family
    assert server.process.communicate(timeout=60)


def self_signed():
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=localhost")
    dates = datetime(2020, 1, 1, tzinfo=UTC), datetime(2040, 1, 1, tzinfo=UTC)
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, *dates).sign(
        key, hashes.SHA256()
    )
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return certificate.public_bytes(Encoding.PEM) + private
