"""Everything that is remembered about one run, in a size that its length does not change.

These structs are stored by position: add fields at the end, with a default.
"""

from math import inf
from typing import Literal

from msgspec import Struct

from keelwatch.runs.events import FinishStatus
from keelwatch.runs.progress import Progress

DEFAULT_SERVICE = "unknown"
DEFAULT_ENVIRONMENT = "default"
NANOS_PER_DOLLAR = 10**9
# Marks a run whose trace says that only a share of traces is kept.
SAMPLED_LABEL = "sampled"

Status = Literal["running", "waiting", "cancelled", "completed", "failed", "killed", "lost"]
# Only live runs open incidents and feed window rules.
Origin = Literal["live", "imported", "evaluation"]
# How an ended run counts. The first three are `completed`, split by the user's verdict.
Outcome = Literal["verified", "unverified", "rejected", "failed", "killed", "lost"]


class Finish(Struct, array_like=True, order=True, gc=False):
    at: float
    status: FinishStatus
    reason: str


class OpenCall(Struct, array_like=True, gc=False):
    tool: str
    started_at: float
    hung_at: float


class Totals(Struct, array_like=True, order=True, gc=False):
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    is_priced: bool
    cost_usd: float
    model: str
    at: float
    level: str = ""


class Half(Struct, array_like=True, gc=False):
    """A tool call of which only the arguments or only the result are known so far."""

    tool: str = ""
    args_hash: str | None = None
    result_hash: str | None = None
    budget: float | None = None


class Sighting(Struct, array_like=True, gc=False):
    """One instrumentation's view of a call. A model call has no tool."""

    reporter: str | None
    began_at: float
    ended_at: float
    tool: str | None
    input_tokens: int | None
    has_content: bool = False  # Of a tool call.


class Alert(Struct, array_like=True, frozen=True, gc=False):
    """Where one rule stands for one run or one service."""

    phase: Literal["ok", "pending", "firing"] = "ok"
    since: float = 0.0
    clear_since: float | None = None
    occurrences: int = 0


class Run(Struct, array_like=True, gc=False):
    # By the agent's clock: the first event, the last, and the last that was not a heartbeat.
    started_at: float = inf
    seen_at: float = 0.0
    active_at: float = 0.0
    worked_at: float = 0.0  # The end of the latest tool or model call.
    turn_began_at: float = 0.0  # The start of the latest model call or agent.
    # By the server's clock: the last arrival.
    heard_at: float = 0.0
    events: int = 0
    takes_directives: bool = False

    agent: str | None = None
    service: str | None = None
    release: str | None = None
    environment: str | None = None
    session_id: str | None = None
    parent_run_id: str | None = None
    told_at: dict[str, float] = {}

    model_calls: int = 0
    model_errors: int = 0
    model_error_streak: int = 0
    is_metered: bool = False  # Whether a model call has carried usage.
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    # Whole numbers, so that the sum does not depend on the order of arrival.
    cost_nanos: int = 0
    priced_calls: int = 0
    unpriced_calls: int = 0

    steps: int = 0
    tool_calls: int = 0
    tool_errors: int = 0
    tool_error_streak: int = 0
    calls: dict[str, int] = {}
    last_tool: str | None = None
    last_step_at: float = 0.0
    last_step_agent: str = ""
    progress: dict[str, Progress] = {}  # by sub-agent
    tool_spans: bytes = b""  # See delegation.py.
    latest_call: Sighting | None = None  # See twins.py.
    sends_starts: bool = False
    sends_heartbeats: bool = False
    open_calls: dict[str, OpenCall] = {}
    next_check: float = inf

    finish: Finish | None = None
    endings: dict[str, Finish] = {}  # What `finish` is worked out from: see endings.py.
    verdict: tuple[float, bool] | None = None  # (when, user_verified)
    labels: dict[str, str] = {}
    scores: dict[str, tuple[float, float]] = {}  # name: (when, value)
    alerts: dict[str, Alert] = {}
    rule_fired: bool = False

    denied_calls: int = 0
    unknown_tool_calls: int = 0
    polling_since: float | None = None
    waiting: bool = False
    waited: float = 0.0
    # Events came out of order around a wait, so `waited` has to be worked out again.
    waited_is_unsure: bool = False
    suspended_at: float = 0.0
    given_up_at: float | None = None
    was_revived: bool = False

    max_turns: int = 0
    totals: dict[str, Totals] = {}  # by source, until it is metered
    halves: dict[str, Half] = {}  # by call id
    # Hashed span ids: see delegation.py.
    agent_parents: bytes = b""
    delegations: bytes = b""

    @property
    def is_suspended(self) -> bool:
        return self.suspended_at > self.turn_began_at

    @property
    def service_name(self) -> str:
        return self.service or self.agent or DEFAULT_SERVICE

    @property
    def environment_name(self) -> str:
        return self.environment or DEFAULT_ENVIRONMENT

    @property
    def status(self) -> Status:
        if self.finish:
            return self.finish.status
        if self.given_up_at is None:
            return "waiting" if self.waiting else "running"
        return "cancelled" if self.waiting else "lost"

    @property
    def reason(self) -> str | None:
        if self.finish:
            return self.finish.reason or None
        if self.given_up_at is None:
            return None
        return "unanswered" if self.waiting else "silent"

    @property
    def ended_at(self) -> float | None:
        return self.finish.at if self.finish else self.given_up_at

    @property
    def user_verified(self) -> bool | None:
        return self.verdict[1] if self.verdict else None

    @property
    def outcome(self) -> Outcome | None:
        status = self.status
        if status == "completed":
            if self.verdict is None:
                return "unverified"
            return "verified" if self.verdict[1] else "rejected"
        if status == "failed" or status == "killed" or status == "lost":
            return status
        return None

    @property
    def troubled(self) -> bool:
        return bool(self.tool_errors or self.model_errors or self.rule_fired)

    @property
    def known_cost_usd(self) -> float | None:
        """The cost of the calls that have a price; a lower bound if others have none."""
        if self.unpriced_calls and not self.priced_calls:
            return None
        return self.cost_nanos / NANOS_PER_DOLLAR

    @property
    def cost_usd(self) -> float | None:
        return None if self.unpriced_calls else self.known_cost_usd

    @property
    def current_tool(self) -> str | None:
        """The tool of the oldest call in flight, or else of the latest step."""
        for call in self.open_calls.values():
            return call.tool
        return self.last_tool

    @property
    def is_working(self) -> bool:
        return self.finish is None and self.given_up_at is None and not self.waiting

    def duration(self, now: float) -> float:
        """Seconds of work so far. Time spent waiting on a person does not count."""
        stopped_at = self.finish.at if self.finish else self.active_at
        until = now if self.is_working else stopped_at
        return max(0.0, until - self.started_at - self.waited)
