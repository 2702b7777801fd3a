"""A checked condition, and its evaluation to true, false or unknown (None)."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from keelwatch.rules.checker import definition, measured, problems_in, signals_in
from keelwatch.rules.run_signals import RUN_SIGNALS
from keelwatch.rules.syntax import Binary, ConditionError, Constant, Node, Signal, Unary, parse
from keelwatch.rules.units import format_value
from keelwatch.rules.window_signals import RELEASE_REGRESSED, WINDOW_SIGNALS

# Reads a value from a subject (a run, or a window of a service) at a moment. None is unknown.
Reader: TypeAlias = Callable[[Any, float], Any]


def _divide(dividend: float, divisor: float) -> float | None:
    return dividend / divisor if divisor else None


ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": _divide,
}
COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}


class InvalidConditionError(ValueError):
    def __init__(self, problems: list[ConditionError]) -> None:
        super().__init__("; ".join(map(str, problems)))
        self.problems = problems


@dataclass(frozen=True)
class Condition:
    text: str
    root: Node
    signals: tuple[Signal, ...]

    @classmethod
    def parse(cls, text: str) -> "Condition":
        try:
            root = parse(text)
        except ConditionError as problem:
            raise InvalidConditionError([problem]) from None
        if problems := problems_in(root):
            raise InvalidConditionError(problems)
        return cls(" ".join(text.split()), root, tuple(dict.fromkeys(signals_in(root))))

    @property
    def is_about_a_run(self) -> bool:
        return self.signals[0].name in RUN_SIGNALS

    @property
    def is_about_a_release(self) -> bool:
        return any(signal.name == RELEASE_REGRESSED for signal in self.signals)

    @property
    def sources(self) -> set[str]:
        """What a window condition is computed from."""
        names = (measured(signal).name for signal in self.signals)
        return {WINDOW_SIGNALS[name].source for name in names if name in WINDOW_SIGNALS}

    def compile(self, reader_of: Callable[[Signal], Reader]) -> Reader:
        return _compile(self.root, reader_of)

    def describe(self, values: dict[str, Any]) -> str:
        """The values of this condition's signals in words: 'tool_latency_p99 is 12s'."""
        return ", ".join(
            f"{signal} is {format_value(values[str(signal)], definition(signal).kind)}"
            for signal in self.signals
        )


def run_reader(signal: Signal) -> Reader:
    read, argument = RUN_SIGNALS[signal.name].read, signal.argument
    return lambda run, now: read(run, now, argument)


def as_threshold(node: Node) -> tuple[Signal, str, float] | None:
    """The parts of a comparison between a signal and a number, with the signal on the left."""
    if not isinstance(node, Binary) or node.operator not in COMPARISONS:
        return None
    for signal, comparison, limit in (
        (node.left, node.operator, node.right),
        (node.right, _MIRRORED[node.operator], node.left),
    ):
        if (
            isinstance(signal, Signal)
            and isinstance(limit, Constant)
            and isinstance(limit.value, float)
        ):
            return signal, comparison, limit.value
    return None


def _compile(node: Node, reader_of: Callable[[Signal], Reader]) -> Reader:
    if isinstance(node, Constant):
        value = node.value
        return lambda subject, now: value
    if isinstance(node, Signal):
        return reader_of(node)
    if isinstance(node, Unary):
        apply: Callable[[Any], Any] = operator.not_ if node.operator == "not" else operator.neg
        operand = _compile(node.operand, reader_of)
        return lambda subject, now: None if (v := operand(subject, now)) is None else apply(v)

    left, right = _compile(node.left, reader_of), _compile(node.right, reader_of)
    if node.operator in ("and", "or"):
        return _connective(left, right, decisive=node.operator == "or")
    if node.operator in ARITHMETIC:
        return _unknown_if_either_is(left, right, _without_float_noise(ARITHMETIC[node.operator]))
    return _unknown_if_either_is(left, right, COMPARISONS[node.operator])


def _without_float_noise(combine: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Make 90% - 70% equal 20%, as the author of a rule would expect."""
    return lambda a, b: None if (value := combine(a, b)) is None else round(value, 12)


def _connective(left: Reader, right: Reader, *, decisive: bool) -> Reader:
    """One true side decides `or`, and one false side `and`, even if the other is unknown."""

    def read(subject: Any, now: float) -> Any:
        first = left(subject, now)
        if first is decisive:
            return decisive
        second = right(subject, now)
        if second is decisive:
            return decisive
        return None if first is None or second is None else not decisive

    return read


def _unknown_if_either_is(
    left: Reader, right: Reader, combine: Callable[[Any, Any], Any]
) -> Reader:
    def read(subject: Any, now: float) -> Any:
        first = left(subject, now)
        if first is None:
            return None
        second = right(subject, now)
        return None if second is None else combine(first, second)

    return read
