"""OpenLLMetry (Traceloop): the GenAI conventions, with wrapped content and kinds of its own."""

from typing import Any

from keelwatch.ingest.otlp import meanings
from keelwatch.ingest.otlp.dialects import genai, langchain
from keelwatch.ingest.otlp.spans import Span, first, mapping, parsed
from keelwatch.runs.events import Event

MARKS = {"traceloop.span.kind", "traceloop.workflow.name", "llm.request.type"}


def read(span: Span) -> list[Event]:
    attributes = span.attributes
    kind, operation = attributes.get("traceloop.span.kind"), attributes.get("gen_ai.operation.name")
    entity = attributes.get("traceloop.entity.name")
    agent = first(
        attributes,
        "traceloop.association.properties.lc_agent_name",
        "gen_ai.agent.name",
        "traceloop.workflow.name",
    )
    request = attributes.get("llm.request.type")
    if operation in genai.MODEL_OPERATIONS or request in ("chat", "completion"):
        return genai.model_call(span, agent)
    if kind == "tool" or operation == "execute_tool":
        attributes.setdefault("gen_ai.tool.name", entity)
        return genai.tool_call(span, agent, _arguments(span), *_result(span))
    if operation in genai.AGENT_OPERATIONS:
        return genai.agent_run(span, is_paused=_is_paused_graph(span))
    if kind in ("workflow", "agent") and operation != "create_agent":
        task, answer = (
            parsed(attributes.get(f"traceloop.entity.{s}")) for s in ("input", "output")
        )
        return meanings.agent(span, entity or agent, task, answer)
    return []


def _is_paused_graph(span: Span) -> bool:
    """Only a graph with a thread can be resumed."""
    if "traceloop.association.properties.thread_id" not in span.attributes:
        return False
    output = mapping(span.attributes.get("traceloop.entity.output"))
    return langchain.stopped_before_tools(output.get("outputs"))


def _arguments(span: Span) -> Any:
    args = parsed(first(span.attributes, "gen_ai.tool.call.arguments", "traceloop.entity.input"))
    return first(args, "inputs", "input_str") if "input_str" in mapping(args) else args


def _result(span: Span) -> tuple[Any, str | None]:
    result = parsed(first(span.attributes, "gen_ai.tool.call.result", "traceloop.entity.output"))
    is_wrapped = mapping(result).keys() == {"output", "kwargs"}
    return langchain.tool_result(result["output"] if is_wrapped else result)
