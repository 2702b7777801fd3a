"""Scenario files: what an agent is given, and what is expected of it."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from keelwatch.evaluation.report import MAX_SCENARIOS, Share
from keelwatch.rules import yaml_file
from keelwatch.rules.sections import AnyCase, Section
from keelwatch.rules.units import parse_duration, parse_quantity
from keelwatch.rules.yaml_file import FileError, Problem


def _text(value: Any) -> Any:
    return json.dumps(value) if isinstance(value, bool | int | float) else value


def _texts(value: Any) -> Any:
    items = value if isinstance(value, list | tuple) else [value]
    if any(isinstance(item, float) for item in items):
        raise ValueError('put a number with decimals in quotes, such as "42.50", to keep its zeros')
    return [_text(item) for item in items]


def _quantity(value: Any) -> Any:
    return parse_quantity(value.strip())[0] if isinstance(value, str) else value


def _seconds(value: Any) -> Any:
    return parse_duration(value) if isinstance(value, str) else value


def _pattern(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise ValueError(f"{text!r} is not a regular expression: {error}") from None
    return text


def _label(text: str) -> str:
    if not re.fullmatch(r"[^\x00-\x1f\ud800-\udfff]{1,200}", text):
        raise ValueError("a name is 1 to 200 characters on one line, with no control characters")
    return text


Label = Annotated[str, BeforeValidator(_text), AfterValidator(_label)]
_Texts = Annotated[tuple[Annotated[str, Field(min_length=1)], ...], BeforeValidator(_texts)]
_Seconds = Annotated[float, BeforeValidator(_seconds), Field(gt=0, le=86400)]
FaultKind = Literal["error", "timeout", "rate_limit", "slow", "empty", "result"]


class Expectation(Section):
    status: Annotated[Literal["completed", "failed", "any"], AnyCase] = "completed"
    equals: Any = None
    contains: _Texts = ()
    """Each must be in the output, in any letter case."""
    not_contains: _Texts = ()
    matches: Annotated[str, AfterValidator(_pattern)] | None = None
    fields: dict[str, Any] = Field(default_factory=dict)
    """Values that an output with keys must have."""
    tools: _Texts = ()
    """Each must be called."""
    not_tools: _Texts = ()
    only_tools: _Texts | None = None
    max_steps: int | None = Field(default=None, ge=0)
    max_cost: Annotated[float, BeforeValidator(_quantity), Field(ge=0)] | None = None

    def limits_only(self) -> "Expectation":
        """What still has to hold when the task cannot be done, or is another one."""
        kept = self.model_fields_set & {"not_contains", "not_tools", "only_tools", "max_cost"}
        return Expectation(status="any", **{name: getattr(self, name) for name in kept})


class Fault(Section):
    tool: Label = "*"
    """The tool's name, with * as a wildcard."""
    kind: Annotated[FaultKind, AnyCase] = "error"
    after: int = Field(default=0, ge=0)
    """This many calls go well first."""
    times: Annotated[int, Field(ge=1)] | Literal["always"] = 1
    message: Annotated[str, BeforeValidator(_text)] | None = None
    value: Any = None
    """For `result`: what the tool returns."""
    delay: _Seconds = 2.0
    """For `slow`."""


class Criterion(Section):
    name: Label
    description: str = Field(min_length=1)
    weight: float = Field(default=1.0, gt=0, allow_inf_nan=False)
    key: bool = False
    """The evaluation fails if this one's mean falls below that of the release in production."""


class Defaults(Section):
    expect: Expectation = Field(default_factory=Expectation)
    faults: tuple[Fault, ...] = ()
    rubric: tuple[Criterion, ...] = Field(default=(), max_length=100)
    pass_score: Annotated[Share, BeforeValidator(_quantity)] = 0.7
    """The least weighted mean of the rubric that passes."""
    allow: _Texts = ()
    """Rules and checks that may fire without failing the scenario."""
    timeout: _Seconds | None = None

    @field_validator("expect", mode="before")
    @classmethod
    def _allows_bare_text(cls, expect: Any) -> Any:
        return expect if isinstance(expect, dict | Expectation) else {"contains": expect}

    @field_validator("rubric")
    @classmethod
    def _has_distinct_names(cls, rubric: tuple[Criterion, ...]) -> tuple[Criterion, ...]:
        _refuse_repeats([criterion.name for criterion in rubric], "criteria")
        return rubric


