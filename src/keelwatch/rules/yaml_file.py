"""Reads a YAML file into a model, and reports every problem with its file, line and column."""

import json
import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from yaml._yaml import CParser
from yaml.composer import Composer
from yaml.resolver import Resolver

from keelwatch.rules.condition import InvalidConditionError
from keelwatch.rules.spelling import suggest

MAX_FILE_BYTES = 2 * 1024 * 1024
MAX_VALUES = 200_000
MAX_DEPTH = 64
_TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"

Model = TypeVar("Model", bound=BaseModel)
_JSON_SCALAR = re.compile(r"true|false|-?(0|[1-9][0-9]{0,17})(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?")
_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")


@dataclass(frozen=True, order=True)
class Problem:
    line: int
    column: int
    message: str
    is_unset_variable: bool = False


class FileError(ValueError):
    def __init__(self, name: str, problems: list[Problem]) -> None:
        self.name, self.problems = name, sorted(set(problems))
        super().__init__(
            "\n".join(f"{name}:{p.line}:{p.column}: {p.message}" for p in self.problems)
        )


class _Loader(Composer, CParser, Resolver):
    """libyaml parses, for speed. Python composes, because in C deep nesting would be a crash."""

    def __init__(self, text: str) -> None:
        CParser.__init__(self, text)
        Composer.__init__(self)
        Resolver.__init__(self)


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) <= MAX_FILE_BYTES:
            return data.decode("utf-8-sig")
        problem = Problem(1, 1, f"the file is larger than {MAX_FILE_BYTES >> 20} MiB")
    except OSError as error:
        problem = Problem(1, 1, f"cannot read the file: {error.strerror}")
    except UnicodeDecodeError as error:
        problem = Problem(
            data.count(b"\n", 0, error.start) + 1, 1, "not UTF-8. Save the file as UTF-8"
        )
    raise FileError(str(path), [problem])


def load_file(path: Path, model: type[Model], *, without: Collection[str] = ()) -> Model:
    return load(read_text(path), model, name=str(path), without=without)


def load(
    text: str,
    model: type[Model],
    *,
    name: str,
    variables: Mapping[str, str] = os.environ,
    without: Collection[str] = (),
    as_data: bool = False,
) -> Model:
    """Top-level sections named in `without` are not read, so their variables need not be set.

    With `as_data`, what JSON would read as a number or a truth is one, and no variable is expanded.
    """
    reader = _Reader(variables, as_data)
    try:
        root = _Loader(text).get_single_node()
        if isinstance(root, yaml.MappingNode):
            root.value = [pair for pair in root.value if str(pair[0].value).lower() not in without]
        document = (reader.read(root) if root else None) or {}
    except yaml.YAMLError as error:
        raise FileError(name, [_syntax_problem(error, text)]) from None
    except RecursionError:
        raise FileError(name, [Problem(1, 1, _TOO_DEEP)]) from None
    return _validate(document, model, name, root, reader.problems)


def from_document(document: Any, model: type[Model]) -> Model:
    """For values that came from no file. No variable is expanded."""
    return _validate(document, model, "rules", None, [])


def _validate(
    document: Any, model: type[Model], name: str, root: yaml.Node | None, problems: list[Problem]
) -> Model:
    """Validators see the whole unvalidated document as their context."""
    try:
        loaded = model.model_validate(document, context=document)
    except ValidationError as error:
        explained = {(problem.line, problem.column) for problem in problems}
        found = (problem for details in error.errors() for problem in _explain(details, root))
        problems = problems + [p for p in found if (p.line, p.column) not in explained]
    if problems:
        raise FileError(name, problems)
    return loaded


