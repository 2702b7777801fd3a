"""Checks that a parsed condition makes sense: known signals, right arguments, matching units."""

from collections.abc import Iterator

from keelwatch.rules.run_signals import RUN_SIGNALS, RunSignal
from keelwatch.rules.spelling import suggest
from keelwatch.rules.syntax import Binary, ConditionError, Constant, Node, Signal, Unary
from keelwatch.rules.units import Kind
from keelwatch.rules.window_signals import (
    LOOKBACKS,
    RELEASE_REGRESSED,
    WINDOW_SIGNALS,
    WindowSignal,
)

MAX_LOOKBACK = 90 * 86400

_UNITLESS = {Kind.NUMBER, Kind.COUNT, Kind.RATIO}
_NUMERIC = _UNITLESS | {Kind.DURATION, Kind.MONEY}
_EXAMPLES = {
    Kind.DURATION: "10s or 500ms",
    Kind.MONEY: "$2.50",
    Kind.RATIO: "80% or 0.8",
    Kind.COUNT: "20, 50k or 2M",
    Kind.NUMBER: "0.5",
    Kind.TEXT: '"text"',
    Kind.TRUTH: "true",
}


def signals_in(node: Node) -> Iterator[Signal]:
    """Every signal that the condition reads; a lookback counts as one."""
    if isinstance(node, Signal):
        yield node
    elif isinstance(node, Unary):
        yield from signals_in(node.operand)
    elif isinstance(node, Binary):
        yield from signals_in(node.left)
        yield from signals_in(node.right)


def measured(signal: Signal) -> Signal:
    """The signal itself, or the one that a lookback reads."""
    inner = signal.args[0] if signal.name in LOOKBACKS and signal.args else signal
    return inner if isinstance(inner, Signal) else signal


def definition(signal: Signal) -> RunSignal | WindowSignal:
    name = measured(signal).name
    return RUN_SIGNALS.get(name) or WINDOW_SIGNALS[name]


def problems_in(root: Node) -> list[ConditionError]:
    problems = [problem for signal in signals_in(root) if (problem := _misuse(signal))]
    if problems:
        return problems

    of_run = [signal for signal in signals_in(root) if signal.name in RUN_SIGNALS]
    of_window = [signal for signal in signals_in(root) if signal.name not in RUN_SIGNALS]
    if of_run and of_window:
        message = (
            f"{of_run[0]} is about one run and {of_window[0]} about a window of runs. "
            "Write two rules, or define a rate"
        )
        problems.append(ConditionError(message, max(of_run[0].offset, of_window[0].offset)))
    elif any(signal.name == RELEASE_REGRESSED for signal in of_window) and (
        of_tool := [signal for signal in of_window if measured(signal).name.startswith("tool_")]
    ):
        message = (
            f"{of_tool[0]} is about a tool and {RELEASE_REGRESSED} about a release. Write two rules"
        )
        problems.append(ConditionError(message, of_tool[0].offset))
    elif not of_run and not of_window:
        problems.append(ConditionError("the condition reads no signal, so it can never change"))
    _check_truth(root, problems)
    return problems


def _misuse(signal: Signal) -> ConditionError | None:
    if signal.name in LOOKBACKS:
        return _misused_lookback(signal)
    if signal.name not in RUN_SIGNALS and signal.name not in WINDOW_SIGNALS:
        fix = suggest(signal.name, [*RUN_SIGNALS, *WINDOW_SIGNALS, *LOOKBACKS])
        fix += " Text goes in quotes" if "_" not in signal.name and signal.offset else ""
        return ConditionError(f"unknown signal {signal.name!r}. {fix}", signal.offset)

    wanted = definition(signal).argument
    if wanted is None:
        message = f"{signal.name} takes no argument"
        return ConditionError(message, signal.offset) if signal.args else None
    value = signal.argument if len(signal.args) == 1 else None
    if wanted is Kind.TEXT and not isinstance(value, str):
        return ConditionError(
            f'{signal.name} takes a name in quotes: {signal.name}("…")', signal.offset
        )
    if wanted is Kind.RATIO and not (isinstance(value, float) and 0 < value < 1):
        return ConditionError(
            f"{signal.name} takes a share under 100%: {signal.name}(95%)", signal.offset
        )
    return None


