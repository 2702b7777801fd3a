"""The stock exporter, and a real framework on a scripted model, against a live server."""

import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor


@pytest.fixture
def server(start):
    return start(live=True)


@pytest.fixture
def provider(server, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", server.url)
    monkeypatch.setenv(
        "OTEL_EXPORTER_OTLP_HEADERS", f"authorization=Bearer%20{server.token('agent')}"
    )
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip")
    monkeypatch.setenv("OTEL_SERVICE_NAME", "support")
    made = TracerProvider()
    made.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    yield made
    made.shutdown()


def test_the_stock_exporter_shows_a_loop_before_its_root_ends(server, provider):
    tracer = provider.get_tracer("by hand")
    step = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "lookup",
        "gen_ai.tool.call.arguments": "{}",
        "gen_ai.tool.call.result": "none",
    }
    opening = {"gen_ai.operation.name": "invoke_agent"}
    with tracer.start_as_current_span("invoke_agent refund", attributes=opening) as root:
        for _ in range(7):
            tracer.start_span("execute_tool lookup", attributes=step).end()
        provider.force_flush()
        run_id = f"{root.get_span_context().trace_id:032x}"
        assert server.run(run_id)["status"] == "running"
        assert "stuck_loop" in [
            incident["rule"] for incident in server.incidents(service="support")
        ]
    provider.force_flush()
    assert [server.run(run_id)[key] for key in ("status", "agent")] == ["completed", "refund"]


def test_pydantic_ai_pauses_resumes_and_delegates(server, provider):
    ai = pytest.importorskip("pydantic_ai")
    from pydantic_ai.capabilities import Instrumentation
    from pydantic_ai.models.function import FunctionModel

    def scripted(name, *turns, **options):
        replies = (
            ai.ModelResponse(parts=parts, usage=ai.RequestUsage(input_tokens=100))
            for parts in turns
        )
        traced = Instrumentation(settings=ai.InstrumentationSettings(tracer_provider=provider))
        model = FunctionModel(lambda *_: next(replies))
        return ai.Agent(model, name=name, capabilities=[traced], **options)

    billing = scripted("billing", [ai.TextPart("refunded")])

    def lookup(order: int):
        return order

    async def ask_billing():
        return (await billing.run("refund it")).output

    refund = scripted(
        "refund",
        [ai.ToolCallPart("lookup", {"order": n}) for n in range(3)] + [ai.ToolCallPart("cancel")],
        [ai.ToolCallPart("ask_billing", tool_call_id="held")],
        [ai.TextPart("done")],
        tools=[lookup, ai.Tool(ask_billing, requires_approval=True)],
        output_type=[str, ai.DeferredToolRequests],
    )
    paused = refund.run_sync("refund order 1")
    provider.force_flush()
    (first,) = server.every("/v1/runs")
    assert (first["status"], first["tool_calls"], first["unknown_tool_calls"]) == ("waiting", 3, 1)

    approval = ai.DeferredToolResults(approvals={"held": True})
    refund.run_sync(message_history=paused.all_messages(), deferred_tool_results=approval)
    provider.force_flush()
    second, first = server.every("/v1/runs")
    assert (first["status"], first["reason"]) == ("cancelled", "resumed")
    assert (second["status"], second["agent"]) == ("completed", "refund")
    assert (second["model_calls"], second["input_tokens"], second["tool_calls"]) == (2, 200, 0)
