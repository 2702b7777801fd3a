"""Tests of rules: short stories of events, each with the firings that it should give."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, get_args

import msgspec
from pydantic import AfterValidator, Field, PlainValidator, field_validator

from keelwatch.authoring.replay import CompiledRules, Replay, as_past_runs
from keelwatch.ingest.batch import Inlet, InvalidEventError, Preparation, admit
from keelwatch.ingest.native import EVENT_TYPES
from keelwatch.rules.firing import Firing
from keelwatch.rules.sections import OneOrMore, Section
from keelwatch.rules.spelling import suggest
from keelwatch.rules.units import parse_duration
from keelwatch.runs.events import Event

MAX_EVENTS = 200_000
MAX_SECONDS = 90 * 86400
_START = 1_800_000_000.0
_DEFAULT_GAP = 1.0
_FIELDS = {kind.__struct_config__.tag: kind.__struct_fields__ for kind in get_args(Event)}


@dataclass(frozen=True)
class _Entry:
    """One entry of a story: an event, a wait, or a group, played `repeat` times."""

    repeat: int
    gap: float
    event: dict[str, Any] | None = None
    group: tuple["_Entry", ...] = ()

    @property
    def size(self) -> int:
        return self.repeat * max(1, sum(entry.size for entry in self.group))

    @property
    def seconds(self) -> float:
        return self.repeat * (self.gap + sum(entry.seconds for entry in self.group))


def _entry(written: Any) -> _Entry:
    if not isinstance(written, dict):
        raise ValueError("write an event like {type: tool_call, tool: search}, or {wait: 5m}")
    fields = {key.lower(): value for key, value in written.items()}
    repeat = str(fields.pop("repeat", 1))
    if not repeat.isdecimal() or not 0 < int(repeat[:9]) <= MAX_EVENTS:
        raise ValueError(f"repeat is a whole number from 1 to {MAX_EVENTS:,}")
    if fields.keys() == {"wait"}:
        return _Entry(int(repeat), parse_duration(str(fields["wait"])))
    if "events" in fields:
        gap, group = parse_duration(str(fields.pop("after", 0))), fields.pop("events")
        if not isinstance(group, list):
            raise ValueError("events must be a list")
        # What else the group says, such as run_id, holds for each event in it.
        shared = (
            item if not isinstance(item, dict) or "wait" in item else fields | item
            for item in group
        )
        return _Entry(int(repeat), gap, group=tuple(map(_entry, shared)))
    gap = parse_duration(str(fields.pop("after"))) if "after" in fields else _DEFAULT_GAP
    event = {"run_id": "run", "agent": "agent", **fields, "type": str(fields.get("type")).lower()}
    _check_event(event)
    return _Entry(int(repeat), gap, event)


def _check_event(event: dict[str, Any]) -> None:
    if event["type"] not in _FIELDS:
        raise ValueError(f"an event needs a type. {suggest(event['type'], EVENT_TYPES)}")
    known = [name for name in _FIELDS[event["type"]] if name != "time"]
    for name in event.keys() - {"type", *known}:
        raise ValueError(
            f"{event['type']} has no field {name!r}. {suggest(name, [*known, 'after', 'repeat'])}"
        )
    _event(event, 1, 1)


def _event(fields: dict[str, Any], number: int, group_number: int) -> Event:
    text = (
        msgspec.json.encode(fields)
        .replace(b"{n}", b"%d" % number)
        .replace(b"{group}", b"%d" % group_number)
    )
    event: Event = msgspec.json.decode(text, type=Event, strict=False)
    return event


def _within_limits(entries: tuple[_Entry, ...]) -> tuple[_Entry, ...]:
    story = _Entry(1, 0, group=entries)
    if story.size > MAX_EVENTS or story.seconds > MAX_SECONDS:
        raise ValueError(f"a test can have {MAX_EVENTS:,} events and last 90d at most")
    return entries


class Expectation(Section):
    rule: str
    step: int | None = Field(default=None, ge=0)
    """The step of its first firing."""
    times: int | None = Field(default=None, ge=1)


class RuleTest(Section):
    name: str
    only: OneOrMore = ()
    """Look at these rules alone. By default, any rule that fires unexpectedly fails the test."""
    events: Annotated[
        tuple[Annotated[_Entry, PlainValidator(_entry)], ...], AfterValidator(_within_limits)
    ]
    expect: tuple[Expectation, ...]

    @field_validator("expect", mode="before")
    @classmethod
    def _allows_bare_names(cls, expected: Any) -> Any:
        listed = expected if isinstance(expected, list) else [expected]
        return [{"rule": item} if isinstance(item, str) else item for item in listed]


class RuleTests(Section):
    config: str | None = None
    """The configuration file to test, relative to this file."""
    tests: tuple[RuleTest, ...]

    @field_validator("tests")
    @classmethod
    def _is_not_empty(cls, tests: tuple[RuleTest, ...]) -> tuple[RuleTest, ...]:
        if not tests:
            raise ValueError("there is no test here, so nothing could fail. Add one")
        return tests


def failures(test: RuleTest, rules: CompiledRules) -> list[str]:
    """How what fired differs from what the test expects. Empty if it passes."""
    named = [*test.only, *(expected.rule for expected in test.expect)]
    known = rules.rulebook.incidents
    if unknown := [name for name in named if name not in known]:
        return [f"there is no rule {name!r}. {suggest(name, known)}" for name in unknown]
    if of_releases := [name for name in named if known[name].condition.is_about_a_release]:
        return [f"{name} cannot be tested: verdicts are not replayed" for name in of_releases]
    try:
        fired = [firing for firing in _play(test, rules) if not test.only or firing.name in named]
    except (InvalidEventError, msgspec.ValidationError) as error:
        return [f"an event is invalid: {error}"]

    first = {firing.name: firing for firing in reversed(fired)}
    times = Counter(firing.name for firing in fired)
    found = []
    for expected in test.expect:
        name, firing = expected.rule, first.get(expected.rule)
        if firing is None:
            found.append(f"{name} did not fire")
        elif expected.step not in (None, firing.step):
            found.append(f"{name} first fired at step {firing.step}, not {expected.step}")
        elif expected.times not in (None, times[name]):
            found.append(f"{name} fired {times[name]} times, not {expected.times}")
    unexpected = first.keys() - {expected.rule for expected in test.expect}
    return found + [
        f"{name} fired unexpectedly: {first[name].cause}" for name in sorted(unexpected)
    ]


def _play(test: RuleTest, rules: CompiledRules) -> list[Firing]:
    rulebook = rules.rulebook
    story = _Entry(1, 0, group=test.events)
    end = _START + story.seconds
    how = Preparation(Inlet(0), end, rulebook.tool_policy.reads_arguments, rulebook.price_list)
    batch = admit(_events_of(story, _START, 1), how)
    if batch.rejected:
        raise InvalidEventError(None, batch.rejected[0].reason)
    replay = Replay(rules, _START, end)
    replayed = list(replay.play(as_past_runs(entry.event() for entry in batch.events)))
    firings = [firing for run in replayed for firing in run.firings] + replay.windows.firings
    return sorted(firings, key=lambda firing: firing.at)


def _events_of(entry: _Entry, at: float, group_number: int) -> Iterator[Event]:
    for number in range(1, entry.repeat + 1):
        at += entry.gap
        if entry.event:
            event = _event(entry.event, number if entry.repeat > 1 else group_number, group_number)
            event.time = at
            yield event
        for part in entry.group:
            yield from _events_of(part, at, number if entry.repeat > 1 else group_number)
            at += part.seconds
