import asyncio
from contextlib import suppress

import pytest

from keelwatch import RunKilled
from tests.support.agents import ending, offline, record, results
from tests.support.events import one_rule
from tests.support.frameworks import FRAMEWORKS, Script, agents_model, chat_model

ORDER = ("order_status", {"order_id": "A-1"})
LIMIT = "constraints:\n  limit:\n    tool: issue_refund\n    require: amount <= $500\n"


@pytest.fixture(autouse=True)
def no_telemetry(monkeypatch):
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    monkeypatch.setenv("LANGSMITH_TRACING", "false")


@pytest.fixture(params=FRAMEWORKS, ids=lambda framework: framework.__name__)
def shop(request):
    pytest.importorskip(FRAMEWORKS[request.param])
    return Shop(request.param)


class Shop:
    def __init__(self, framework):
        self.watch, self.made, self.failures = offline(), [], 0
        self.spare = Script(name="gpt-4o-mini")
        self._framework = framework

        @self.watch.tool(idempotent=True, read_only=True)
        def order_status(order_id: str) -> str:
            """Tell where an order is."""
            self.made.append(order_id)
            if len(self.made) <= self.failures:
                raise RuntimeError("the shop is busy")
            return "in transit"

        def issue_refund(amount: float) -> str:
            """Pay money back."""
            self.made.append(amount)
            return "paid"

        self.tools = [order_status, issue_refund]

    def serve(self, script):
        return self._framework(self.watch, self.tools, script, self.spare)


def test_each_call_and_its_tokens_count_once(shop):
    with record() as recording, shop.watch.run() as run:
        assert shop.serve(Script(ORDER, ("issue_refund", {"amount": 20}))) == "done"
    calls = [(e["tool"], e["args"], e["result"]) for e in recording.events("tool_call")]
    assert calls == [(*ORDER, "in transit"), ("issue_refund", {"amount": 20}, "paid")]
    fields = ("model", "input_tokens", "cache_read_tokens", "output_tokens")
    usage = [tuple(map(event.get, fields)) for event in recording.events("model_call")]
    assert usage == [("gpt-4o", 100, 40, 10)] * 3
    assert ending(recording, run) == ("completed", None)


def test_a_loop_stops_after_seven_calls_and_before_another_turn(shop):
    script = Script(*[("issue_refund", {"amount": 20})] * 30)
    with record() as recording, pytest.raises(RunKilled), shop.watch.run() as run:
        shop.serve(script)
    assert (len(shop.made), len(script.heard)) == (7, 7)
    assert ending(recording, run) == ("killed", "stuck_loop")


def test_a_blocked_call_tells_the_model_why(shop):
    script = Script(("issue_refund", {"amount": 900}), ("issue_refund", {"amount": 500}))
    with record("incidents: {}\n" + LIMIT), shop.watch.run():
        assert shop.serve(script) == "done"
    assert shop.made == [500]
    assert "must meet amount <= $500" in script.heard[1]


def test_a_failed_call_is_retried_unseen_by_the_model(shop):
    shop.failures, script = 2, Script(ORDER)
    with record(one_rule("tool_errors > 0", action="retry_with_backoff")), shop.watch.run():
        assert shop.serve(script) == "done"
    assert len(shop.made) == 3
    assert "in transit" in script.heard[1]
    assert "busy" not in script.heard[1]


def test_a_nudge_reaches_the_next_turn_of_the_model_switched_to(shop):
    script = Script(ORDER, ORDER)
    rule = one_rule("steps > 0", action="nudge(Wrap it up) + switch_model(gpt-4o-mini)")
    with record(rule) as recording, shop.watch.run():
        assert shop.serve(script) == "done"
    assert len(script.heard) == 1
    assert "Wrap it up" in shop.spare.heard[0]
    assert [status for status, _ in results(recording)] == ["applied", "applied"]
    assert [e["model"] for e in recording.events("model_call")] == ["gpt-4o", "gpt-4o-mini"]