class _Reader:
    """Turns nodes into plain values. Scalars stay text, so `no` and `1.10` mean what they say."""

    def __init__(self, variables: Mapping[str, str], as_data: bool) -> None:
        self._as_data = as_data
        self.problems: list[Problem] = []
        self._variables = variables
        self._values_left = MAX_VALUES

    def read(self, node: yaml.Node, depth: int = 0) -> Any:
        self._values_left -= 1
        if self._values_left < 0 or depth > MAX_DEPTH:
            problem = f"more than {MAX_VALUES:,} values or {MAX_DEPTH} levels, aliases included"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
        if isinstance(node, yaml.MappingNode):
            return self._read_mapping(node, depth + 1)
        if isinstance(node, yaml.SequenceNode):
            return [self.read(item, depth + 1) for item in node.value]
        if node.tag.endswith(":null"):
            return None
        if self._as_data:
            is_typed = not node.style and _JSON_SCALAR.fullmatch(node.value.lower())  # type: ignore[attr-defined]
            return json.loads(node.value.lower()) if is_typed else node.value
        return _VARIABLE.sub(lambda found: self._variable(found, node), node.value)

    def _read_mapping(self, node: yaml.MappingNode, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        lines: dict[str, int] = {}
        for key, value in node.value:
            content = self.read(value, depth)
            if key.tag.endswith(":merge"):
                for mapping in content if isinstance(content, list) else [content]:
                    merged = (mapping if isinstance(mapping, dict) else {}) | merged
            elif not isinstance(key, yaml.ScalarNode):
                self.problems.append(_at(key, "a key must be plain text. Put it in quotes"))
            elif key.value in own:
                message = (
                    f"{key.value!r} is already set on line {lines[key.value]}. Remove or rename one"
                )
                self.problems.append(_at(key, message))
            else:
                own[key.value], lines[key.value] = content, key.start_mark.line + 1
        return merged | own

    def _variable(self, found: re.Match[str], node: yaml.Node) -> str:
        value = self._variables.get(found[1]) or found[2]
        if value is None:
            message = (
                f"the environment variable {found[1]} is not set. Set it, or write a value here"
            )
            self.problems.append(replace(_at(node, message), is_unset_variable=True))
        return value or ""


def _at(node: yaml.Node | None, message: str, offset: int | None = None) -> Problem:
    if node is None:
        return Problem(1, 1, message)
    line, column = node.start_mark.line + 1, node.start_mark.column + 1
    if offset is not None and isinstance(node, yaml.ScalarNode) and node.end_mark.line + 1 == line:
        column += offset + bool(node.style)
    return Problem(line, column, message)


def _syntax_problem(error: yaml.YAMLError, text: str) -> Problem:
    if not isinstance(error, yaml.MarkedYAMLError) or not error.problem_mark:
        line = text.encode().count(b"\n", 0, getattr(error, "position", 0)) + 1
        return Problem(line, 1, "a control character is not allowed here. Save the file as UTF-8")
    mark, problem = error.problem_mark, str(error.problem)
    if text.startswith("\t", mark.index):
        problem = "a tab is not allowed here. Indent with spaces"
    elif "\xa0" in text[max(0, mark.index - 200) : mark.index]:
        problem += ". There is a no-break space just before this, as web pages have. Retype it"
    elif "nesting depth" in problem:
        problem = _TOO_DEEP
    elif error.context_mark and "quoted scalar" in str(error.context):
        mark, problem = error.context_mark, f"{problem} in this quoted text. Check its quotes"
    elif "aliases included" not in problem:
        problem += ". Check the indentation, and put quotes around a value with : # or quotes in it"
    return Problem(mark.line + 1, mark.column + 1, f"invalid YAML: {problem}")


def _find(root: yaml.Node | None, path: tuple[int | str, ...]) -> tuple[yaml.Node | None, ...]:
    """The key and value nodes at the end of the path, or as far along it as the file goes."""
    key = value = root
    for part in path:
        if isinstance(value, yaml.SequenceNode) and isinstance(part, int):
            key = value = value.value[part]
        elif isinstance(value, yaml.MappingNode):
            pairs = [
                pair for pair in value.value if str(pair[0].value).lower() == str(part).lower()
            ]
            exact = [pair for pair in pairs if pair[0].value == part]
            key, value = (exact or pairs or [(key, value)])[0]
    return key, value


def _explain(details: ErrorDetails, root: yaml.Node | None) -> Iterator[Problem]:
    path, kind, context = details["loc"], details["type"], details.get("ctx", {})
    key, value = _find(root, path)
    field = next((str(part) for part in reversed(path) if isinstance(part, str)), "the file")
    error = context.get("error")

    if isinstance(error, InvalidConditionError):
        yield from (_at(value, str(problem), problem.offset) for problem in error.problems)
    elif kind == "unknown_key":
        yield _at(key, details["msg"])
    elif kind == "missing":
        yield _at(key, f"{field!r} is missing here. Add it")
    elif kind == "literal_error":
        fix = suggest(str(details["input"]), re.findall(r"'(.*?)'", context["expected"]))
        yield _at(value, f"{field} cannot be {details['input']!r}. {fix}")
    elif kind in ("dict_type", "model_type", "model_attributes_type"):
        yield _at(value, f"{field} must hold 'key: value' lines, indented under it")
    elif error is not None:
        yield _at(value if isinstance(value, yaml.ScalarNode) else key, str(error))
    else:
        yield _at(value, f"{field}: {details['msg'].replace('Input should', 'this should')}")
