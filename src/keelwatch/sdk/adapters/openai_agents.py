"""OpenAI Agents: `GuardedRunner(watch)` in place of `Runner`, inside `watch.run()`."""

# ruff: noqa: A002 (`input` is the name that Runner gives it)

import inspect
import json
from asyncio import Task
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import replace
from time import perf_counter
from typing import Any

from agents import (
    Agent,
    AgentHooks,
    AgentsException,
    FunctionTool,
    Handoff,
    Model,
    RunConfig,
    Runner,
    RunResult,
    RunResultStreaming,
)
from agents.models import get_default_model
from agents.run_config import CallModelData, ModelInputData
from agents.tool import (
    maybe_invoke_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)

from keelwatch.sdk.adapters.common import guarded_call
from keelwatch.sdk.client import Client
from keelwatch.sdk.errors import CallBlocked, RunKilled, ToolTimeout
from keelwatch.sdk.run import current_run
from keelwatch.sdk.sync_async import AWAITING


class GuardedRunner:
    """`models` names the models for `switch_model`, beside those of the run's model provider."""

    def __init__(self, watch: Client, models: Mapping[str, Model] | None = None) -> None:
        self._watch = watch
        self._models = models or {}

    async def run(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        with self._guarding(options) as agents:
            return await Runner.run(agents.copy_of(starting_agent), input, **options)

    def run_sync(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        with self._guarding(options) as agents:
            return Runner.run_sync(agents.copy_of(starting_agent), input, **options)

    def run_streamed(
        self, starting_agent: Agent[Any], input: Any, **options: Any
    ) -> RunResultStreaming:
        with self._guarding(options) as agents:
            result = Runner.run_streamed(agents.copy_of(starting_agent), input, **options)

        def note_ending(task: Task[Any]) -> None:
            if not task.cancelled():
                agents.note_failure(task.exception())

        if result.run_loop_task:
            result.run_loop_task.add_done_callback(note_ending)
        return result

    @contextmanager
    def _guarding(self, options: dict[str, Any]) -> Iterator["_GuardedAgents"]:
        """Puts a guarded `run_config` in the options."""
        given = options.get("run_config") or {}
        config = RunConfig(**given) if isinstance(given, dict) else given
        agents = _GuardedAgents(self._watch, self._models, config)
        options["run_config"] = replace(
            config, model=None, call_model_input_filter=agents.before_model
        )
        try:
            yield agents
        except Exception as error:
            agents.note_failure(error)
            raise


class _GuardedAgents:
    """Guarded copies of the agents of one run, so that a switch of model touches no other run."""

    def __init__(self, watch: Client, models: Mapping[str, Model], config: RunConfig) -> None:
        self._watch, self._models, self._config = watch, models, config
        self._model = config.model
        self._copies: dict[int, Agent[Any]] = {}
        # `json_tool_call` is how some providers give structured output.
        self._known_tools = {"json_tool_call"}
        # The agent whose model is being called, and since when.
        self._turn: tuple[Agent[Any], float] | None = None

    def copy_of(self, agent: Agent[Any]) -> Agent[Any]:
        original: Agent[Any] = getattr(agent, "keelwatch_original", agent)  # A run's last_agent.
        if id(original) in self._copies:
            return self._copies[id(original)]
        twin = self._copies[id(original)] = copy(original)

        async def get_all_tools(*args: Any, **kwargs: Any) -> list[Any]:
            tools = await type(original).get_all_tools(twin, *args, **kwargs)
            self._known_tools.update(tool.name for tool in tools)
            return [self._guard(tool) if isinstance(tool, FunctionTool) else tool for tool in tools]

        vars(twin).update(keelwatch_original=original, get_all_tools=get_all_tools)
        twin.model = self._model or original.model
        twin.hooks = _Hooks(self, original.hooks or AgentHooks())  # type: ignore[assignment]
        twin.handoffs = [self._follow(target) for target in original.handoffs]
        self._switch_model()
        return twin

    def _follow(self, target: Any) -> Any:
        if not isinstance(target, Handoff):
            self._known_tools.add(Handoff.default_tool_name(target))
            return self.copy_of(target)
        self._known_tools.add(target.tool_name)

        async def hand_over(*args: Any) -> Agent[Any]:
            return self.copy_of(await target.on_invoke_handoff(*args))

        followed = copy(target)
        followed.on_invoke_handoff = hand_over
        return followed

    def _guard(self, tool: FunctionTool) -> FunctionTool:
        # The tool would turn its own exceptions into text before we could count or retry them.
        raising = set_function_tool_failure_error_function(copy(tool), None)

        async def invoke(context: Any, arguments: str) -> Any:
            try:
                return await guarded_call(
                    self._watch,
                    AWAITING,
                    tool.name,
                    _parsed(arguments),
                    lambda: raising.on_invoke_tool(context, arguments),
                )
            except (CallBlocked, ToolTimeout) as refusal:
                return str(refusal)
            except Exception as error:
                text = await maybe_invoke_function_tool_failure_error_function(
                    function_tool=tool, context=context, error=error
                )
                if text is None:
                    raise
                return text
            finally:
                self._switch_model()

        guarded = copy(tool)
        guarded.on_invoke_tool = invoke
        return guarded

    def _switch_model(self) -> None:
        """Between turns: by the time a turn's hooks run, its model has been chosen."""
        run, provider = current_run(), self._config.model_provider
        if run and (
            model := run.switched_model(lambda n: self._models.get(n) or provider.get_model(n))
        ):
            self._model = model
            for agent in self._copies.values():
                agent.model = model

    async def before_model(self, call: CallModelData[Any]) -> ModelInputData:
        own_filter = self._config.call_model_input_filter
        filtered = own_filter(call) if own_filter else call.model_data
        data = await filtered if inspect.isawaitable(filtered) else filtered
        if run := current_run():
            await run.acheck()
            nudges: list[Any] = [{"role": "user", "content": text} for text in run.take_nudges()]
            data = replace(data, input=[*data.input, *nudges])
        self._turn = call.agent, perf_counter()
        return data

    def after_model(self, response: Any) -> None:
        self._end_turn(response, None)
        if run := current_run():
            for item in response.output:
                if item.type == "function_call" and item.name not in self._known_tools:
                    run.unknown_tool(item.name, _parsed(item.arguments))

    def note_failure(self, error: BaseException | None) -> None:
        """No hook tells of a model call that fails: it ends the framework's run in mid-turn."""
        if isinstance(error, Exception) and not isinstance(error, AgentsException):
            with suppress(RunKilled):  # The end of the run's block raises it again.
                self._end_turn(None, error)

    def _end_turn(self, response: object, error: Exception | None) -> None:
        turn, self._turn = self._turn, None
        if turn and (run := current_run()):
            agent, began = turn
            model, duration_ms = agent.model or get_default_model(), (perf_counter() - began) * 1000
            name = model if isinstance(model, str) else getattr(model, "model", None)
            run.model_call(response, model=name, duration_ms=duration_ms, error=error)


class _Hooks:
    """The agent's own hooks, with model calls counted."""

    def __init__(self, agents: _GuardedAgents, own: Any) -> None:
        self._agents, self._own = agents, own

    def __getattr__(self, name: str) -> Any:
        return getattr(self._own, name)

    async def on_llm_end(self, context: Any, agent: Agent[Any], response: object) -> None:
        await self._own.on_llm_end(context, agent, response)
        self._agents.after_model(response)


def _parsed(arguments: str) -> dict[str, Any]:
    try:
        parsed = json.loads(arguments or "{}")
    except (ValueError, RecursionError):
        parsed = None
    return parsed if isinstance(parsed, dict) else {"input": arguments}
