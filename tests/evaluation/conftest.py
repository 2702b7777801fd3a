import json
from textwrap import dedent

import pytest
import yaml

from tests.support.chat_model import ChatModel
from tests.support.commands import keelwatch

PREAMBLE = """import os, time
import keelwatch

watch = keelwatch.Client(agent="refund", release="v1")
"""


@pytest.fixture
def model():
    with ChatModel() as running:
        yield running


@pytest.fixture
def evaluate(tmp_path, monkeypatch):
    """Runs `keelwatch test` on an agent's source. The result has each scenario's `problems`."""
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)

    def run(source, scenarios, *words, **variables):
        agent, file, output = (tmp_path / name for name in ("agent.py", "suite.yaml", "out.json"))
        agent.write_text(PREAMBLE + dedent(source))
        file.write_text(yaml.safe_dump(scenarios))
        options = ("--agent", agent, "--scenarios", file, "--output", output, "--jobs", 1)
        result = keelwatch("test", *options, *words, **variables)
        if output.exists():
            result.data = json.loads(output.read_text())
            result.problems = {
                one["name"]: " / ".join(one["problems"])
                for one in result.data["report"]["scenarios"]
                if one["status"] != "passed"
            }
        return result

    return run
