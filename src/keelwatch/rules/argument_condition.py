"""Conditions on a tool call's arguments, in the grammar of rules."""

import operator
from collections.abc import Mapping, Sized
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum
from fnmatch import fnmatchcase
from math import isfinite
from os import PathLike, fspath
from typing import Any

from keelwatch.rules.condition import ARITHMETIC, COMPARISONS, InvalidConditionError
from keelwatch.rules.spelling import suggest
from keelwatch.rules.syntax import Binary, ConditionError, Constant, Node, Signal, Unary, parse

_USAGE = {
    "arg": 'arg("order.total")',
    "length": "length(recipients)",
    "matches": 'matches(to, "*@example.com")',
}
_ON_NUMBERS = COMPARISONS | ARITHMETIC | {"/": operator.truediv}


class UndecidableError(Exception):
    """An argument is missing or of the wrong type. The message quotes no value."""


@dataclass(frozen=True)
class ArgumentCondition:
    text: str
    root: Node

    @classmethod
    def parse(cls, text: str) -> "ArgumentCondition":
        try:
            root = parse(text)
            _check(root)
            if isinstance(root, Constant) or (
                isinstance(root, Binary) and root.operator in ARITHMETIC
            ):
                raise ConditionError("this is not a comparison. Write it like: amount > $500")
        except ConditionError as problem:
            raise InvalidConditionError([problem]) from None
        return cls(text.strip(), root)

    def holds(self, args: Mapping[str, Any]) -> bool:
        return bool(_typed(self.root, args, bool))


def argument(args: Mapping[str, Any], path: str) -> Any:
    """The value at a dotted path. As in rules, the letter case of names does not matter."""
    value: Any = args
    for name in path.split("."):
        fields = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
        found = [fields[key] for key in fields if str(key).lower() == name.lower()]
        if len(found) != 1 or found[0] is None:
            raise UndecidableError(f"{path} is {'given twice' if found[1:] else 'missing'}")
        value = found[0]
    return value


def _check(node: Node) -> None:
    if isinstance(node, Binary):
        _check(node.left)
        _check(node.right)
    elif isinstance(node, Unary):
        _check(node.operand)
    elif isinstance(node, Signal) and node.args:
        if node.name not in _USAGE:
            fix = suggest(node.name, _USAGE)
            raise ConditionError(f"unknown function {node.name!r}. {fix}", node.offset)
        count, ends_in_text = 2 if node.name == "matches" else 1, node.name != "length"
        if len(node.args) != count or isinstance(node.argument, str) != ends_in_text:
            raise ConditionError(f"write it like {_USAGE[node.name]}", node.offset)
        _check(node.args[0])


def _value(node: Node, args: Mapping[str, Any]) -> Any:
    if isinstance(node, Constant):
        return node.value
    if isinstance(node, Signal):
        return _read(node, args)
    if isinstance(node, Unary):
        if node.operator == "not":
            return not _typed(node.operand, args, bool)
        return -_typed(node.operand, args, float)
    if node.operator == "and":
        return _typed(node.left, args, bool) and _typed(node.right, args, bool)
    if node.operator == "or":
        return _typed(node.left, args, bool) or _typed(node.right, args, bool)
    if node.operator in ("==", "!="):
        left, right = _value(node.left, args), _value(node.right, args)
        if type(left) is not type(right):
            raise UndecidableError(f"{node.left} and {node.right} are of different types")
        return (left == right) == (node.operator == "==")
    left, right = _typed(node.left, args, float), _typed(node.right, args, float)
    return _ON_NUMBERS[node.operator](left, right)


def _read(signal: Signal, args: Mapping[str, Any]) -> Any:
    if signal.args and signal.name == "matches":
        return fnmatchcase(_typed(signal.args[0], args, str), str(signal.argument))
    if signal.args and signal.name == "length":
        return float(len(_typed(signal.args[0], args, Sized)))
    value = argument(args, str(signal.argument) if signal.args else signal.name)
    if isinstance(value, Enum):
        value = value.value
    if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
        if not isfinite(value):
            raise UndecidableError(f"{signal} is not a finite number")
        return float(value)
    return fspath(value) if isinstance(value, PathLike) else value


def _typed(node: Node, args: Mapping[str, Any], wanted: type) -> Any:
    value = _value(node, args)
    if not isinstance(value, wanted):
        kinds = {bool: "true or false", float: "a number", str: "text", Sized: "text or a list"}
        raise UndecidableError(f"{node} is not {kinds[wanted]}")
    return value
