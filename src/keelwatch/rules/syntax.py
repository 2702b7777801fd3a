"""The grammar of conditions, and the tree that a condition is parsed into."""

from dataclasses import dataclass, field
from functools import cache
from typing import TypeAlias

from lark import Lark, Token, Transformer, UnexpectedCharacters, UnexpectedToken, v_args

from keelwatch.rules.units import QUANTITY_PATTERN, Kind, parse_quantity

MAX_LENGTH = 4000
MAX_DEPTH = 64

_GRAMMAR = rf"""
?start: either
?either: both | either OR both -> binary
?both: negation | both AND negation -> binary
?negation: comparison | NOT negation -> unary
?comparison: sum | sum COMPARE sum -> binary
?sum: product | sum (PLUS | MINUS) product -> binary
?product: signed | product TIMES signed -> binary
?signed: atom | MINUS signed -> unary
?atom: QUANTITY -> quantity
     | TEXT -> text
     | (TRUE | FALSE) -> truth
     | NAME ["(" [either ("," either)*] ")"] -> signal
     | "(" either ")"

OR: "or"i
AND: "and"i
NOT: "not"i
TRUE: "true"i
FALSE: "false"i
COMPARE: /[<>]=?|[=!]=/
PLUS: "+"
MINUS: "-"
TIMES: "*" | "/"
QUANTITY: /{QUANTITY_PATTERN}/
TEXT: /"[^"]*"|'[^']*'/
NAME: /[a-z_][a-z0-9_]*/i
%ignore /\s+/
"""

_HINTS = {
    "=": "Write == to compare",
    "&": "Write 'and'",
    "|": "Write 'or'",
    "!": "Write 'not', or != to compare",
    '"': "This text has no closing quote",
    "'": "This text has no closing quote",
    ",": "Write numbers like 50000, 50k or 0.4, and join conditions with 'and' or 'or'",
    "“": "Use straight quotes",
    "≥": "Write >=",
    "≤": "Write <=",
}


class ConditionError(ValueError):
    """A mistake in a condition, `offset` characters into it."""

    def __init__(self, message: str, offset: int = 0) -> None:
        super().__init__(message)
        self.offset = offset


@dataclass(frozen=True, kw_only=True)
class _Placed:
    offset: int = field(default=0, compare=False)
    depth: int = field(default=1, compare=False)


@dataclass(frozen=True)
class Constant(_Placed):
    value: float | str | bool
    kind: Kind
    source: str = field(compare=False)

    def __str__(self) -> str:
        return self.source


@dataclass(frozen=True)
class Signal(_Placed):
    name: str
    args: tuple["Node", ...] = ()

    def __str__(self) -> str:
        return f"{self.name}({', '.join(map(str, self.args))})" if self.args else self.name

    @property
    def argument(self) -> float | str | None:
        """The value of the last argument, where that is a constant."""
        last = self.args[-1] if self.args else None
        return last.value if isinstance(last, Constant) else None


@dataclass(frozen=True)
class Unary(_Placed):
    operator: str
    operand: "Node"

    def __str__(self) -> str:
        return f"{self.operator} {self.operand}"


@dataclass(frozen=True)
class Binary(_Placed):
    left: "Node"
    operator: str
    right: "Node"

    def __str__(self) -> str:
        return f"{self.left} {self.operator} {self.right}"


Node: TypeAlias = Constant | Signal | Unary | Binary


def _placed(token: Token, *children: Node) -> dict[str, int]:
    offset, depth = token.start_pos or 0, 1 + max((child.depth for child in children), default=0)
    if depth > MAX_DEPTH:
        raise ConditionError(
            f"the condition has more than {MAX_DEPTH} levels. Split the rule", offset
        )
    return {"offset": offset, "depth": depth}


@v_args(inline=True)
class _TreeBuilder(Transformer[Token, Node]):
    def quantity(self, token: Token) -> Node:
        try:
            value, kind = parse_quantity(str(token))
        except ValueError as error:
            raise ConditionError(str(error), token.start_pos or 0) from None
        return Constant(value, kind, str(token), **_placed(token))

    def text(self, token: Token) -> Node:
        return Constant(token[1:-1], Kind.TEXT, str(token), **_placed(token))

    def truth(self, token: Token) -> Node:
        return Constant(token.type == "TRUE", Kind.TRUTH, token.lower(), **_placed(token))

    def signal(self, name: Token, *args: Node) -> Node:
        return Signal(name.lower(), args, **_placed(name, *args))

    def unary(self, operator: Token, operand: Node) -> Node:
        return Unary(operator.lower(), operand, **_placed(operator, operand))

    def binary(self, left: Node, operator: Token, right: Node) -> Node:
        return Binary(left, operator.lower(), right, **_placed(operator, left, right))


@cache
def _parser() -> Lark:
    return Lark(
        _GRAMMAR, parser="lalr", lexer="basic", transformer=_TreeBuilder(), maybe_placeholders=False
    )


def parse(text: str) -> Node:
    if len(text) > MAX_LENGTH:
        raise ConditionError(
            f"the condition is longer than {MAX_LENGTH} characters. Split the rule"
        )
    try:
        return _parser().parse(text)  # type: ignore[return-value]
    except UnexpectedCharacters as error:
        raise _unexpected(error.char, _HINTS.get(error.char), error.pos_in_stream) from None
    except UnexpectedToken as error:
        token = error.token
        if token.type == "$END":
            missing = "a closing ')'" if "RPAR" in error.expected else "a signal or a value"
            raise ConditionError(
                f"the condition ends where {missing} should be", len(text)
            ) from None
        chained = token.type == "COMPARE" and "AND" in error.expected
        hint = "Join two comparisons with 'and'" if chained else _HINTS.get(token)
        raise _unexpected(token, hint, token.start_pos) from None


def _unexpected(found: str, hint: str | None, offset: int | None) -> ConditionError:
    hint = hint or "A condition looks like: steps > 20 and cost > $2"
    return ConditionError(f"unexpected {str(found)!r}. {hint}", offset or 0)
