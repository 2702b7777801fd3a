"""OpenInference, and the quirks of its instrumentation of each framework."""

import re
from typing import Any

from keelwatch.ingest.otlp import meanings, unknown_tools
from keelwatch.ingest.otlp.dialects import adk, genai, langchain
from keelwatch.ingest.otlp.errors import error_of
from keelwatch.ingest.otlp.spans import Attributes, Span, first, mapping, numbered, parsed
from keelwatch.runs.events import MAX_TOKENS, Event, FinishScope, RunFinished

_TOKENS = ("prompt", "completion", "prompt_details.cache_read", "prompt_details.cache_write")
_AGNO_PAUSE = "I have tools to execute, but"
# The agents of LlamaIndex, Haystack, DSPy and CrewAI have the kind CHAIN, as all their parts do.
_AGENT_METHOD = re.compile(
    r"(?:Agent|AgentWorkflow)\.run(?:_async)?$|^(?:ReAct|CodeAct)\.a?forward$|\.a?kickoff$"
)
# Spans are named after a method, and a crew that has no name gets a new one each time.
_NOT_THE_NAME = re.compile(
    r"(?:(?<=^Crew)_[-\da-f]{36})?\.(?:run(?:_async|_stream)?|a?forward|a?kickoff|_execute_core)$"
)


def read(span: Span) -> list[Event]:
    attributes = span.attributes
    kind = str(attributes["openinference.span.kind"]).upper()
    framework = span.scope.rpartition(".")[2]
    metadata = mapping(attributes.get("metadata"))
    agent = metadata.get("lc_agent_name") or first(attributes, "agent.name", "gen_ai.agent.name")
    if kind == "LLM":
        # LlamaIndex gives this kind to every method of a model's class.
        return [] if span.name.endswith("._prepare_chat_with_tools") else _model_call(span, agent)
    # LangChain's instrumentation calls anything an AGENT whose name has that word in it.
    if kind == "TOOL" or (kind == "AGENT" and "tool.name" in attributes):
        return _tool_call(span, agent, framework)
    if kind not in ("AGENT", "CHAIN"):
        return []
    if framework == "openai_agents":
        return _openai_agents(span, kind)
    if framework == "smolagents":
        return _smolagents(span, kind)
    if framework.endswith("langchain") and span.parent_id:
        return _inside_langchain(span, kind, metadata)
    if span.name.endswith(".on_messages_stream"):
        return []  # AutoGen's own span is around it, and this one may be left open long after.
    if kind == "AGENT" or not span.parent_id or _AGENT_METHOD.search(span.name):
        return _agent(span, agent or _NOT_THE_NAME.sub("", span.name))
    return []


def _model_call(span: Span, agent: Any) -> list[Event]:
    attributes = span.attributes
    asked, answer = (
        numbered(f"llm.{side}_messages.", attributes) or parsed(attributes.get(f"{side}.value"))
        for side in ("input", "output")
    )
    call = meanings.model_call(span, agent, asked, answer)
    meanings.meter(call, *_usage(attributes), attributes.get("llm.cost.total"))
    return meanings.model_call_events(span, call)


def _usage(attributes: Attributes) -> tuple[Any, Any, meanings.TokenCounts]:
    prompt, output, read, written = (attributes.get(f"llm.token_count.{key}") for key in _TOKENS)
    return (
        attributes.get("llm.model_name") or genai.model(attributes),
        first(attributes, "llm.provider", "llm.system"),
        genai.tokens(attributes)
        if prompt is None and output is None
        else (prompt, output, read, written),
    )


def _tool_call(span: Span, agent: Any, framework: str) -> list[Event]:
    attributes = span.attributes
    tool, args = attributes.get("tool.name"), parsed(attributes.get("input.value"))
    if tool in adk.NOT_TOOLS or (tool is None and span.name.startswith("handoff")):
        return []
    if tool == "final_answer" and framework == "smolagents":
        return [] if error_of(span) else [meanings.finish(span, "agent")]
    if framework == "dspy":
        tool = tool or span.name.rpartition(".")[0]
        if tool in ("submit", "finish"):
            return []
    if "sanitize_inputs_outputs" in mapping(args):
        args = [*args["args"], args.get("kwargs")] if args.get("args") else args.get("kwargs")
    result, error = langchain.tool_result(parsed(attributes.get("output.value")))
    if framework == "autogen_agentchat" and str(result).endswith("not found in any workbench"):
        return [meanings.unknown_tool(span, tool, agent, args)]
    call_id = first(attributes, "tool.id", "tool_call.id")
    events = meanings.tool_call(span, tool, agent, args, result, call_id=call_id, error=error)
    if framework == "openai_agents" and args is not None and result is None and not error_of(span):
        events.append(meanings.possible_pause(span))
    return events


def _agent(span: Span, called: Any, scope: FinishScope | None = None) -> list[Event]:
    task, answer = (parsed(span.attributes.get(f"{side}.value")) for side in ("input", "output"))
    reason = meanings.INTERRUPT if scope is None and _is_paused(span, answer) else None
    events = meanings.agent(span, called, task, answer, finish_reason=reason, scope=scope)
    return events + meanings.totals(span, *_usage(span.attributes))


def _is_paused(span: Span, answer: Any) -> bool:
    if span.scope.endswith("agno"):
        return isinstance(answer, str) and answer.startswith(_AGNO_PAUSE)
    # Only a graph with a thread can be resumed.
    has_thread = "thread_id" in mapping(span.attributes.get("metadata"))
    return has_thread and langchain.stopped_before_tools(answer)


def _inside_langchain(span: Span, kind: str, metadata: Attributes) -> list[Event]:
    """Nearly every span is a CHAIN or an AGENT, and only graphs and executors are runs."""
    is_named_graph = span.name in (metadata.get("lc_agent_name"), "LangGraph")
    if "langgraph_node" in metadata:
        return _agent(span, span.name, "sub_agent") if is_named_graph else []
    is_graph = str(metadata.get("ls_integration")).startswith(("langgraph", "langchain_create"))
    is_part = span.name.startswith("Runnable") or span.name.endswith("Parser")
    if is_named_graph or is_graph or "thread_id" in metadata or (kind == "AGENT" and not is_part):
        return _agent(span, span.name)
    return []


def _openai_agents(span: Span, kind: str) -> list[Event]:
    """The workflow says when the run ended, and always OK. Its agents and turns say how."""
    error = error_of(span)
    if kind == "AGENT":
        called = first(span.attributes, "agent.name", "graph.node.id")
        return _agent(span, called, "sub_agent" if called and not error else "agent")
    if span.name != "turn":
        return [meanings.finish(span, "sub_agent")]
    return [*_refused_call(span), meanings.finish(span, "agent")] if error else []


def _smolagents(span: Span, kind: str) -> list[Event]:
    if kind == "CHAIN":
        # The run ends with this error, and the instrumentation then never ends its span.
        is_fatal = (error_of(span) or "").startswith("AgentGenerationError")
        return [meanings.finish(span, "agent")] if is_fatal else _refused_call(span)
    events = _agent(span, span.name.removesuffix(".run"), "agent")
    limit = span.attributes.get("smolagents.max_steps")
    if isinstance(events[1], RunFinished) and type(limit) is int and 0 <= limit <= MAX_TOKENS:
        events[1].max_turns = limit
    return events


def _refused_call(span: Span) -> list[Event]:
    tool = unknown_tools.named_in(error_of(span) or "")
    return [meanings.unknown_tool(span, tool)] if tool else []
