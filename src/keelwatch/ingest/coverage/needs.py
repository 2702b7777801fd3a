"""What each signal needs from an agent, and what to do about each thing that is missing."""

from collections.abc import Callable, Iterator
from enum import IntEnum
from typing import NamedTuple

from keelwatch.rules.checker import definition, measured, signals_in
from keelwatch.rules.run_signals import RunSignal
from keelwatch.rules.syntax import Binary, Node, Signal
from keelwatch.runs.events import Metered, ModelCall, Step, ToolCall

SCORE = "score:"


class Supply(IntEnum):
    NONE = 0
    SOME = 1
    ALL = 2


class Advice(NamedTuple):
    problem: str
    fix: str


ADVICE = {
    "tool_calls": Advice(
        "No tool calls are reported",
        "Instrument the agent framework, not only the model client, or send tool_call events.",
    ),
    "model_calls": Advice(
        "No model calls are reported",
        "Instrument the model client, or report each call with run.model_call().",
    ),
    "tool_content": Advice(
        "Tool calls come without their arguments and results, so a loop cannot be told from work",
        "Turn on content capture in the instrumentation (docs/frameworks.md has each switch). "
        "To keep content private, use the SDK with send_content=False: it sends only hashes.",
    ),
    "tool_starts": Advice(
        "A tool call is reported only once it ends, so one that hangs is not seen",
        "Use the SDK, or send tool_started events. A rule on idle_time works without them.",
    ),
    "tokens": Advice(
        "Model calls come without token counts",
        "Send input_tokens and output_tokens. A streamed call may need usage turned on.",
    ),
    "prices": Advice(
        "Model calls have no known price, so their cost is unknown",
        "Add the model under `prices` in the configuration, or send cost_usd.",
    ),
    "verdicts": Advice(
        "No run carries a user's verdict",
        "Send feedback events, or set keelwatch.user_verified on a span.",
    ),
    "denials": Advice(
        "Nothing reports the calls that were blocked",
        "Enforce constraints with the SDK, or send tool_denied events.",
    ),
    "unknown_tools": Advice(
        "Many frameworks show a call of a tool that does not exist only in the model's messages",
        "Turn on content capture in the instrumentation, or use one of the SDK's adapters.",
    ),
    "all_traces": Advice(
        "Traces are sampled, so rules see only some runs and totals are too low",
        "Send to Keelwatch from a pipeline with no sampler (docs/frameworks.md has one).",
    ),
    "directives": Advice(
        "The agent only exports telemetry, so no action reaches it. A kill pages a person instead",
        "Use the SDK or one of its adapters, which carry out actions inside the agent.",
    ),
}


def advice_on(need: str) -> Advice:
    if not need.startswith(SCORE):
        return ADVICE[need]
    return Advice(
        f"No {need.removeprefix(SCORE)} scores are reported",
        "Call run.score(), or emit gen_ai.evaluation.result events with that name.",
    )


def needs_of(signal: Signal) -> Iterator[str]:
    signal, meaning = measured(signal), definition(signal)
    if isinstance(meaning, RunSignal):
        source = meaning.moved_by[0] if len(meaning.moved_by) == 1 or meaning.needs else None
        is_tool, is_model = source in (Step, ToolCall), source in (ModelCall, Metered)
    else:
        is_tool, is_model = meaning.source == "tool", meaning.source == "model"
    if is_tool:
        yield "tool_calls"
    if signal.name == "unknown_tool_calls":
        yield "unknown_tools"
    if is_model and not meaning.needs:
        yield "model_calls"
    if meaning.needs == "scores":
        yield f"{SCORE}{signal.argument or signal.name.removesuffix('_score')}"
    elif meaning.needs:
        yield meaning.needs


def supply_for(node: Node, supply_of: Callable[[str], Supply]) -> Supply:
    """How often the condition has what it takes to be true."""
    if isinstance(node, Binary) and node.operator in ("and", "or"):
        sides = (supply_for(node.left, supply_of), supply_for(node.right, supply_of))
        if node.operator == "or" and max(sides) > min(sides):
            return Supply.SOME
        return min(sides)
    needs = (need for signal in signals_in(node) for need in needs_of(signal))
    return min(map(supply_of, needs), default=Supply.ALL)
