"""LangGraph: `create_agent(..., middleware=[Guard(watch)])`, run inside `watch.run()`."""

from collections.abc import Callable, Mapping
from typing import Any

from langchain.agents.middleware import AgentMiddleware
from langchain.chat_models import init_chat_model
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import HumanMessage, ToolMessage
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt import ToolNode

from keelwatch.sdk.adapters.common import ToolError, counting_model_call, guarded_call
from keelwatch.sdk.client import Client
from keelwatch.sdk.errors import CallBlocked, ToolTimeout
from keelwatch.sdk.run import current_run
from keelwatch.sdk.sync_async import AWAITING, BLOCKING, Mode, in_mode, run_sync
from keelwatch.sdk.usage import read_usage

Handler = Callable[[Any], Any]


class Guard(AgentMiddleware):
    """`models` names the models for `switch_model`, beside those that LangChain knows by name."""

    def __init__(self, watch: Client, models: Mapping[str, BaseChatModel] | None = None) -> None:
        self._watch = watch
        self._models = models or {}

    def tool_node(self, tools: list[Any], **options: Any) -> ToolNode:
        """A guarded ToolNode, for a graph that is built by hand."""
        return ToolNode(
            tools,
            wrap_tool_call=self.wrap_tool_call,
            awrap_tool_call=self.awrap_tool_call,
            **options,
        )

    def wrap_model_call(self, request: Any, handler: Handler) -> Any:
        return run_sync(self._call_model(BLOCKING, request, handler))

    async def awrap_model_call(self, request: Any, handler: Handler) -> Any:
        return await self._call_model(AWAITING, request, handler)

    def wrap_tool_call(self, request: Any, handler: Handler) -> Any:
        return run_sync(self._call_tool(BLOCKING, request, handler))

    async def awrap_tool_call(self, request: Any, handler: Handler) -> Any:
        return await self._call_tool(AWAITING, request, handler)

    async def _call_model(self, mode: Mode, request: Any, handler: Handler) -> Any:
        run = current_run()
        if run is None:
            return await mode.call(lambda: handler(request))
        await run.steps.slow_actions.carry_out_due(mode)
        model = run.switched_model(lambda name: self._models.get(name) or init_chat_model(name))
        request = request.override(
            model=model or request.model,
            messages=[*request.messages, *map(HumanMessage, run.take_nudges())],
        )
        name = getattr(request.model, "model_name", None) or getattr(request.model, "model", None)
        with counting_model_call(run, name) as turn:
            response = await mode.call(lambda: handler(request))
            turn.usage = read_usage(response.result[0])
        return response

    async def _call_tool(self, mode: Mode, request: Any, handler: Handler) -> Any:
        call, run = request.tool_call, current_run()
        if request.tool is None:
            if run:
                run.unknown_tool(call["name"], call["args"])
            return await mode.call(lambda: handler(request))

        replies = []

        async def attempt() -> Any:
            """The message's own id differs each time, so only its content is the result."""
            reply = await mode.call(lambda: handler(request))
            if isinstance(reply, ToolMessage) and reply.status == "error":
                raise ToolError(reply.content, reply)
            replies.append(reply)
            return _content_of(reply)

        def as_message(content: object, status: str) -> ToolMessage:
            return ToolMessage(
                str(content), name=call["name"], tool_call_id=call["id"], status=status
            )

        work = in_mode(mode, attempt)
        try:
            result = await guarded_call(
                self._watch, mode, call["name"], call["args"], work, (GraphBubbleUp,)
            )
        except ToolError as error:
            return error.result
        except (CallBlocked, ToolTimeout) as refusal:
            return as_message(refusal, "error")
        return replies[-1] if replies else as_message(result, "success")


def _content_of(reply: Any) -> Any:
    if isinstance(reply, ToolMessage):
        return reply.content
    update = getattr(reply, "update", None)  # A Command.
    if isinstance(update, dict) and isinstance(update.get("messages"), list):
        contents = [getattr(message, "content", message) for message in update["messages"]]
        return {"update": update | {"messages": contents}, "goto": reply.goto}
    return reply
