from tests.support.events import call, event, finished, one_rule, score
from tests.support.otlp import agent, chat, in_trace, send, tool


def coverage(server, **params):
    return {item["service"]: item for item in server.every("/v1/coverage", **params)}


def extents(service):
    return {rule["rule"]: rule["can_fire"] for rule in service["rules"]}


def gaps(service):
    return {gap["name"]: gap["rules"] for gap in service["gaps"]}


def test_telemetry_without_content_is_told_what_it_lacks(start):
    server = start()
    send(server, chat(0), tool(1, args=None, result=None), agent(0, 2))
    support = coverage(server)["support"]
    assert gaps(support)["tool_content"] == ["stuck_loop", "loop_suspected", "loop_confirmed"]
    assert gaps(support)["score:self_consistency"] == ["hallucination_detected"]
    assert gaps(support)["tool_starts"] == ["hung_tool"]
    assert gaps(support)["unknown_tools"] == ["invented_tool"]
    assert not any(gap["is_partial"] for gap in support["gaps"])
    assert "stuck_loop" in gaps(support)["directives"]
    able = {rule for rule, extent in extents(support).items() if extent == "yes"}
    assert {"tool_timeout", "cost_blowout", "completion_drop"} <= able
    assert not able & {"stuck_loop", "hung_tool", "blocked_action", "hallucination_detected"}
    assert (support["actions"]["kill_agent"], support["actions"]["escalate_to_human"]) == (
        "no",
        "yes",
    )

    send(server, *in_trace("cd" * 16, [tool(1)]))
    assert extents(coverage(server)["support"])["stuck_loop"] == "partly"


def test_a_service_that_sends_everything_has_no_gaps(start):
    server = start()
    priced = event("model_call", model="gpt-4o-mini", input_tokens=5)
    server.send([event("tool_started", tool="lookup"), call(), priced, score(0.9), finished()])
    server.send([call("old", service="history")], origin="imported")
    ((name, refund),) = coverage(server).items()
    assert (name, refund["gaps"], set(extents(refund).values())) == ("refund", [], {"yes"})
    assert coverage(server, environment="staging") == coverage(server, service="other") == {}


def test_sampling_and_unknown_prices_are_gaps(start):
    server = start()
    send(server, tool(1, traceState="ot=th:c"), chat(0, attributes={"gen_ai.request.model": "own"}))
    support = coverage(server)["support"]
    assert (extents(support)["stuck_loop"], gaps(support)["prices"]) == ("partly", ["cost_blowout"])
    assert "stuck_loop" in gaps(support)["all_traces"]


def test_a_condition_needs_all_sides_of_and_but_one_of_or(start):
    server = start("{}")
    server.send([call()])
    for joiner, extent in (("and", "no"), ("or", "partly")):
        server.reconfigure(one_rule(f'steps > 9 {joiner} score("tone") < 0.5'))
        assert extents(coverage(server)["refund"]) == {"rule": extent}
    server.reconfigure(one_rule("steps > 9", match="{service: other}"))
    assert extents(coverage(server)["refund"]) == {}


def test_an_agent_token_may_not_read_it(start):
    server = start()
    headers = {"authorization": f"Bearer {server.token('agent')}"}
    assert server.http.get("/v1/coverage", headers=headers).status_code == 403
