"""A real shipit-agent on a scripted model, reporting to a live server."""

import asyncio
from contextlib import suppress

import pytest

import keelwatch
from keelwatch.shipit import report

shipit = pytest.importorskip("shipit_agent")
from shipit_agent.llms.base import LLMResponse  # noqa: E402
from shipit_agent.models import ToolCall  # noqa: E402


class Scripted:
    model = "gpt-4o-mini"

    def __init__(self, *turns):
        self.turns = list(turns)

    def complete(self, **_):
        turn = self.turns.pop(0)
        if isinstance(turn, Exception):
            raise turn
        usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
        if isinstance(turn, str):
            return LLMResponse(content=turn, usage=usage)
        calls = [ToolCall(name=name, arguments=args) for name, args in turn]
        return LLMResponse(content="", tool_calls=calls, usage=usage)


def lookup(order: str) -> str:
    """Look up an order."""
    return "delivered"


def agent(*turns, name="refund", tools=(), **options):
    tools = [shipit.FunctionTool.from_callable(lookup), *tools]
    return shipit.Agent(
        llm=Scripted(*turns), name=name, tools=tools, auto_use_skills=False, **options
    )


async def consume(events):
    return [event async for event in events]


WAYS = {
    "run": lambda agent: agent.run("hello"),
    "stream": lambda agent: list(agent.stream("hello")),
    "arun": lambda agent: asyncio.run(agent.arun("hello")),
    "astream": lambda agent: asyncio.run(consume(agent.astream("hello"))),
}
LOOKUP = ("lookup", {"order": "A"})


@pytest.fixture
def server(start, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return start(live=True)


@pytest.fixture
def client(server):
    with keelwatch.Client(service="support", url=server.url, token=server.token("agent")) as made:
        yield made


def latest(server, client):
    assert client.flush()
    return server.every("/v1/runs")[0]


def test_every_way_to_run_is_reported_once(server, client):
    for number, (way, go) in enumerate(WAYS.items(), start=1):
        go(report(agent([LOOKUP, ("lookup", {"order": "B"}), ("cancel", {})], "done"), client))
        run = latest(server, client)
        found = [run[key] for key in ("status", "agent", "tool_calls", "unknown_tool_calls")]
        assert found == ["completed", "refund", 2, 1], way
        assert (run["model_calls"], run["input_tokens"], run["cost_usd"]) == (2, 200, 42e-6), way
        assert len(server.every("/v1/runs")) == number


@pytest.mark.parametrize("way", WAYS)
def test_a_run_that_raises_has_failed(server, client, way):
    with suppress(ValueError):
        WAYS[way](report(agent([LOOKUP], ValueError("no such model")), client))
    run = latest(server, client)
    assert (run["status"], run["model_errors"]) == ("failed", 1)
    assert way == "astream" or run["reason"] == "ValueError: no such model"


def test_a_sub_agent_is_part_of_its_parents_run(server, client):
    billing = agent([LOOKUP], "refunded", name="billing").as_tool(name="billing")
    report(agent([("billing", {"task": "refund"})], "done", tools=[billing]), client).run("hello")
    run = latest(server, client)
    assert (run["status"], run["tool_calls"], run["input_tokens"]) == ("completed", 1, 400)


def test_the_iteration_cap_is_a_step_limit(server, client):
    report(agent([LOOKUP], "out of steps", max_iterations=1), client).run("hello")
    assert latest(server, client)["reason"] == "step_limit"


def test_an_answer_that_the_last_step_forces_is_a_step_limit(server, client):
    report(agent([LOOKUP], "out of steps", max_iterations=2), client).run("hello")
    assert latest(server, client)["reason"] == "step_limit"


@pytest.mark.parametrize("way", WAYS)
def test_a_loop_is_killed(server, client, way):
    looping = report(agent(*[[LOOKUP]] * 20, max_iterations=20), client)
    with pytest.raises(keelwatch.RunKilled):
        WAYS[way](looping)
    run = latest(server, client)
    assert (run["status"], run["steps"]) == ("killed", 7)
