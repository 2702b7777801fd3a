"""Each framework's own ways of saying what happened."""

import json

from tests.support.otlp import agent, chat, span, tool
from tests.support.span_scenarios import DOWN, WEB, check_in_every_order, oi, oi_llm

STOPPED_ON_TOOLS = {"gen_ai.response.finish_reasons": ["tool-calls"]}
BEFORE_TOOLS = {"messages": [{"type": "ai", "data": {"tool_calls": [{"name": "refund"}]}}]}


def oi_tool(start, scope, args, result, name="lookup"):
    facts = {"tool.name": name, "input.value": args, "output.value": result}
    return oi("TOOL", name, start, start + 0.2, scope, facts)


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


SCENARIOS = {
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
        f"Vercel {version}: {story}": ([chat(0), chat(1), tool(2, ran), root], {"status": status})
        for story, asked, ran, status in (
            ("one tool ran and one waits", ["refund", "lookup"], "lookup", "waiting"),
            ("out of steps", ["lookup"], "lookup", "failed"),
            ("stopped by an answer tool", ["done"], "done", "completed"),
        )
        for version, root in ((6, vercel_6("tool-calls", *asked)), (7, vercel_7(asked, [ran])))
    },
    "Vercel: one step, as by default": (
        [chat(0), tool(1), vercel_6("tool-calls", "lookup")],
        {"status": "completed"},
    ),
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
    **{
        f"shipit-agent: no tools on the last turn, {story}": (
            [
                *before,
                shipit(5, "step_started", tool_count=0, iteration=2),
                shipit(6, "run_completed"),
            ],
            {"status": status},
        )
        for story, before, status in (
            ("as it is out of steps", shipit_step(0), "failed"),
            ("after a repeat", [*shipit_step(0), shipit(4, "tool_skipped_duplicate")], "completed"),
            ("as it has none", [], "completed"),
        )
    },
}


def test_every_scenario_in_every_order(start):
    check_in_every_order(start(), SCENARIOS)
