"""What spans add up to. Each scenario must give one final run however its spans arrive."""

import json
import random

import pytest

from tests.support.events import one_rule
from tests.support.otlp import ROOT, TRACE, agent, chat, in_trace, nanos, send, span, tool

WEB, CALL, INNER = "01" * 8, "02" * 8, "03" * 8
INTERRUPT = ("langgraph.errors.GraphInterrupt", "(Interrupt(value='ok?'),)")
DOWN = ("GatewayError", "down")
TOTALS = {"gen_ai.usage.input_tokens": 300, "gen_ai.request.model": "gpt-4o-mini"}
RESPONSE = {"gen_ai.response.id": "chatcmpl-" + "a" * 20}
STOPPED_ON_TOOLS = {"gen_ai.response.finish_reasons": ["tool-calls"]}
BEFORE_TOOLS = {"messages": [{"type": "ai", "data": {"tool_calls": [{"name": "refund"}]}}]}


def twice(item):
    return item, item | {"scope": "another", "spanId": "ff" + item["spanId"][2:]}


def oi(kind, name, start, end, scope, attributes=None, **options):
    facts = {"openinference.span.kind": kind} | (attributes or {})
    return span(name, start, end, facts, scope=f"openinference.instrumentation.{scope}", **options)


def oi_tool(start, scope, args, result, name="lookup"):
    facts = {"tool.name": name, "input.value": args, "output.value": result}
    return oi("TOOL", name, start, start + 0.2, scope, facts)


def oi_llm(start, scope, **options):
    return oi("LLM", "llm", start, start + 0.5, scope, {"llm.token_count.prompt": 100}, **options)


def oi_root(scope, answer, thread=None):
    facts = {"output.value": answer, "metadata": thread and json.dumps({"thread_id": thread})}
    return oi("AGENT", "refund", 0, 9, scope, facts, parent=None)


def vercel_6(reason, *tools):
    facts = {"ai.operationId": "ai.streamText", "ai.response.finishReason": reason}
    facts["ai.response.toolCalls"] = json.dumps([{"toolName": name} for name in tools])
    return span("ai.streamText", 0, 9, facts, parent=None)


def turn(asked, answered):
    calls = [{"type": "tool_call", "id": name, "name": name} for name in asked]
    results = [{"type": "tool_call_response", "id": name} for name in answered]
    return json.dumps([{"role": "assistant", "parts": calls + results}])


def vercel_7(asked, answered):
    facts = STOPPED_ON_TOOLS | {"gen_ai.output.messages": turn(asked, answered)}
    return agent(0, 9, attributes=facts)


def tool_message(number):
    return {"content": "none", "id": f"message-{number}", "tool_call_id": f"call-{number}"}


def adk(item):
    return item | {"scope": "gcp.vertex.agent"}


def legacy_adk_tool(start, args, response):
    legacy = {"gcp.vertex.agent.tool_call_args": args, "gcp.vertex.agent.tool_response": response}
    return adk(tool(start, args=None, result=None, attributes=legacy))


def after_refusal(words):
    asked = {"type": "tool_call", "id": "c1", "name": "cancel", "arguments": {"id": 1}}
    told = {"type": "tool_call_response", "id": "c1", "response": words}
    messages = [{"role": "assistant", "parts": [asked]}, {"role": "tool", "parts": [told]}]
    return {"gen_ai.input.messages": json.dumps(messages)}


def shipit(sequence, kind, **payload):
    facts = {f"shipit.payload.{key}": value for key, value in payload.items()}
    facts |= {"shipit.event.type": kind, "shipit.payload.sequence": sequence}
    return span(f"agent.{kind}", sequence, sequence, facts, parent=None)


def shipit_step(n):
    call = {"tool": "lookup", "call_id": f"c{n}", "iteration": n}
    return [
        shipit(4 * n, "step_started"),
        shipit(4 * n + 1, "usage_tick", usage=repr({"prompt_tokens": 100 * (n + 1)})),
        shipit(4 * n + 2, "tool_called", arguments="{'id': 1}", **call),
        shipit(4 * n + 3, "tool_completed", output="none", **call),
    ]


