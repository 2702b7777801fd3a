"""What an agent can tell Keelwatch. Every wire format is translated into these types."""

from datetime import datetime
from typing import Annotated, Any, ClassVar, Literal, TypeAlias, get_args

from msgspec import Meta, Struct

MAX_NAME_LENGTH = 256
MAX_LABELS = 64
MAX_LABEL_LENGTH = 1024
MAX_DOLLARS = 10**5
MAX_TOKENS = 10**9
MAX_MILLISECONDS = 10**10

Name = Annotated[str, Meta(max_length=MAX_NAME_LENGTH)]
RequiredName = Annotated[str, Meta(min_length=1, max_length=MAX_NAME_LENGTH)]
Identifier = Name | Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
LabelValue = (
    Annotated[str, Meta(max_length=MAX_LABEL_LENGTH)]
    | bool
    | Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
    | float
)
Labels = Annotated[dict[Name, LabelValue | None], Meta(max_length=MAX_LABELS)]
Tokens = Annotated[int, Meta(ge=0, le=MAX_TOKENS)]
Milliseconds = Annotated[float, Meta(ge=0, le=MAX_MILLISECONDS)]
Dollars = Annotated[float, Meta(ge=0, le=MAX_DOLLARS)]

Reporter = Annotated[
    Name | None, Meta(description="The instrumentation. A call that two report counts once.")
]

FinishStatus = Literal["completed", "failed", "killed", "cancelled"]
FinishScope = Literal["run", "root", "agent", "sub_agent", "trace"]


class BaseEvent(Struct, tag_field="type", kw_only=True, omit_defaults=True, gc=False):
    """The fields that every event has."""

    # Fields that hold any JSON and are stored apart from the event.
    content_fields: ClassVar[tuple[str, ...]] = ()
    # Free text that stays with the event.
    text_field: ClassVar[str | None] = None

    run_id: Annotated[RequiredName, Meta(description="One task, or one turn of a conversation.")]
    id: Annotated[
        Identifier | None, Meta(description="Unique within the run. It makes resending safe.")
    ] = None
    time: Annotated[
        float | Annotated[datetime, Meta(tz=True)] | None,
        Meta(description="RFC 3339 or Unix seconds; for a call, its end. Default: on arrival."),
    ] = None
    agent: Annotated[Name | None, Meta(description="The agent or sub-agent at work.")] = None
    service: Annotated[
        Name | None, Meta(description="What gets deployed and paged for. Default: the agent.")
    ] = None
    release: Annotated[Name | None, Meta(description="The version of the service.")] = None
    environment: Annotated[Name | None, Meta(description="Such as production or staging.")] = None
    session_id: Annotated[Name | None, Meta(description="Ties turns together.")] = None
    parent_run_id: Annotated[
        Name | None, Meta(description="Marks a child run, which rates leave out.")
    ] = None
    labels: Annotated[Labels | None, Meta(description="Facts that rules can match on.")] = None


class RunStarted(BaseEvent, tag="run_started", kw_only=True):
    """The run began. Optional: a run starts with its first event of any type."""

    content_fields = ("input",)

    input: Any = None


class ToolStarted(BaseEvent, tag="tool_started", kw_only=True):
    """A tool call began. Optional, so that a call that hangs can be seen."""

    content_fields = ("args",)

    tool: RequiredName
    call_id: Identifier | None = None
    args: Any = None


class Step(BaseEvent, kw_only=True):
    """A tool call, made or denied."""

    tool: RequiredName
    call_id: Identifier | None = None
    args: Any = None
    digest: Annotated[
        Annotated[bytes, Meta(min_length=8, max_length=256)] | None,
        Meta(description="Set by Keelwatch: stands in for the content in loop detection."),
    ] = None


class ToolCall(Step, tag="tool_call", kw_only=True):
    """A tool call ended. Loops can only be seen in calls with args, and a result or an error."""

    content_fields = ("args", "result")
    text_field = "error"

    result: Any = None
    duration_ms: Milliseconds | None = None
    error: str | None = None
    server: Annotated[Name | None, Meta(description="The MCP server of the tool.")] = None
    allowed_by: Annotated[Name | None, Meta(description="The constraint decision behind it.")] = (
        None
    )
    span_id: Annotated[
        Name | None, Meta(description="What a sub-agent that it ran names as its parent_id.")
    ] = None
    reporter: Reporter = None


class ToolDenied(Step, tag="tool_denied", kw_only=True):
    """A tool call was refused before it ran."""

    content_fields = ("args",)
    text_field = "reason"

    reason: str | None = None
    by: Literal["constraint", "verifier", "unknown_tool"] = "constraint"


