"""pydantic-ai: `Agent(..., capabilities=[Guard(watch)])`, run inside `watch.run()`."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.capabilities import AbstractCapability, WrapModelRequestHandler
from pydantic_ai.exceptions import ApprovalRequired, CallDeferred, SkipToolExecution, ToolFailed
from pydantic_ai.messages import ModelResponse, ToolCallPart
from pydantic_ai.models import Model, ModelRequestContext, infer_model

from keelwatch.sdk.adapters.common import counting_model_call, guarded_call
from keelwatch.sdk.client import Client
from keelwatch.sdk.errors import CallBlocked, ToolTimeout
from keelwatch.sdk.run import current_run
from keelwatch.sdk.sync_async import AWAITING

_CONTROL_FLOW = (ApprovalRequired, CallDeferred, SkipToolExecution)


@dataclass
class Guard(AbstractCapability[Any]):
    """`models` names the models for `switch_model`, beside those that pydantic-ai knows by name."""

    watch: Client
    models: Mapping[str, Model] = field(default_factory=dict)

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        if run := current_run():
            for nudge in run.take_nudges():
                ctx.enqueue(nudge)
        return request_context

    async def wrap_model_request(
        self,
        ctx: RunContext[Any],
        *,
        request_context: ModelRequestContext,
        handler: WrapModelRequestHandler,
    ) -> ModelResponse:
        run = current_run()
        if run is None:
            return await handler(request_context)
        await run.acheck()
        if model := run.switched_model(lambda name: self.models.get(name) or infer_model(name)):
            request_context = replace(request_context, model=model, model_id=None)
        with counting_model_call(run, request_context.model.model_name) as turn:
            response = await handler(request_context)
            kinds = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
            turn.usage = {kind: getattr(response.usage, kind) for kind in kinds}
        offered = request_context.model_request_parameters
        known = {tool.name for tool in (*offered.function_tools, *offered.output_tools)}
        for call in response.tool_calls:
            if call.tool_name not in known:
                run.unknown_tool(call.tool_name, call.args)
        return response

    async def on_model_request_error(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, error: Exception
    ) -> ModelResponse:
        """With this hook a stream opens inside `wrap_model_request`, which counts its failure."""
        raise error

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: Any, args: Any, handler: Any
    ) -> Any:
        try:
            return await guarded_call(
                self.watch,
                AWAITING,
                call.tool_name,
                dict(args),
                lambda: handler(args),
                _CONTROL_FLOW,
            )
        except (CallBlocked, ToolTimeout) as refusal:
            raise ToolFailed(str(refusal)) from refusal