def delegated(**ending):
    return [
        chat(0),
        chat(2, parent=INNER),
        tool(3, parent=INNER),
        agent(1.5, 4, "billing", spanId=INNER, parent=CALL, **ending),
        tool(1, "ask_billing", end=4.001, spanId=CALL),
        chat(5),
        agent(0, 6, parent=WEB),
    ]


SCENARIOS = {
    "under a web request": (
        [chat(1), agent(0.5, 2, parent=WEB), span("POST", 0, 9, parent=None, spanId=WEB)],
        {"status": "completed", "duration_ms": 1500},
    ),
    "a sub-agent is no tool": (
        delegated(),
        {
            "status": "completed",
            "agent": "refund",
            "tool_calls": 1,
            "steps": 2,
            "input_tokens": 300,
        },
    ),
    "a failed sub-agent does not fail the run": (delegated(raises=DOWN), {"status": "completed"}),
    "a sub-agent's end does not end the run": (delegated()[:5], {"status": "running"}),
    "a root that never comes": ([chat(0), tool(1)], {"status": "running", "service": "support"}),
    "a lone model call": ([chat(0, parent=None)], {"status": "completed", "model_calls": 1}),
    "parallel calls": (
        [chat(0), *(tool(1, args=f"[{n}]", end=3 - n / 10) for n in range(8)), agent(0, 4)],
        {"status": "completed", "tool_calls": 8, "rules": []},
    ),
    "a loop": (
        [*map(tool, range(8)), agent(0, 9, raises=("x.UsageLimitExceeded", "request_limit of 8"))],
        {"status": "failed", "reason": "step_limit", "stuck": True},
    ),
    "a loop of errors": ([tool(n, result=None, raises=DOWN) for n in range(8)], {"stuck": True}),
    "withheld content is no loop": (
        [tool(n, args="[REDACTED]", result="[REDACTED]") for n in range(8)],
        {"rules": []},
    ),
    "a cancelled run": (
        [agent(0, 1, raises=("asyncio.CancelledError", ""))],
        {"status": "cancelled"},
    ),
    "totals beside calls": (
        [chat(0, (100, 0)), chat(1, (200, 0)), agent(0, 2, attributes=TOTALS)],
        {"input_tokens": 300, "cost_usd": 45e-6},
    ),
    "totals alone": (
        [chat(0, (None, None)), agent(0, 2, attributes=TOTALS)],
        {"input_tokens": 300, "cost_usd": 45e-6, "model_calls": 1},
    ),
    "cached tokens are part of the input": (
        [
            chat(
                0,
                (130_213, 0),
                {
                    "gen_ai.usage.cache_read.input_tokens": 128_955,
                    "gen_ai.usage.cache_creation.input_tokens": 1253,
                },
            )
        ],
        {"input_tokens": 130_213, "cache_read_tokens": 128_955, "cache_write_tokens": 1253},
    ),
    "one response seen twice": (
        [chat(0, attributes=RESPONSE, spanId=CALL), chat(0, attributes=RESPONSE, parent=CALL)],
        {"model_calls": 1, "input_tokens": 100},
    ),
    "two instrumentations, and no response id": (
        [
            *(s for n in (0, 2) for s in (oi_llm(n, "openai"), chat(n, scope="framework"))),
            *(s for n in (3, 4, 5) for s in twice(tool(n, args=f"[{n}]"))),
        ],
        {"model_calls": 2, "input_tokens": 200, "steps": 3, "rules": []},
    ),
    "two instrumentations, of which one has the tokens": (
        [s for n in (0, 2) for s in (oi_llm(n, "openai"), chat(n, (None, None)))],
        {"model_calls": 2, "input_tokens": 200},
    ),
    "two instrumentations, with a slow export between their ends": (
        [oi_llm(1, "openai"), chat(0.9) | {"endTimeUnixNano": nanos(2)}],
        {"model_calls": 1, "input_tokens": 100},
    ),
    "two instrumentations, of which one ends before its stream is read": (
        [chat(0), oi_llm(0.501, "openai")],
        {"model_calls": 1, "input_tokens": 100},
    ),
    "two instrumentations, and one prompt sent again at once": (
        [s for n in (0, 0.51, 1.02) for s in (oi_llm(n, "openai"), chat(n))],
        {"model_calls": 3},
    ),
    "calls side by side are not one": (
        [chat(0), chat(0), oi_llm(0.6, "openai"), tool(2), tool(2, "other", scope="mcp")],
        {"model_calls": 3, "tool_calls": 2},
    ),
    "the oldest names": (
        [span("openai", 0, 1, {"gen_ai.request.model": "own", "gen_ai.usage.prompt_tokens": 7})],
        {"input_tokens": 7, "cost_usd": None},
    ),
    "a pause": (
        [chat(0), tool(1, raises=INTERRUPT), tool(1, "other", end=2), agent(0, 3)],
        {"status": "waiting", "tool_calls": 1, "tool_errors": 0},
    ),
    "a pause that ends within its trace": (
        [chat(0), tool(1, raises=INTERRUPT), chat(5), agent(0, 6)],
        {"status": "completed"},
    ),
    "an unknown tool in a retried prompt": (
        [
            chat(1, (None, None), after_refusal("Unknown tool name: 'cancel'."), raises=DOWN),
            chat(2, attributes=after_refusal("Unknown tool name: 'cancel'.")),
        ],
        {"unknown_tool_calls": 1, "model_errors": 1},
    ),
    **{
        words: ([chat(1, attributes=after_refusal(words))], {"unknown_tool_calls": 1})
        for words in (
            "Error: cancel is not a valid tool, try one of [lookup].",
            "AI_NoSuchToolError: Model tried to call unavailable tool 'cancel'.",
            'Error: Requested function "cancel" not found.',
            "Tool cancel not found. Please select a tool that is available.",
        )
    },
    "a result that only quotes a refusal": (
        [chat(1, attributes=after_refusal("Error: grep is not a valid tool"))],
        {"unknown_tool_calls": 0},
    ),
    "Strands: content in span events": (
        [
            *(
                tool(
                    n,
                    args=None,
                    result=None,
                    events=[
                        ("gen_ai.tool.message", {"content": "[1]"}),
                        ("gen_ai.choice", {"message": "no"}),
                    ],
                )
                for n in range(8)
            ),
            tool(8, "cancel", raises=("Exception", "Unknown tool: cancel")),
            agent(0, 9, events=[("gen_ai.choice", {"finish_reason": "limit_turns"})]),
        ],
        {"reason": "step_limit", "unknown_tool_calls": 1, "tool_calls": 8, "tool_errors": 0},
    ),
    "ADK: a handoff is not the end": (
        [adk(tool(1, "transfer_to_agent")), adk(agent(0, 2, parent=WEB))],
        {"status": "running", "tool_calls": 0},
    ),
    "ADK: a call that a person rejects is no error": (
        [adk(tool(1, result='{"error": "This tool call is rejected."}', raises=DOWN)), chat(2)],
        {"tool_calls": 0, "tool_errors": 0},
    ),
    "ADK: legacy content": ([legacy_adk_tool(n, "{}", "[1]") for n in range(8)], {"stuck": True}),
    "ADK: legacy, no content": ([legacy_adk_tool(n, "{}", "{}") for n in range(8)], {"rules": []}),
    "OpenInference: LangChain's wrappers": (
        [
            *(
                oi_tool(n, "langchain", "A-1", json.dumps({"data": tool_message(n)}))
                for n in range(8)
            ),
            oi("AGENT", "agent", 0, 1, "langchain", {"metadata": '{"langgraph_node": "agent"}'}),
            oi("CHAIN", "LangGraph", 0, 9, "langchain", parent=None),
        ],
        {"stuck": True, "agent": "LangGraph", "status": "completed"},
    ),
    "OpenLLMetry: LangChain's wrappers": (
        [
            tool(
                n,
                args=json.dumps({"input_str": "1", "inputs": [1], "metadata": {"step": n}}),
                result=json.dumps({"output": {"kwargs": tool_message(n)}, "kwargs": {"n": n}}),
                attributes={"traceloop.span.kind": "tool"},
            )
            for n in range(8)
        ],
        {"stuck": True},
    ),
    "OpenAI Agents: only the turn fails": (
        [
            oi_llm(0, "openai_agents"),
            oi(
                "CHAIN",
                "turn",
                0,
                1,
                "openai_agents",
                status={"code": 2, "message": "Tool not found: {'tool_name': 'cancel'}"},
            ),
            oi("AGENT", "refund", 0, 1.1, "openai_agents", {"agent.name": "refund"}),
            oi("AGENT", "Agent workflow", 0, 1.2, "openai_agents", parent=None),
        ],
        {"status": "failed", "agent": "refund", "unknown_tool_calls": 1},
    ),
    "OpenAI Agents: a last call with no result is held for approval": (
        [chat(0), oi_tool(1, "openai_agents", "{}", None), tool(1), oi_root("openai_agents", None)],
        {"status": "waiting"},
    ),
    "OpenAI Agents: a tool that returns nothing": (
        [oi_tool(1, "openai_agents", "{}", None), chat(2), oi_root("openai_agents", None)],
        {"status": "completed", "tool_calls": 1},
    ),
    "OpenAI Agents: a tool that returns nothing, in a live run": (
        [chat(0), oi_tool(1, "openai_agents", "{}", None)],
        {"status": "running"},
    ),
    "LangGraph: an interrupt before the tools": (
        [chat(0), oi_root("langchain", json.dumps(BEFORE_TOOLS), thread="t")],
        {"status": "waiting"},
    ),
    "LangGraph: with no thread, nothing can be resumed": (
        [chat(0), oi_root("langchain", json.dumps(BEFORE_TOOLS))],
        {"status": "completed"},
    ),
    "OpenLLMetry: an interrupt before the tools": (
        [
            agent(
                0,
                1,
                attributes={
                    "traceloop.span.kind": "workflow",
                    "traceloop.association.properties.thread_id": "t",
                    "traceloop.entity.output": json.dumps({"outputs": BEFORE_TOOLS}),
                },
            )
        ],
        {"status": "waiting"},
    ),
    **{
        f"pydantic-ai: no content, and {status}": (
            [agent(0, 1, attributes={"pydantic_ai.all_messages": turn("ab", answered)})],
            {"status": status},
        )
        for answered, status in (("a", "waiting"), ("ab", "completed"))
    },
    "Agno: a pause": (
        [chat(0), oi_root("agno", "I have tools to execute, but I need confirmation.")],
        {"status": "waiting"},
    ),
    "LlamaIndex: preparing a call is no call": (
        [
            oi("LLM", "OpenAI._prepare_chat_with_tools", 0, 0.1, "llama_index"),
            oi_llm(1, "llama_index"),
            oi("CHAIN", "FunctionAgent.run", 0, 2, "llama_index", parent=WEB),
        ],
        {"model_calls": 1, "status": "completed", "agent": "FunctionAgent"},
    ),
    "smolagents: out of steps": (
        [
            *(oi_llm(n, "smolagents") for n in range(3)),
            oi("AGENT", "refund.run", 0, 4, "smolagents", {"smolagents.max_steps": 2}, parent=None),
        ],
        {"reason": "step_limit", "agent": "refund"},
    ),
    "smolagents: an answer, after a sub-agent's many calls": (
        [
            *(oi_llm(n, "smolagents") for n in range(3)),
            oi_tool(3, "smolagents", "{}", "done", "final_answer"),
            oi("AGENT", "refund.run", 0, 4, "smolagents", {"smolagents.max_steps": 2}, parent=None),
        ],
        {"status": "completed", "tool_calls": 0},
    ),
    "smolagents: a failure with no root": (
        [oi("CHAIN", "Step 1", 0, 1, "smolagents", raises=("x.AgentGenerationError", "500"))],
        {"status": "failed"},
    ),
    "Vercel: a root that ends before its child": (
        [
            span("x", 1, 1.5007, {"ai.operationId": "ai.generateText.doGenerate"}, raises=DOWN),
            span("x", 0, 1.5001, {"ai.operationId": "ai.generateText"}, parent=WEB, raises=DOWN),
        ],
        {"status": "failed", "model_errors": 1},
    ),
    "Vercel: the tools of the last turn ran": (
        [chat(0), tool(1), chat(2), tool(3), agent(0, 4, attributes=STOPPED_ON_TOOLS)],
        {"status": "failed", "reason": "step_limit"},
    ),
    "Vercel: the tools of the last turn wait for approval": (
        [chat(0), tool(1), tool(1, "other"), chat(2), agent(0, 4, attributes=STOPPED_ON_TOOLS)],
        {"status": "waiting"},
    ),
    **{
        f"Vercel {version}: {story}": ([chat(0), tool(1, ran), root], {"status": status})
        for story, asked, ran, status in (
            ("one tool ran and one waits", ["refund", "lookup"], "lookup", "waiting"),
            ("out of steps", ["lookup"], "lookup", "failed"),
            ("stopped by an answer tool", ["done"], "done", "completed"),
        )
        for version, root in ((6, vercel_6("tool-calls", *asked)), (7, vercel_7(asked, [ran])))
    },
    "Vercel 6: a stream that is aborted": ([chat(0), vercel_6("other")], {"status": "cancelled"}),
    "Vercel 6: a stream that ends in an error": ([vercel_6("error")], {"status": "failed"}),
    "Vercel 6: a stream whose model fails": (
        [chat(0), tool(1), chat(2, raises=DOWN), vercel_6("other", "lookup")],
        {"status": "failed"},
    ),
    "Vercel 7: a stream whose model fails": (
        [
            tool(1),
            chat(2, raises=DOWN),
            span("step 2", 2, 2.6, {"gen_ai.operation.name": "agent_step"}, raises=DOWN),
            vercel_7(["lookup"], ["lookup"]),
        ],
        {"status": "failed", "reason": "GatewayError: down"},
    ),
    "Vercel 7: a session": (
        [agent(0, 1, attributes={"ai.settings.context.sessionId": "s"})],
        {"session_id": "s"},
    ),
    "shipit-agent: totals, and calls in halves": (
        [*(item for n in range(8) for item in shipit_step(n)), shipit(40, "run_completed")],
        {"status": "completed", "model_calls": 8, "input_tokens": 800, "stuck": True},
    ),
}


