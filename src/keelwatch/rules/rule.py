"""One rule, as it is written under `incidents:`."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import Field, PlainValidator, ValidationInfo, WithJsonSchema, field_validator

from keelwatch.rules.actions import ACTIONS, ESCALATE, ROLLBACK_RELEASE, Action, parse_actions
from keelwatch.rules.checker import measured
from keelwatch.rules.condition import Condition, InvalidConditionError
from keelwatch.rules.sections import AnyCase, Duration, OneOrMore, Section, Severity, lower_keys
from keelwatch.rules.spelling import suggest
from keelwatch.rules.syntax import ConditionError
from keelwatch.rules.units import format_duration, parse_duration
from keelwatch.runs.state import Run

DEFAULT_MIN_SAMPLES = 20
MAX_WINDOW_RUNS = 1000
MAX_WINDOW_SECONDS = 90 * 86400
RUN_INCIDENT_QUIET_PERIOD = 15 * 60.0
WINDOW_INCIDENT_NO_DATA_PERIOD = 3600.0

PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
_PLACEHOLDER_NAMES = ("service", "environment", "tool", "release", "value")
_WORD_OUTSIDE_QUOTES = re.compile(r""""[^"]*"|'[^']*'|(\w+)""")


@dataclass(frozen=True)
class Window:
    """A length of time, or a number of the latest ended runs."""

    seconds: float = 300.0
    runs: int | None = None

    def __str__(self) -> str:
        return f"{self.runs} runs" if self.runs else format_duration(self.seconds)


def _window(value: Any) -> Window:
    if runs := re.fullmatch(r"(?:last )?([0-9]{1,9}) ?runs?", str(value).strip().lower()):
        if not 1 <= int(runs[1]) <= MAX_WINDOW_RUNS:
            raise ValueError(f"a window holds 1 to {MAX_WINDOW_RUNS} runs. For more, give a time")
        return Window(runs=int(runs[1]))
    try:
        seconds = parse_duration(str(value))
    except ValueError:
        raise ValueError(f"{value!r} is not a window. Write it like 5m, 1h or 20 runs") from None
    if not 1 <= seconds <= MAX_WINDOW_SECONDS:
        raise ValueError("a window is from 1s to 90d long")
    return Window(seconds)


def _condition(value: Any, info: ValidationInfo) -> Condition:
    if not isinstance(value, str):
        raise ValueError('a condition is one piece of text, such as "steps > 20"')
    condition = Condition.parse(value)
    rates = lower_keys(info.context).get("rates")
    rates = rates if isinstance(rates, dict) else {}
    problems = [
        ConditionError(f"no rate is named {name!r}. {suggest(name, rates)}", signal.offset)
        for signal in map(measured, condition.signals)
        if signal.name == "rate" and (name := str(signal.argument)) not in rates
    ]
    if problems:
        raise InvalidConditionError(problems)
    return condition


def signal_names(written: Any) -> set[str]:
    """The words in the condition of a rule that is not validated yet, outside its quotes."""
    condition = str(lower_keys(written).get("condition", ""))
    return set(_WORD_OUTSIDE_QUOTES.findall(condition.lower()))


def _actions(value: Any) -> tuple[Action, ...]:
    chains = value if isinstance(value, list) else [value]
    if not all(isinstance(chain, str) for chain in chains):
        raise ValueError("write actions as a + chain or a list of names, with quotes around any :")
    actions = tuple(action for chain in chains for action in parse_actions(chain))
    if len({action.name for action in actions}) < len(actions):
        raise ValueError("an action is listed twice. Remove one")
    return actions


ConditionText = Annotated[Condition, PlainValidator(_condition), WithJsonSchema({"type": "string"})]
_ActionChain = Annotated[
    tuple[Action, ...],
    PlainValidator(_actions),
    WithJsonSchema({"type": ["string", "array"], "examples": list(ACTIONS)}),
]
_WindowText = Annotated[
    Window,
    PlainValidator(_window),
    WithJsonSchema({"type": "string", "examples": ["5m", "20 runs"]}),
]


def matches(value: str | None, patterns: Iterable[str]) -> bool:
    return value is not None and any(
        value == pattern or fnmatchcase(value, pattern) for pattern in patterns
    )


class Match(Section):
    """Which runs a rule is about. Each value is a name or a list of names, with * as a wildcard."""

    service: OneOrMore = ()
    agent: OneOrMore = ()
    environment: OneOrMore = ()
    tool: OneOrMore = ()
    labels: dict[str, OneOrMore] = Field(default_factory=dict)

    def covers_service(self, service: str, environment: str) -> bool:
        return (not self.service or matches(service, self.service)) and (
            not self.environment or matches(environment, self.environment)
        )

    def covers_tool(self, tool: str | None) -> bool:
        return not self.tool or matches(tool, self.tool)

    def covers_slice(self, run: Run) -> bool:
        return (not self.agent or matches(run.agent, self.agent)) and all(
            matches(run.labels.get(name), patterns) for name, patterns in self.labels.items()
        )

    @cached_property
    def slice(self) -> str:
        """Names the part of a service that `agent` and `labels` pick out; empty for all of it."""
        if not self.agent and not self.labels:
            return ""
        return json.dumps([self.agent, self.labels], sort_keys=True, separators=(",", ":"))


class Inhibition(Section):
    rule: OneOrMore
    """The rules whose incidents already say all that this one would."""
    service: OneOrMore = ()
    """Where to look for them, in the same environment. Default: the same service."""
    wait: Duration = 0.0
    """How long after opening to hold the page, for a rule that tends to fire later."""


