"""A figure with its definition, its sample size, its change and the way to the runs behind it."""

from collections.abc import Callable

from keelwatch.dashboard import words
from keelwatch.dashboard.elements import Element, Node, h
from keelwatch.dashboard.widgets import definition, icon

# A smaller move of a rate is shown without a colour.
_NOTABLE = 0.01


def tile(
    name: str,
    value: str,
    *beneath: Node,
    href: str | None = None,
    change: Node = None,
    about: Node = None,
) -> Element:
    return h(
        "section.tile",
        h("header", h("h2", name), about and definition(name, about)),
        h(".reading", h("a.value" if href else "span.value", value, href=href), change),
        h(".sub", *beneath),
        aria_label=name,
    )


def rate_change(difference: float | None, *, is_judged: bool = True) -> Node:
    """Up is good, for a rate that is judged."""
    if difference is None:
        return None
    is_notable = is_judged and abs(difference) >= _NOTABLE
    return change(difference, words.points, ("good" if difference > 0 else "bad") * is_notable)


def change(difference: float | None, spell: Callable[[float], str], tone: str = "") -> Node:
    if difference is None:
        return None
    amount, direction = spell(abs(difference)), "up" if difference > 0 else "down"
    if amount == spell(0) or amount.startswith("<"):
        return h("span.change", "no change")
    meaning = f"{direction} {amount} on the period before"
    return h(
        f"span.change.{tone}",
        icon(direction),
        amount,
        title=meaning,
        role="img",
        aria_label=meaning,
    )
