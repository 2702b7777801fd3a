import pytest

from tests.support.otlp import JSON, PROTOBUF, TRACE, agent, chat, logs, post, record, send, tool

EVALUATION = "gen_ai.evaluation.result"
DETAILS = "gen_ai.client.inference.operation.details"


def judged(name, value):
    return {"gen_ai.evaluation.name": name, "gen_ai.evaluation.score.value": value}


@pytest.mark.parametrize("content_type", [JSON, PROTOBUF])
def test_evaluations_become_scores(watch, content_type):
    labelled = {"gen_ai.evaluation.name": "tone", "gen_ai.evaluation.score.label": "Pass"}
    send(watch, agent(0, 3, events=[(EVALUATION, labelled)]))
    records = [
        record(EVALUATION, 5, judged("self_consistency", 0.2)),
        record("", 5, judged("helpful", 4) | {"event.name": EVALUATION}),
        record(EVALUATION, 5, judged("skipped", 1) | {"keelwatch.skip": True}),
        record("page_view", 5, traceId="cd" * 16),
    ]
    for _ in range(2):
        assert post(watch, logs(records), content_type).content in (b"", b"{}")
    (run,) = watch.every("/v1/runs")
    assert run["scores"] == {"tone": 1, "self_consistency": 0.2, "helpful": 4}
    assert (run["status"], run["events"]) == ("completed", 5)
    assert [incident["rule"] for incident in watch.incidents()] == ["hallucination_detected"]


def test_a_score_that_cannot_be_used_is_refused_by_name(watch):
    records = [
        record(EVALUATION, 1, judged("a", 1), traceId=""),
        record(EVALUATION, 1, judged("a", None)),
    ]
    refused = post(watch, logs(records)).json()["partialSuccess"]
    assert refused["rejectedLogRecords"] == "2"
    assert "traceId" in refused["errorMessage"]
    assert "score.value" in refused["errorMessage"]


def old_style(n, args):
    asked = {"id": f"c{n}", "function": {"name": "lookup", "arguments": args}}
    answers = [{"id": f"c{earlier}", "content": "none"} for earlier in range(n + 1)]
    return [
        record("gen_ai.choice", n, body={"message": {"tool_calls": [asked]}}),
        *(record("gen_ai.tool.message", n + 0.5, body=answer) for answer in answers),
    ]


def new_style(n, args):
    asked = {"type": "tool_call", "id": f"c{n}", "name": "lookup", "arguments": args}
    told = {"type": "tool_call_response", "id": f"c{n}", "response": "none"}
    return [
        record(DETAILS, n, {"gen_ai.output.messages": [{"parts": [asked]}]}),
        record(
            DETAILS, n + 0.5, {"gen_ai.input.messages": [{"parts": [asked]}, {"parts": [told]}]}
        ),
    ]


@pytest.mark.parametrize("style", [old_style, new_style])
def test_content_in_log_records_shows_a_loop(watch, style):
    for trace_id, args in ((TRACE, '{{"id": 1}}'), ("cd" * 16, '{{"id": {}}}')):
        for n in range(8):
            send(watch, tool(n, args=None, result=None, traceId=trace_id))
            post(watch, logs([item | {"traceId": trace_id} for item in style(n, args.format(n))]))
    assert [firing["rule"] for firing in watch.run(TRACE)["fired"]] == ["stuck_loop"]
    assert (watch.run("cd" * 16)["fired"], watch.run(TRACE)["steps"]) == ([], 8)


def test_usage_in_a_log_record_counts_until_its_span_comes(watch):
    post(watch, logs([record(DETAILS, 1, {"gen_ai.usage.input_tokens": 100})]))
    assert watch.run(TRACE)["input_tokens"] == 100
    send(watch, chat(0))
    assert watch.run(TRACE)["input_tokens"] == watch.summary()["input_tokens"] == 100