class Rule(Section):
    condition: ConditionText
    """What is wrong, such as "tool_latency_p99 > 10s"."""
    severity: Severity
    action: _ActionChain = ()
    """What to do about it: a + chain or a list."""
    match: Match = Field(default_factory=Match)
    window: _WindowText = Field(default_factory=Window)
    """For window signals: a length of time (default 5m), or the last N runs."""
    min_samples: int | None = Field(default=None, ge=1)
    """For window signals: with fewer samples than this (default 20), a signal is unknown."""
    hold: Duration = Field(default=0.0, alias="for")
    """How long the condition must be true before the rule fires."""
    keep_firing_for: Duration | None = None
    """How long the condition must stay clear before the rule stops firing."""
    resolve_after: Duration | None = None
    """The incident closes after this long with no firing (run rules) or data (window rules)."""
    summary: str | None = Field(default=None, max_length=500)
    """The incident's title. It may use {service}, {environment}, {tool}, {release} and {value}."""
    runbook: str | None = Field(default=None, max_length=2000)
    """A link or a note for whoever is paged."""
    max_actions_per_run: int = Field(default=3, ge=1)
    """After this many firings in one run, the rule still records but no longer acts on it."""
    page: Annotated[Literal["always", "if_unhandled"], AnyCase] = "always"
    """With if_unhandled, a run rule pages only when its action did not deal with the run."""
    inhibited_by: Inhibition | None = None
    """This rule acts but does not page while an incident of another rule is paging."""
    mode: Annotated[Literal["active", "shadow"], AnyCase] = "active"
    """A shadow rule records its firings, and neither acts nor pages."""

    @field_validator("action")
    @classmethod
    def _suits_the_condition(cls, actions: tuple[Action, ...], info: ValidationInfo) -> Any:
        drastic = [action.name for action in actions if ACTIONS[action.name].needs_one_run]
        if drastic and _is_window_rule(info):
            raise ValueError(
                f"{drastic[0]} acts on one run, but this condition is about a window of runs. "
                "Use a run signal, or an action such as escalate_to_human"
            )
        condition = info.data.get("condition")
        if Action(ROLLBACK_RELEASE) in actions and condition and not condition.is_about_a_release:
            raise ValueError(f"{ROLLBACK_RELEASE} needs release_regressed in the condition")
        return actions

    @field_validator("window", "min_samples")
    @classmethod
    def _needs_window_signals(cls, value: Any, info: ValidationInfo) -> Any:
        if _is_window_rule(info) is False:
            raise ValueError(
                f"{info.field_name} has no effect on a condition about one run. Remove it"
            )
        window = value if isinstance(value, Window) else info.data.get("window")
        if window and window.runs and "condition" in info.data:
            if window is value and info.data["condition"].sources != {"runs"}:
                raise ValueError("only signals about runs can use the last N runs. Give a time")
            signals = info.data["condition"].signals
            if any(signal.name == "earlier" and signal.argument for signal in signals):
                raise ValueError("earlier(…) with a time needs a window that is a time too")
            if window is not value and value > window.runs:
                raise ValueError(f"a window of {window} never holds {value} samples. Lower this")
        return value

    @field_validator("match")
    @classmethod
    def _tool_needs_tool_signals(cls, match: Match, info: ValidationInfo) -> Match:
        if match.tool and _is_window_rule(info) and "tool" not in info.data["condition"].sources:
            raise ValueError("matching a tool needs a tool_* signal in the condition")
        return match

    @field_validator("page")
    @classmethod
    def _unhandled_needs_a_run(cls, page: str, info: ValidationInfo) -> str:
        if page == "if_unhandled" and _is_window_rule(info):
            raise ValueError("if_unhandled is for conditions about one run. Use 'for' to wait")
        return page

    @field_validator("inhibited_by", mode="before", json_schema_input_type=Inhibition | OneOrMore)
    @classmethod
    def _allows_bare_rule_names(cls, inhibition: Any) -> Any:
        return inhibition if isinstance(inhibition, dict) else {"rule": inhibition}

    @field_validator("summary")
    @classmethod
    def _has_known_placeholders(cls, summary: str) -> str:
        for name in PLACEHOLDER.findall(summary):
            if name not in _PLACEHOLDER_NAMES:
                raise ValueError(
                    f"unknown placeholder {{{name}}}. {suggest(name, _PLACEHOLDER_NAMES)}"
                )
        return summary

    @property
    def is_shadow(self) -> bool:
        return self.mode == "shadow"

    @property
    def escalates(self) -> bool:
        return any(action.name == ESCALATE for action in self.action)

    @property
    def agent_actions(self) -> tuple[Action, ...]:
        """The actions that the agent itself has to carry out."""
        return tuple(a for a in self.action if a.name not in (ESCALATE, ROLLBACK_RELEASE))

    @property
    def closes_after(self) -> float:
        if self.resolve_after is not None:
            return self.resolve_after
        if self.condition.is_about_a_run:
            return RUN_INCIDENT_QUIET_PERIOD
        return WINDOW_INCIDENT_NO_DATA_PERIOD

    def samples_needed(self, *, is_total: bool) -> int:
        if self.min_samples is not None:
            return self.min_samples
        return 0 if is_total else min(DEFAULT_MIN_SAMPLES, self.window.runs or DEFAULT_MIN_SAMPLES)


def _is_window_rule(info: ValidationInfo) -> bool | None:
    """None where the condition has a mistake of its own."""
    condition = info.data.get("condition")
    return None if condition is None else not condition.is_about_a_run