def test_every_scenario_in_every_order(start):
    server = start()
    for number, (scenario, (spans, expected)) in enumerate(SCENARIOS.items(), start=1):
        shuffled = random.Random(number).sample(spans, len(spans))
        orders = [[spans], *([[one] for one in order] for order in (spans, spans[::-1], shuffled))]
        if scenario.startswith("two instrumentations"):  # They end, and so arrive, side by side.
            orders[-1] = orders[1] * 2
        for variant, requests in enumerate(orders):
            run_id = f"{number:030x}{variant:02x}"
            for request in requests:
                send(server, *in_trace(run_id, request))
            run = server.run(run_id)
            run["rules"] = [firing["rule"] for firing in run["fired"]]
            run["stuck"] = "stuck_loop" in run["rules"]
            assert {key: run[key] for key in expected} == expected, (scenario, variant)


@pytest.mark.parametrize("order", [1, -1])
def test_rollups_count_totals_once_and_no_sub_agent_as_a_tool(start, order):
    server = start()
    alone = in_trace("cd" * 16, [agent(0, 2, attributes=TOTALS)])
    for item in [*delegated()[:-1], agent(0, 6, attributes=TOTALS), *alone][::order]:
        send(server, item)
    assert [figures["tool"] for figures in server.every("/v1/tools") if figures["calls"]] == [
        "lookup"
    ]
    summary = server.summary()
    assert (summary["input_tokens"], summary["ended"]) == (600, 2)
    assert summary["events"] == sum(run["events"] for run in server.every("/v1/runs"))