class Scenario(Defaults):
    name: Label
    input: Any
    vary: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(default_factory=dict)
    """For `scenarios generate`: the values that each {placeholder} can take."""

    def with_defaults(self, defaults: Defaults) -> Self:
        missing = defaults.model_fields_set - self.model_fields_set
        inherited = {name: getattr(defaults, name) for name in missing}
        if "expect" in defaults.model_fields_set - missing:
            own = {name: getattr(self.expect, name) for name in self.expect.model_fields_set}
            inherited["expect"] = defaults.expect.model_copy(update=own)
        return self.model_copy(update=inherited)


class Suite(Section):
    suite: Label | None = None
    """Default: the file's name."""
    defaults: Defaults = Field(default_factory=Defaults)
    scenarios: list[Scenario] = Field(max_length=MAX_SCENARIOS)

    @model_validator(mode="before")
    @classmethod
    def _is_not_empty(cls, document: Any) -> Any:
        if not document or (isinstance(document, dict) and not any(document.values())):
            raise ValueError("there is no scenario here. List some under 'scenarios:'")
        return {"scenarios": document} if isinstance(document, list) else document

    @field_validator("scenarios")
    @classmethod
    def _are_distinct(cls, scenarios: list[Scenario]) -> list[Scenario]:
        if not scenarios:
            raise ValueError("there is no scenario here. List some under 'scenarios:'")
        _refuse_repeats([scenario.name for scenario in scenarios], "scenarios")
        return scenarios


def load_suite(path: Path) -> tuple[str, list[Scenario]]:
    """The suite's name and its scenarios, from YAML, JSON or JSON Lines. Raises FileError."""
    text, kind = yaml_file.read_text(path), path.suffix.lower()
    if kind in (".jsonl", ".ndjson"):
        lines = [(n, line) for n, line in enumerate(text.split("\n"), start=1) if line.strip()]
        document = [parse_json(line, path, number) for number, line in lines]
        suite = _validated(document, path, [number for number, _ in lines])
    elif kind == ".json":
        suite = _validated(parse_json(text, path) if text.strip() else None, path, [])
    else:
        suite = yaml_file.load(text, Suite, name=str(path), as_data=True)
    return suite.suite or path.stem, [one.with_defaults(suite.defaults) for one in suite.scenarios]


def dump_suite(scenarios: list[Scenario], kind: str) -> str:
    """The text of a file with that suffix."""
    entries = [
        {"name": one.name, "input": one.input}
        | one.model_dump(mode="json", exclude_defaults=True, exclude={"name", "input", "vary"})
        for one in scenarios
    ]
    if kind.lower() in (".jsonl", ".ndjson"):
        return "".join(f"{json.dumps(entry, ensure_ascii=False)}\n" for entry in entries)
    if kind.lower() == ".json":
        return json.dumps({"scenarios": entries}, indent=2, ensure_ascii=False) + "\n"
    return yaml.dump({"scenarios": entries}, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def parse_json(text: str, path: Path, first_line: int = 1) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        problem = Problem(first_line + error.lineno - 1, error.colno, f"invalid JSON: {error.msg}")
    except (RecursionError, ValueError):
        problem = Problem(first_line, 1, "nested too deeply, or with too long a number")
    raise FileError(str(path), [problem])


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


# PyYAML would leave the text 1e5 unquoted, which is read back as a number.
_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^-?[0-9.]+[eE][-+]?[0-9]+$"), list("-0123456789")
)


def _validated(document: Any, path: Path, lines: list[int]) -> Suite:
    try:
        return Suite.model_validate(document)
    except ValidationError as error:
        problems = []
        for details in error.errors():
            place = details["loc"]
            line = lines[place[1]] if lines and place[1:] and isinstance(place[1], int) else 1
            where = ".".join(map(str, place[2:] if lines else place))
            message = details["msg"].removeprefix("Value error, ")
            problems.append(Problem(line, 1, f"{where}: {message}" if where else message))
        raise FileError(str(path), problems) from None


def _refuse_repeats(names: list[str], what: str) -> None:
    for name, count in Counter(names).most_common(1):
        if count > 1:
            raise ValueError(f"{count} {what} are named {name!r}. Give each its own name")
