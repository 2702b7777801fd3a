"""Google ADK: the GenAI conventions, with spans and a legacy schema of its own."""

from keelwatch.ingest.otlp import meanings
from keelwatch.ingest.otlp.dialects import genai
from keelwatch.ingest.otlp.spans import Span, mapping, name, parsed
from keelwatch.runs.events import Event, RunFinished

SCOPE = "gcp.vertex.agent"
NOT_TOOLS = ("transfer_to_agent", "(merged tools)")
_NEEDS_APPROVAL = "This tool call requires confirmation"
_REJECTED = "This tool call is rejected"


def read(span: Span) -> list[Event]:
    attributes = span.attributes
    operation = attributes.get("gen_ai.operation.name")
    if operation == "execute_tool" or span.name.startswith("execute_tool"):
        return _tool_call(span)
    if operation in genai.MODEL_OPERATIONS or span.name == "call_llm":
        return _model_call(span)
    if span.name.partition(" ")[0] == "invocation":
        return meanings.agent(span, None)
    events = genai.read(span)
    # A span for the whole invocation follows, so the end of an agent may be only a handoff.
    for event in events if operation == "invoke_agent" and span.parent_id else ():
        if isinstance(event, RunFinished) and event.status == "completed":
            event.scope = "sub_agent"
    return events


def _model_call(span: Span) -> list[Event]:
    """The legacy schema has `call_llm` around `generate_content`, or in old versions alone."""
    attributes = span.attributes
    if span.name == "call_llm" and not any(genai.tokens(attributes)):
        return []
    events = genai.model_call(span, attributes.get("gen_ai.agent.name"))
    events[0].id = name(attributes.get("gcp.vertex.agent.event_id")) or events[0].id
    return events


def _tool_call(span: Span) -> list[Event]:
    attributes = span.attributes
    tool, agent = attributes.get("gen_ai.tool.name"), attributes.get("gen_ai.agent.name")
    if tool in NOT_TOOLS:
        return []
    args, result = genai.tool_content(span)
    # With content off, the legacy schema sends {} for both.
    if (response := attributes.get("gcp.vertex.agent.tool_response", "{}")) != "{}":
        args, result = parsed(attributes.get("gcp.vertex.agent.tool_call_args")), parsed(response)
    if attributes.get("gen_ai.tool.description") == "Tool not found":
        return [meanings.unknown_tool(span, tool, agent, args)]
    error = str(mapping(result).get("error"))
    if error.startswith(_NEEDS_APPROVAL):
        return [meanings.pause(span)]
    if error.startswith(_REJECTED):
        return []  # A person said no, so the tool neither ran nor failed.
    return genai.tool_call(span, agent, args, result)
