"""Page content as plain data, which `assets/board.js` hands to React.

Dash gives each of its own HTML components a subscription to its store, which makes a table of a
thousand cells slow to build, send and draw. Text here is only ever text: nothing takes raw markup.
"""

from collections.abc import Iterable
from typing import Any, TypeAlias

Element: TypeAlias = dict[str, Any]
Node: TypeAlias = Element | str | Iterable["Node"] | None


def h(selector: str, /, *children: Node, **attributes: Any) -> Element:
    """An element such as `h("a.button", "Open", href=url)`. `data_x` is written `data-x`."""
    tag, *classes = selector.split(".")
    props = {name.replace("_", "-"): v for name, v in attributes.items() if v is not None}
    if classes:
        props["className"] = " ".join(filter(None, classes))
    return {"tag": tag or "div", "props": props, "children": _flat(children)}


def _flat(nodes: Iterable[Node]) -> list[Element | str | None]:
    # None keeps its place, so that its siblings keep their state when it comes and goes.
    flat: list[Element | str | None] = []
    for node in nodes:
        if node is None or isinstance(node, str | dict):
            flat.append(node)
        else:
            flat += _flat(node)
    return flat
