"""One scripted agent in each framework, behind its adapter.

A model is a `Script`. Each turn costs 100 tokens in, 40 of them cached, and 10 out.
"""

import asyncio
import json
from itertools import count

_ids = (f"call_{number}" for number in count())


class Script:
    """Makes the given calls or raises the given errors, one a turn, and then says "done"."""

    def __init__(self, *calls, name="gpt-4o"):
        self.name, self.heard, self._calls = name, [], iter(calls)

    def turn(self, messages):
        self.heard.append(str(messages))
        if isinstance(call := next(self._calls, None), Exception):
            raise call
        return call


def pydantic_ai(watch, tools, script, spare):
    from pydantic_ai import Agent
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel
    from pydantic_ai.usage import RequestUsage

    from keelwatch.sdk.adapters.pydantic_ai import Guard

    def model(script):
        def answer(messages, _):
            call = script.turn(messages)
            usage = RequestUsage(input_tokens=100, output_tokens=10, cache_read_tokens=40)
            return ModelResponse([ToolCallPart(*call) if call else TextPart("done")], usage=usage)

        return FunctionModel(answer, model_name=script.name)

    guard = Guard(watch, {spare.name: model(spare)})
    agent = Agent(model(script), tools=tools, capabilities=[guard])
    return asyncio.run(agent.run("go")).output


def chat_model(script):
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.outputs import ChatGeneration, ChatResult

    class Scripted(BaseChatModel):
        model_name: str = script.name
        _llm_type = "scripted"

        def bind_tools(self, tools, **_):
            return self

        def _generate(self, messages, stop=None, run_manager=None, **_):
            call = script.turn(messages)
            calls = [{"name": call[0], "args": call[1], "id": next(_ids)}] if call else []
            usage = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
            usage["input_token_details"] = {"cache_read": 40}
            message = AIMessage("" if call else "done", tool_calls=calls, usage_metadata=usage)
            return ChatResult(generations=[ChatGeneration(message=message)])

    return Scripted()


def _graph(watch, tools, script, spare):
    from langchain.agents import create_agent

    from keelwatch.sdk.adapters.langgraph import Guard

    guard = Guard(watch, {spare.name: chat_model(spare)})
    return create_agent(chat_model(script), tools, middleware=[guard])


def langgraph(*parts):
    return _graph(*parts).invoke({"messages": ["go"]})["messages"][-1].content


def langgraph_async(*parts):
    return asyncio.run(_graph(*parts).ainvoke({"messages": ["go"]}))["messages"][-1].content


def agents_model(script):
    from agents import Model, ModelResponse, Usage
    from openai.types.responses import (
        ResponseFunctionToolCall,
        ResponseOutputMessage,
        ResponseOutputText,
    )

    class Scripted(Model):
        model = script.name

        async def get_response(self, system_instructions, input, *_, **__):  # noqa: A002
            if call := script.turn(input):
                item = ResponseFunctionToolCall(
                    type="function_call",
                    call_id=next(_ids),
                    name=call[0],
                    arguments=json.dumps(call[1]),
                )
            else:
                text = ResponseOutputText(type="output_text", text="done", annotations=[])
                item = ResponseOutputMessage(
                    id="m", type="message", role="assistant", status="completed", content=[text]
                )
            usage = Usage(requests=1, input_tokens=100, output_tokens=10)
            usage.input_tokens_details.cached_tokens = 40
            return ModelResponse([item], usage, None)

        def stream_response(self, *_, **__):
            raise NotImplementedError

    return Scripted()


def openai_agents(watch, tools, script, spare):
    from agents import Agent, function_tool

    from keelwatch.sdk.adapters.openai_agents import GuardedRunner

    agent = Agent("refund", model=agents_model(script), tools=[function_tool(t) for t in tools])
    runner = GuardedRunner(watch, {spare.name: agents_model(spare)})
    options = {"max_turns": 40, "run_config": {"tracing_disabled": True}}
    return asyncio.run(runner.run(agent, input="go", **options)).final_output


def _shipit(watch, tools, script, spare):
    from shipit_agent import Agent, FunctionTool
    from shipit_agent.llms.base import LLMResponse
    from shipit_agent.models import ToolCall

    from keelwatch.sdk.adapters.shipit import guard

    class Scripted:
        def __init__(self, script):
            self.model, self._script = script.name, script

        def complete(self, *, messages, tools=None, system_prompt=None, metadata=None):
            call = self._script.turn(messages)
            usage = {"prompt_tokens": 60, "completion_tokens": 10, "cache_read_input_tokens": 40}
            calls = [ToolCall(*call)] if call else []
            return LLMResponse("" if call else "done", calls, usage=usage)

    agent = Agent(
        llm=Scripted(script),
        tools=[FunctionTool.from_callable(tool) for tool in tools],
        max_iterations=40,
        observability=False,
        auto_use_skills=False,
        auto_project_memory=False,
        auto_project_skills=False,
        auto_project_rules=False,
    )
    return guard(watch, agent, {spare.name: Scripted(spare)})


def shipit(*parts):
    return _shipit(*parts).run("go").output


def shipit_async(*parts):
    return asyncio.run(_shipit(*parts).run_async("go")).output


FRAMEWORKS = {
    pydantic_ai: "pydantic_ai",
    langgraph: "langchain",
    langgraph_async: "langchain",
    openai_agents: "agents",
    shipit: "shipit_agent",
    shipit_async: "shipit_agent",
}
