"""Forms that change the URL, and forms that run an action."""

from collections.abc import Iterable, Mapping

from keelwatch.dashboard.elements import Element, Node, h
from keelwatch.dashboard.visit import Visit


def filter_form(visit: Visit, *fields: Node, **params: object) -> Element:
    """Its fields, and `params`, go into this page's URL. A choice applies at once."""
    return h("form.filters", *fields, action=visit.here(**params), role="search")


def action_form(action: str, *fields: Node, confirm: str | None = None, **given: object) -> Element:
    """Sends its fields, and `given`, to the action of that name. `confirm` is asked first."""
    hidden = (
        h("input", type="hidden", name=name, value=str(value))
        for name, value in given.items()
        if value is not None
    )
    key = f"{action}{given}"
    return h("form.action", hidden, *fields, data_action=action, data_confirm=confirm, key=key)


def action_button(
    label: str, action: str, *, style: str = "", confirm: str | None = None, **given: object
) -> Element:
    return action_form(action, submit(label, style), confirm=confirm, **given)


def result_of(action: str, *until_then: Node) -> Element:
    """The place for whatever the action answered with, besides its message."""
    return h("Result", *until_then, action=action)


def popover(label: Node, *content: Node, style: str = "button") -> Element:
    return h("details.popover", h(f"summary.{style}", label), h(".panel", *content))


def submit(label: str, style: str = "") -> Element:
    return h(f"button.{style}", label, type="submit")


def field(label: str, control: Node) -> Element:
    return h("label.field", h("span", label), control)


def text(name: str, value: str = "", **attributes: object) -> Element:
    attributes = {"type": "text", "autoComplete": "off", "spellCheck": False} | attributes
    return h("input", name=name, defaultValue=value, **attributes)


def options(names: Iterable[str]) -> dict[str, str]:
    return {name: name.capitalize() for name in names}


def choice(name: str, options: Mapping[str, str], value: str = "", **attributes: object) -> Element:
    listed = options if value in options else {**options, value: value}
    items = (h("option", label, value=option, key=option) for option, label in listed.items())
    return h("select", items, name=name, defaultValue=value, **attributes)