def test_a_tool_that_the_model_made_up_is_a_denied_step(shop):
    # OpenAI Agents ends its run over it, and the others tell the model.
    with record() as recording, suppress(Exception), shop.watch.run():
        shop.serve(Script(("make_coffee", {}), ORDER))
    denied = [(e["tool"], e["by"]) for e in recording.events("tool_denied")]
    assert denied == [("make_coffee", "unknown_tool")]


def test_a_model_call_that_fails_is_counted(shop):
    with record() as recording, suppress(Exception), shop.watch.run():
        shop.serve(Script(ORDER, ValueError("no credit")))
    calls = [(e["model"], e.get("error")) for e in recording.events("model_call")]
    assert calls == [("gpt-4o", None), ("gpt-4o", "ValueError: no credit")]


def test_a_stream_that_fails_to_open_is_counted():
    pytest.importorskip("pydantic_ai")
    from pydantic_ai import Agent
    from pydantic_ai.models.function import FunctionModel

    from keelwatch.sdk.adapters.pydantic_ai import Guard

    async def refuse(*_):
        raise ValueError("no credit")
        yield

    async def stream():
        agent = Agent(FunctionModel(stream_function=refuse), capabilities=[Guard(watch)])
        async with watch.run(), agent.run_stream("go"):
            pass

    watch = offline()
    with record() as recording, pytest.raises(ValueError, match="no credit"):
        asyncio.run(stream())
    assert [e["error"] for e in recording.events("model_call")] == ["ValueError: no credit"]


def test_a_graph_built_by_hand_is_guarded_and_an_interrupt_is_no_failure():
    pytest.importorskip("langchain")
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.types import interrupt

    from keelwatch.sdk.adapters.langgraph import Guard

    def ask_customer() -> str:
        """Ask."""
        return interrupt("sure?")

    shop = Shop(None)
    model = chat_model(
        Script(("invented", {}), ("issue_refund", {"amount": 900}), ("ask_customer", {}))
    )
    graph = StateGraph(MessagesState)
    graph.add_node("think", lambda state: {"messages": [run.model_call(model.invoke("go"))]})
    graph.add_node("act", Guard(shop.watch).tool_node([*shop.tools, ask_customer]))
    graph.add_edge(START, "think").add_edge("think", "act").add_edge("act", "think")
    with record(LIMIT) as recording, shop.watch.run() as run:
        paused = graph.compile(InMemorySaver()).invoke({}, {"configurable": {"thread_id": "1"}})
    assert "__interrupt__" in paused
    assert [e.get("by", "constraint") for e in recording.events("tool_denied")] == [
        "unknown_tool",
        "constraint",
    ]
    assert [e.get("error") for e in recording.events("tool_call")] == [None]
    assert [e["input_tokens"] for e in recording.events("model_call")] == [100] * 3


@pytest.mark.parametrize("is_explicit", [False, True])
def test_an_agent_reached_by_a_handoff_is_guarded_and_its_turn_limit_is_a_step_limit(is_explicit):
    agents = pytest.importorskip("agents")
    from keelwatch.sdk.adapters.openai_agents import GuardedRunner

    shop = Shop(None)
    script = Script(*[("issue_refund", {"amount": 900 + n}) for n in range(9)])
    tools = [agents.function_tool(shop.tools[1])]
    payer = agents.Agent("payer", model=agents_model(script), tools=tools)
    handoffs = [agents.handoff(payer) if is_explicit else payer]
    desk = agents.Agent(
        "desk", model=agents_model(Script(("transfer_to_payer", {}))), handoffs=handoffs
    )
    options = {"max_turns": 3, "run_config": {"tracing_disabled": True}}
    with record(LIMIT) as recording, suppress(agents.MaxTurnsExceeded), shop.watch.run() as run:
        asyncio.run(GuardedRunner(shop.watch).run(desk, "go", **options))
    assert (shop.made, len(recording.events("tool_denied"))) == ([], 2)
    assert ending(recording, run) == ("failed", "step_limit")
