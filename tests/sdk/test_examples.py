import os
import runpy
import shutil
import subprocess
from pathlib import Path

import pytest

from keelwatch import Recording
from tests.support.client import ADMIN_TOKEN

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_refund_agent_shows_each_action(capsys, caplog):
    caplog.set_level("ERROR", "keelwatch")  # As the example does, but undone afterwards.
    with Recording() as recording:
        runpy.run_path(str(EXAMPLES / "refund_agent.py"), run_name="__main__")
    endings = [event["status"] for event in recording.events("run_finished")]
    assert endings == ["killed", *["completed"] * 6]
    printed = capsys.readouterr().out
    assert printed.count("issue_refund(A-1004") == 1
    for sign in ("released hold-A-1003", "an operator approves", "gpt-4o-mini reads 4 messages"):
        assert sign in printed


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
def test_an_agent_in_another_language_is_killed(start):
    server = start()
    variables = os.environ | {"KEELWATCH_URL": server.url, "KEELWATCH_TOKEN": ADMIN_TOKEN}
    subprocess.run(["node", EXAMPLES / "directives.mjs"], env=variables, check=True, timeout=60)
    assert [(r["status"], r["tool_calls"]) for r in server.every("/v1/runs")] == [("killed", 7)]
