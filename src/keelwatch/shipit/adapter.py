"""Reports a shipit-agent's runs through the SDK, from the events that the agent emits anyway."""

import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, closing, contextmanager
from time import time
from types import SimpleNamespace
from typing import Any, TypeVar

from keelwatch.runs.events import BaseEvent, Event, ModelCall, RunFinished, RunStarted
from keelwatch.sdk.client import Client
from keelwatch.sdk.run import Run, current_run
from keelwatch.sdk.values import as_json, as_name, as_text
from keelwatch.shipit.stream import Stream

log = logging.getLogger("keelwatch")

Agent = TypeVar("Agent")


def report(agent: Agent, watch: Client | None = None) -> Agent:
    """Make each `run`, `run_async`, `stream` and `astream` of the agent a run. Returns the agent.

    A trace store alone would not do: a run that raises tells it nothing.
    """
    target: Any = agent
    store = target.trace_store = _TraceStore(watch or Client(target.name), target.trace_store)

    class Reported(type(target)):  # type: ignore[misc]
        __slots__ = ()

        def run(self, user_prompt: str, *args: Any, **options: Any) -> Any:
            with store.reporting(self, user_prompt):
                return super().run(user_prompt, *args, **options)

        async def run_async(self, user_prompt: str, *args: Any, **options: Any) -> Any:
            with store.reporting(self, user_prompt):
                return await super().run_async(user_prompt, *args, **options)

        def stream(self, user_prompt: str, *args: Any, **options: Any) -> Iterator[Any]:
            events = super().stream(user_prompt, *args, **options)
            with store.reporting(self, user_prompt) as feed, closing(events):
                yield from map(feed.pass_on, events)

        async def astream(self, user_prompt: str, *args: Any, **options: Any) -> AsyncIterator[Any]:
            with store.reporting(self, user_prompt) as feed:
                async with aclosing(super().astream(user_prompt, *args, **options)) as events:
                    async for event in events:
                        yield event
                feed.run.check()
                feed.fail("Error", "astream() ended early, and does not say why")

    target.__class__ = Reported
    return agent


class _Feed:
    """Passes the events of one call of the agent to its run."""

    def __init__(self, agent: Any, run: Run) -> None:
        self.agent = agent
        self.run = run
        self._has_ended = False
        self._stream = Stream(model=as_name(getattr(agent.llm, "model", None)))

    def take(self, event: Any) -> None:
        try:
            for each in self._stream.read(
                event.type, event.message, event.payload, event.timestamp
            ):
                self._record(each)
        except Exception:
            log.exception("Keelwatch could not report a %s event", event.type)

    def pass_on(self, event: Any) -> Any:
        if event.type == "run_failed":  # It appears in the stream only.
            self.run.check()
            self.take(event)
        return event

    def fail(self, kind: str, error: str) -> None:
        """For a run that stopped with no event to say so."""
        if not self._has_ended:
            failure = {"error_type": kind, "error": error}
            self.take(
                SimpleNamespace(type="run_failed", message="", payload=failure, timestamp=time())
            )

    def _record(self, event: Event) -> None:
        if isinstance(event, RunFinished) and event.scope != "sub_agent":
            self._has_ended, self.run.output = True, event.output
            if event.status != "completed":
                self.run.fail(event.reason or event.status)
        elif isinstance(event, ModelCall):
            self.run.model_call(**_own_fields(event))
        elif not isinstance(event, RunStarted):
            self.run.steps.live.record(type(event), **_own_fields(event))


class _TraceStore:
    """shipit-agent's TraceStore protocol. The store that the agent had still gets every event."""

    def __init__(self, watch: Client, former: Any) -> None:
        self._watch = watch
        self._former = former
        self._by_run: dict[Run | None, _Feed] = {}
        # Parallel tools emit from threads that may not know the current run.
        self._by_id: dict[str, _Feed] = {}

    @contextmanager
    def reporting(self, agent: Any, prompt: str) -> Iterator[_Feed]:
        if (feed := self._by_run.get(current_run())) and feed.agent is agent:
            yield feed  # One of the agent's methods is calling another.
            return
        with self._watch.run(input=prompt, agent=agent.name, session_id=agent.session_id) as run:
            feed = self._by_run[run] = _Feed(agent, run)
            try:
                yield feed
            except Exception as error:
                feed.fail(type(error).__name__, str(error))
                raise
            finally:
                del self._by_run[run]
                for run_id, owner in self._by_id.copy().items():
                    if owner is feed:
                        del self._by_id[run_id]

    def append_event(self, trace_id: str, event: Any, metadata: Any = None) -> None:
        if self._former:
            self._former.append_event(trace_id, event, metadata=metadata)
        run_id = event.payload.get("run_id")
        current = self._by_run.get(current_run())
        if event.type == "run_started" and run_id and current:
            self._by_id[run_id] = current
        if feed := self._by_id.get(run_id) if run_id else current:
            feed.take(event)
            if event.type == "step_started":
                feed.run.check()

    def load(self, trace_id: str) -> Any:
        return self._former.load(trace_id) if self._former else None


def _own_fields(event: Event) -> dict[str, Any]:
    given = {
        name: value
        for name in event.__struct_fields__
        if name not in BaseEvent.__struct_fields__ and (value := getattr(event, name)) is not None
    }
    for name, value in given.items():
        if name in event.content_fields:
            given[name] = as_json(value)
        elif isinstance(value, str):
            given[name] = as_text(value)
    return given