def _misused_lookback(signal: Signal) -> ConditionError | None:
    inner, rest = measured(signal), signal.args[1:]
    if inner.name not in LOOKBACKS and (problem := _misuse(inner)):
        return problem
    period_is_valid = all(
        isinstance(period, Constant)
        and period.kind is Kind.DURATION
        and 0 < float(period.value) <= MAX_LOOKBACK
        for period in rest
    )
    if inner.name not in WINDOW_SIGNALS or len(rest) > 1 or not period_is_valid:
        example = f"{signal.name}(task_completion_rate, 1d)"
        message = f"{signal.name} takes a window signal and a length of time up to 90d: {example}"
        return ConditionError(message, signal.offset)
    if inner.name in ("silent_for", "failed_in_a_row", "streak_chance", RELEASE_REGRESSED):
        return ConditionError(f"{inner.name} is only known for the present", inner.offset)
    return None


def _check_truth(node: Node, problems: list[ConditionError]) -> None:
    """Check each part of a chain of `and` and `or` by itself, so that all mistakes are found."""
    if isinstance(node, Binary) and node.operator in ("and", "or"):
        _check_truth(node.left, problems)
        _check_truth(node.right, problems)
        return
    try:
        _require_truth(node)
    except ConditionError as problem:
        problems.append(problem)


def _require_truth(node: Node) -> Kind:
    kind = _kind_of(node)
    if kind is not Kind.TRUTH:
        operator = "==" if kind is Kind.TEXT else ">"
        example = f"{node} {operator} {_EXAMPLES[kind].split()[0].rstrip(',')}"
        raise ConditionError(f"{node} is {kind.value}. Compare it: {example}", node.offset)
    return kind


def _require_number(node: Node) -> Kind:
    kind = _kind_of(node)
    if kind not in _NUMERIC:
        raise ConditionError(f"{node} is {kind.value}, not a number. Use == or !=", node.offset)
    return kind


def _kind_of(node: Node) -> Kind:
    if isinstance(node, Constant):
        return node.kind
    if isinstance(node, Signal):
        return definition(node).kind
    if isinstance(node, Unary):
        return (_require_truth if node.operator == "not" else _require_number)(node.operand)
    if node.operator in ("and", "or"):
        _require_truth(node.left)
        return _require_truth(node.right)

    kind_of_side = _kind_of if node.operator in ("==", "!=") else _require_number
    left, right = kind_of_side(node.left), kind_of_side(node.right)
    if node.operator in ("*", "/"):
        return _scaled_kind(node, left, right)
    common = _common_kind(node, left, right)
    return common if node.operator in ("+", "-") else Kind.TRUTH


def _scaled_kind(node: Binary, left: Kind, right: Kind) -> Kind:
    if right in _UNITLESS:
        return Kind.NUMBER if left in _UNITLESS else left
    if node.operator == "*" and left in _UNITLESS:
        return right
    if node.operator == "/" and left is right:
        return Kind.NUMBER
    verb = "multiply" if node.operator == "*" else "divide"
    raise ConditionError(f"cannot {verb} {left.value} by {right.value}", node.offset)


def _common_kind(node: Binary, left: Kind, right: Kind) -> Kind:
    subject, kind, other, other_kind = node.left, left, node.right, right
    if isinstance(subject, Constant) and not isinstance(other, Constant):
        subject, kind, other, other_kind = other, other_kind, subject, kind

    if isinstance(other, Constant):
        _check_constant(subject, kind, other)
        if other.kind is Kind.NUMBER and other.value == 0 and kind in _NUMERIC:
            return kind
    if kind is other_kind:
        return kind
    if Kind.NUMBER in (kind, other_kind) and {kind, other_kind} <= _UNITLESS:
        return other_kind if kind is Kind.NUMBER else kind

    found = (
        "has no unit"
        if other_kind is Kind.NUMBER and kind in _NUMERIC
        else f"is {other_kind.value}"
    )
    message = f"{subject} is {kind.value}, but {other} {found}. Write it like {_EXAMPLES[kind]}"
    raise ConditionError(message, other.offset)


def _check_constant(subject: Node, kind: Kind, constant: Constant) -> None:
    if kind is Kind.RATIO and constant.kind is Kind.NUMBER and float(constant.value) > 1:
        message = f"{subject} is a share from 0 to 1. Did you mean {constant}%?"
        raise ConditionError(message, constant.offset)
    choices = definition(subject).choices if isinstance(subject, Signal) else ()
    if choices and constant.kind is Kind.TEXT and constant.value not in choices:
        fix = suggest(str(constant.value).lower(), choices)
        raise ConditionError(f"{subject} is never {constant}. {fix}", constant.offset)