def test_a_live_loop_pages_because_its_kill_cannot_be_delivered(start, receiver):
    server = start(receiver.as_channel())
    for step in range(7):
        send(server, tool(step))
    run = server.run(TRACE)
    assert (run["status"], {"rule": "stuck_loop", "step": 7} in run["fired"]) == ("running", True)
    kills = [d["status"] for d in run["directives"] if d["action"] == "kill_agent"]
    assert kills == ["undeliverable"]
    server.deliver()
    assert "stuck_loop" in [body["data"]["rule"] for body in receiver.taken]


def test_no_rule_sees_the_failure_of_a_sub_agent_as_the_runs(start):
    server = start(one_rule('outcome == "failed"'))
    send(server, *delegated(raises=DOWN))
    assert server.run(TRACE)["fired"] == []


def test_spans_that_are_not_an_agents_make_no_runs(start):
    server = start()
    send(server, span("SELECT", 1, 2), span("GET /", 0, 3, parent=None, spanId=ROOT))
    for operation in ("create_agent", "embeddings"):
        facts = {"gen_ai.operation.name": operation, "gen_ai.agent.name": "refund"}
        send(server, span(operation, 0, 1, facts, parent=None))
    assert (server.every("/v1/runs"), server.summary()["events"]) == ([], 0)