class Metered(BaseEvent, kw_only=True):
    """Use of a model. Without cost_usd, Keelwatch works it out from the model's price."""

    model: Name | None = None
    provider: Annotated[Name | None, Meta(description="Who sells the model, for its price.")] = None
    input_tokens: Tokens | None = None
    output_tokens: Tokens | None = None
    cache_read_tokens: Tokens | None = None
    cache_write_tokens: Tokens | None = None
    cost_usd: Dollars | None = None


class ModelCall(Metered, tag="model_call", kw_only=True):
    """A model call ended. input_tokens includes the cached ones."""

    content_fields = ("input", "output")
    text_field = "error"

    duration_ms: Milliseconds | None = None
    error: str | None = None
    input: Any = None
    output: Any = None
    reporter: Reporter = None


class Usage(Metered, tag="usage", kw_only=True):
    """Running totals. They count only in a run whose model calls carry no usage."""

    source: Annotated[
        Name, Meta(description="Whose totals they are. The highest of each source are added up.")
    ] = ""
    parent_id: Annotated[
        Name | None,
        Meta(description="Sources are added up by parent, and only the highest sum counts."),
    ] = None


class Message(BaseEvent, tag="message", kw_only=True):
    """Content that is reported apart from its call, such as in a log record."""

    content_fields = ("input", "output", "args", "result")

    input: Any = None
    output: Any = None
    tool: Name | None = None
    call_id: Identifier | None = None
    args: Any = None
    result: Any = None
    args_hash: Annotated[
        Name | None, Meta(description="Once a call_id has both hashes, loop detection sees it.")
    ] = None
    result_hash: Name | None = None


class Score(BaseEvent, tag="score", kw_only=True):
    """A judgement of the run: self_consistency, progress, or a name of your own."""

    text_field = "reason"

    name: RequiredName
    value: Annotated[float, Meta(ge=-(10**15), le=10**15)]
    reason: str | None = None


class Waiting(BaseEvent, tag="waiting", kw_only=True):
    """The run waits on a person until its next event other than a heartbeat."""

    suspended: Annotated[
        bool,
        Meta(description="It waits until its next model call, or a later run of its session."),
    ] = False


class Heartbeat(BaseEvent, tag="heartbeat", kw_only=True):
    """The agent is alive. This postpones `lost` and does not reset idle time."""


class ActionResult(BaseEvent, tag="action_result", kw_only=True):
    """What the agent did with a directive."""

    text_field = "detail"

    directive_id: RequiredName
    status: Literal["applied", "failed", "declined"]
    detail: str | None = None


class RuleFired(BaseEvent, tag="rule_fired", kw_only=True):
    """A check inside the agent fired, such as a budget or a constraint. It opens an incident."""

    text_field = "cause"

    rule: RequiredName
    severity: Literal["info", "warning", "major", "critical"] = "major"
    cause: Annotated[
        str | None, Meta(description="Names and numbers only: it is sent to outside services.")
    ] = None
    tool: Name | None = None
    occurrence: Annotated[int, Meta(ge=1, le=10**9)] = 1
    step: Annotated[int, Meta(ge=0, le=10**9)] | None = None
    page: Literal["always", "if_unhandled"] = "always"
    actions: Annotated[
        tuple[RequiredName, ...],
        Meta(max_length=16, description="What the agent is doing about it."),
    ] = ()


class RunFinished(BaseEvent, tag="run_finished", kw_only=True):
    """The run ended. Hitting a step limit is `failed` with the reason `step_limit`."""

    content_fields = ("output",)
    text_field = "reason"

    status: FinishStatus
    reason: str | None = None
    user_verified: bool | None = None
    output: Any = None
    scope: Annotated[
        FinishScope,
        Meta(
            description="What ended. `run` is final. `root` is an outermost agent, and yields to a "
            "pause. `agent` may be a sub-agent, and yields to later calls too. `sub_agent` ends "
            "nothing. `trace` ends a run that exists and has no other end."
        ),
    ] = "run"
    parent_id: Annotated[
        Name | None, Meta(description="The span_id of the tool call that ran this agent, if any.")
    ] = None
    max_turns: Annotated[
        Tokens | None,
        Meta(description="Past this many model calls, a run with no other end hit a step limit."),
    ] = None


class Feedback(BaseEvent, tag="feedback", kw_only=True):
    """A person's verdict on the run, at any later time."""

    user_verified: bool


Event: TypeAlias = (
    RunStarted
    | ToolStarted
    | ToolCall
    | ToolDenied
    | ModelCall
    | Usage
    | Message
    | Score
    | Waiting
    | Heartbeat
    | ActionResult
    | RuleFired
    | RunFinished
    | Feedback
)
CONTENT_FIELDS = {field for kind in get_args(Event) for field in kind.content_fields}


def seconds(event: BaseEvent) -> float:
    """When the event happened. Only for admitted events, whose time is always Unix seconds."""
    return event.time  # type: ignore[return-value]
