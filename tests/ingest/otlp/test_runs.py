"""What spans add up to. Each scenario must give one final run however its spans arrive."""

import json
import random

import pytest

from tests.support.events import one_rule
from tests.support.otlp import (
    JSON,
    PROTOBUF,
    ROOT,
    TRACE,
    agent,
    chat,
    in_trace,
    nanos,
    post,
    send,
    span,
    tool,
    traces,
)
from tests.support.span_scenarios import CALL, DOWN, INNER, WEB, check_in_every_order, oi, oi_llm

INTERRUPT = ("langgraph.errors.GraphInterrupt", "(Interrupt(value='ok?'),)")
TOTALS = {"gen_ai.usage.input_tokens": 300, "gen_ai.request.model": "gpt-4o-mini"}
RESPONSE = {"gen_ai.response.id": "chatcmpl-" + "a" * 20}


def twice(item):
    return item, item | {"scope": "another", "spanId": "ff" + item["spanId"][2:]}


def after_refusal(words):
    asked = {"type": "tool_call", "id": "c1", "name": "cancel", "arguments": {"id": 1}}
    told = {"type": "tool_call_response", "id": "c1", "response": words}
    messages = [{"role": "assistant", "parts": [asked]}, {"role": "tool", "parts": [told]}]
    return {"gen_ai.input.messages": json.dumps(messages)}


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
}


def test_every_scenario_in_every_order(start):
    check_in_every_order(start(), SCENARIOS)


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


@pytest.mark.parametrize("bare_is_inner", [True, False])
@pytest.mark.parametrize("spans_a_request", [1, 14])
def test_a_loop_shows_if_either_report_of_its_calls_has_content(
    start, bare_is_inner, spans_a_request
):
    def reports(step, result):
        bare, full = ("lookup", None, None), ("lookup", "{}", result)
        inner, outer = (bare, full) if bare_is_inner else (full, bare)
        outer_id = f"{step + 1:016}"
        yield tool(step, *inner, parent=outer_id, scope="another")
        yield tool(step, *outer, spanId=outer_id)

    server = start()
    for trace, result in ((TRACE, "same"), ("cd" * 16, "page {}")):
        spans = in_trace(trace, (s for n in range(7) for s in reports(n, result.format(n))))
        for first in range(0, len(spans), spans_a_request):
            send(server, *spans[first : first + spans_a_request])
    stuck, healthy = server.run(TRACE), server.run("cd" * 16)
    assert {"rule": "stuck_loop", "step": 7} in stuck["fired"]
    assert (stuck["tool_calls"], healthy["tool_calls"], healthy["fired"]) == (7, 7, [])


@pytest.mark.parametrize("content_type", [JSON, PROTOBUF])
def test_the_spans_of_a_trace_need_not_be_next_to_each_other(start, content_type):
    story = [*delegated(raises=DOWN), chat(5, parent=WEB, scope="another")]
    spans = [item for number in range(1, 6) for item in in_trace(f"{number:032}", story)]
    random.Random(0).shuffle(spans)
    server = start(one_rule('outcome == "failed"'))
    post(server, traces(spans), content_type).raise_for_status()
    runs = server.every("/v1/runs")
    found = [(run["status"], run["model_calls"], run["tool_calls"], run["fired"]) for run in runs]
    assert found == [("completed", 3, 1, [])] * 5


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