def test_a_hand_written_loop_ends_with_its_trace(start):
    server = start()
    send(server, chat(0), tool(1))
    send(server, span("main", 0, 3, parent=None, spanId=ROOT, raises=DOWN))
    assert server.run(TRACE)["reason"] == "GatewayError: down"


def test_a_call_that_two_instrumentations_report_counts_once(start):
    server = start()
    beside = oi("LLM", "x", 2.001, 2.499, "openai", {"llm.token_count.prompt": 100})
    send(server, chat(0, spanId=CALL), chat(0, parent=CALL), chat(2), beside, chat(4), chat(4))
    send(server, tool(5, spanId=INNER), tool(5, parent=INNER))
    run = server.run(TRACE)
    assert (run["model_calls"], run["input_tokens"], run["tool_calls"]) == (4, 400, 1)


def test_a_clients_report_in_a_trace_of_its_own_is_no_run(start):
    server = start()
    usage = {"llm.token_count.prompt": 100, "llm.token_count.completion": 10}
    alone = [
        oi("LLM", "x", at, at + 0.4, "openai", usage, parent=None, traceId=f"{number:032}")
        for number, at in enumerate((0.01, 0.02, 0.03, 5), start=1)
    ]
    send(server, *alone, chat(0), *in_trace("cd" * 16, [chat(0)]))
    kept = {run["run_id"][-2:]: run["model_calls"] for run in server.every("/v1/runs")}
    assert kept == {"ab": 1, "cd": 1, "03": 1, "04": 1}


