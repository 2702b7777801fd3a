"""Frameworks that give few signs of how a run ended, or name their spans after methods."""

import json

from tests.support.otlp import agent, chat, in_trace, send, span, tool
from tests.support.span_scenarios import CALL, DOWN, INNER, WEB, check_in_every_order, oi, oi_llm

CREW = "Crew_9d6f5773-14f5-4695-8dfc-359d51103f26"
STRANDS = "strands.telemetry.tracer"


def microsoft(*parts, **options):
    facts = {"gen_ai.response.finish_reasons": '["tool_calls"]'}
    if parts:
        facts["gen_ai.output.messages"] = json.dumps(
            [{"role": role, "parts": [{"type": kind, "id": "c1"}]} for role, kind in parts]
        )
    return agent(0, 2, attributes=facts, scope="agent_framework", **options)


def test_ends_with_few_signs(start):
    asked, answered = ("assistant", "tool_call"), ("tool", "tool_call_response")
    cancelled = {"strands.cancellation.type": "CancelledError"}
    out_of_tokens = [("gen_ai.choice", {"finish_reason": "limit_total_tokens"})]
    after_model = {"gen_ai.request.model": "refund"}
    scenarios = {
        "Microsoft: approval": ([chat(1), microsoft(asked)], {"status": "waiting"}),
        "Microsoft: approval, no content": ([chat(1), microsoft()], {"status": "waiting"}),
        "Microsoft: a handoff": ([chat(1), microsoft(asked, answered)], {"status": "completed"}),
        "Strands: cancelled": ([agent(0, 1, attributes=cancelled)], {"status": "cancelled"}),
        "Strands: a token limit": (
            [agent(0, 1, events=out_of_tokens)],
            {"status": "failed", "reason": "limit_total_tokens"},
        ),
        "Strands: a handoff": (
            [chat(0), tool(1, "handoff_to_agent", scope=STRANDS), tool(2, scope=STRANDS)],
            {"tool_calls": 1},
        ),
        "Vercel 7: an aborted stream": (
            [chat(0), agent(0, 1, attributes=after_model, scope="gen_ai")],
            {"status": "cancelled"},
        ),
        "another tracer of that name": ([agent(0, 1, scope="gen_ai")], {"status": "completed"}),
    }
    check_in_every_order(start(), scenarios)


def test_agents_named_after_methods(start):
    def under_a_request(name, scope, **options):
        return [oi_llm(0, scope), oi("CHAIN", name, 0, 2, scope, parent=WEB, **options)]

    out_of_steps = ("ValueError", "ReAct failed to produce final outputs after max_iters")
    scenarios = {
        "Haystack": (
            under_a_request("Agent.run", "haystack", raises=DOWN),
            {"status": "failed", "agent": "Agent"},
        ),
        "CrewAI": (under_a_request("refund.kickoff", "crewai"), {"agent": "refund"}),
        "CrewAI: no name": (under_a_request(f"{CREW}.kickoff", "crewai"), {"agent": "Crew"}),
        "DSPy": (
            [
                *(oi("TOOL", f"{name}.__call__", 1, 1.5, "dspy") for name in ("lookup", "submit")),
                *under_a_request("ReAct.forward", "dspy", raises=out_of_steps),
            ],
            {"reason": "step_limit", "agent": "ReAct", "tool_calls": 1},
        ),
        "DSPy: a part": (under_a_request("Predict.forward", "dspy"), {"status": "running"}),
    }
    check_in_every_order(start(), scenarios)


def test_autogen_reports_each_tool_call_twice(start):
    def outer(at, name, result, **options):
        facts = {"tool.name": name, "input.value": "{}", "output.value": result}
        return oi("TOOL", name, at, at + 1, "autogen_agentchat", facts, **options)

    server = start()
    send(
        server,
        outer(1, "refund", "down", spanId=WEB),
        tool(1, "refund", None, None, parent=WEB, raises=DOWN),
        outer(3, "billing", "done", spanId=CALL),
        tool(3, "billing", None, None, parent=CALL, spanId=INNER),
        agent(3, 3.2, "billing", parent=INNER, spanId="04" * 8),
        outer(5, "cancel", "Error: tool 'cancel' not found in any workbench"),
        agent(0, 7),
        oi("AGENT", "refund.on_messages_stream", 0, 50, "autogen_agentchat"),
    )
    (run,) = server.every("/v1/runs")
    counts = [run[key] for key in ("tool_calls", "tool_errors", "unknown_tool_calls")]
    assert (run["agent"], run["status"], counts) == ("refund", "completed", [1, 1, 1])


def test_the_span_around_a_run_can_name_its_session(start):
    server = start()
    paused, resumed = "aa" * 16, "bb" * 16
    for trace, at, run in (
        (paused, 0, microsoft(parent=WEB)),
        (resumed, 5, agent(5, 6, parent=WEB)),
    ):
        request = span("task", at, at + 3, {"session.id": "s"}, parent=None, spanId=WEB)
        for item in in_trace(trace, [run, request]):
            send(server, item)
    assert server.run(paused)["reason"] == "resumed"
    assert server.run(resumed)["status"] == "completed"
