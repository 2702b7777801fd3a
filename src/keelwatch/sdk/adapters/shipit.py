"""shipit-agent: `agent = guard(watch, agent)`, run inside `watch.run()`."""

import asyncio
from collections.abc import AsyncIterable, Callable, Iterator, Mapping
from functools import partial, wraps
from itertools import takewhile
from typing import Any

from shipit_agent import Agent
from shipit_agent.llms.base import accepts_kwarg
from shipit_agent.llms.usage import input_token_counts
from shipit_agent.models import Message
from shipit_agent.tools.base import ToolOutput

from keelwatch.sdk.adapters.common import ToolError, counting_model_call, guarded_call
from keelwatch.sdk.client import Client
from keelwatch.sdk.errors import CallBlocked, ToolTimeout
from keelwatch.sdk.run import current_run
from keelwatch.sdk.sync_async import AWAITING, BLOCKING, Mode, in_mode, run_sync


def guard(watch: Client, agent: Agent, models: Mapping[str, Any] | None = None) -> Agent:
    """A guarded copy of the agent. `models` names the LLMs for `switch_model`."""
    return agent.clone(
        llm=_Llm(agent.llm, models or {}),
        tools=[_Tool(tool, watch) for tool in agent.tools],
        mcps=[_Server(server, watch) for server in agent.mcps],
    )


class _Proxy:
    def __init__(self, original: Any) -> None:
        self._original = original

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)


class _Server(_Proxy):
    def __init__(self, server: Any, watch: Client) -> None:
        super().__init__(server)
        self._watch = watch

    def discover_tools(self) -> list[Any]:
        return [_Tool(tool, self._watch) for tool in self._original.discover_tools()]


class _Tool(_Proxy):
    def __init__(self, tool: Any, watch: Client) -> None:
        super().__init__(tool)
        self._watch = watch

    def run(self, context: Any, /, **args: Any) -> Any:
        return run_sync(self._call(BLOCKING, args, partial(self._original.run, context, **args)))

    async def arun(self, context: Any, /, **args: Any) -> Any:
        own = getattr(self._original, "arun", None) or getattr(self._original, "run_async", None)
        if own is None:
            return await asyncio.to_thread(self.run, context, **args)
        return await self._call(AWAITING, args, partial(own, context, **args))

    async def _call(self, mode: Mode, args: dict[str, Any], call: Callable[[], Any]) -> Any:
        outputs = []

        async def attempt() -> str:
            output = await AWAITING.call_back(call) if mode is AWAITING else call()
            if isinstance(output, AsyncIterable):
                output = [chunk async for chunk in output]
            elif isinstance(output, Iterator):  # Its work happens as it is read.
                output = list(output)
            chunks = output if isinstance(output, list) else [output]
            text = "".join(str(getattr(chunk, "text", chunk)) for chunk in chunks)
            facts = [getattr(chunk, "metadata", None) or {} for chunk in chunks]
            if any(fact.get("is_error") or fact.get("ok") is False for fact in facts):
                raise ToolError(text, output)
            outputs.append(output)
            return text

        work = in_mode(mode, attempt)
        try:
            result = await guarded_call(self._watch, mode, self._original.name, args, work)
        except ToolError as error:
            return error.result
        except (CallBlocked, ToolTimeout) as refusal:
            # Not raised: shipit-agent would answer a TimeoutError by making the call again.
            return ToolOutput(str(refusal), {"is_error": True})
        return outputs[-1] if outputs else ToolOutput(str(result))


class _Llm(_Proxy):
    # Without it, shipit-agent's async runtime calls `complete` on a thread.
    acomplete = None

    def __init__(self, llm: Any, models: Mapping[str, Any]) -> None:
        super().__init__(llm)
        self._models = models
        # shipit-agent reads the signature to see what it may pass.
        self.complete = wraps(llm.complete)(partial(self._complete))

    def _complete(self, **request: Any) -> Any:
        run = current_run()
        if run is None:
            return self._original.complete(**request)
        for name in _unknown_tools(request["messages"]):
            run.unknown_tool(name)
        run.check()
        llm = run.switched_model(self._models.__getitem__) or self._original
        nudges = [Message(role="user", content=text) for text in run.take_nudges()]
        request["messages"] = [*request["messages"], *nudges]
        with counting_model_call(run, getattr(llm, "model", None)) as turn:
            response = llm.complete(
                **{k: v for k, v in request.items() if accepts_kwarg(llm.complete, k)}
            )
            if response.usage:
                _, read, written, total = input_token_counts(response)
                turn.usage = {
                    "input_tokens": total,
                    "output_tokens": response.usage.get("completion_tokens"),
                    "cache_read_tokens": read,
                    "cache_write_tokens": written,
                }
        return response


def _unknown_tools(messages: list[Message]) -> list[str]:
    """Those of the model's last turn. The schemas would not tell: some tools load on demand."""
    replies = takewhile(lambda message: message.role != "assistant", reversed(messages))
    return [m.name or "" for m in replies if m.metadata.get("error") == "tool_not_registered"]