@pytest.mark.storage
@pytest.mark.parametrize("order", [1, -1])
def test_a_run_that_resumes_closes_the_one_that_waited(start, order):
    server = start()

    def visit(trace_id, thread, at, *spans):
        return in_trace(trace_id, [*spans, agent(at, at + 3, attributes={"session.id": thread})])

    paused = [chat(0), tool(1, raises=INTERRUPT)]
    send(server, *visit("aa" * 16, "other thread", 0, *paused))
    for request in [visit(TRACE, "t", 0, *paused), visit("cd" * 16, "t", 30, chat(31))][::order]:
        send(server, *request)
    runs = {run["run_id"][:2]: (run["status"], run["reason"]) for run in server.every("/v1/runs")}
    assert runs == {
        "ab": ("cancelled", "resumed"),
        "cd": ("completed", None),
        "aa": ("waiting", None),
    }
    assert (server.summary()["task_completion_rate"], server.incidents()) == (1, [])


def sub_agent(number, **options):
    return agent(number, number + 1, f"sub-{number}", parent=ROOT, **options) | {
        "spanId": f"{number:016}"
    }


def test_sub_agents_that_each_make_the_same_call_are_no_loop(start):
    server = start()
    calls = [tool(n, parent=f"{n:016}") for n in range(1, 9)]
    send(server, *calls, *map(sub_agent, range(1, 9)), agent(0, 10))
    assert (server.run(TRACE)["steps"], server.run(TRACE)["fired"]) == (8, [])


def test_an_agent_that_succeeds_on_its_second_attempt_has_completed(start):
    server = start()
    send(
        server,
        sub_agent(1, raises=DOWN),
        sub_agent(2),
        span("POST /chat", 0, 4, parent=None, spanId=ROOT),
    )
    assert server.run(TRACE)["status"] == "completed"


def test_the_totals_of_agents_side_by_side_add_up_and_their_parents_do_not(start):
    server = start()
    send(server, sub_agent(1, attributes=TOTALS), sub_agent(2, attributes=TOTALS))
    assert server.run(TRACE)["input_tokens"] == 600
    send(server, agent(0, 4, attributes=TOTALS | {"gen_ai.usage.input_tokens": 600}))
    assert server.run(TRACE)["input_tokens"] == server.summary()["input_tokens"] == 600
