"""The pieces that pages are made of."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Generic, TypeVar

from keelwatch.dashboard import words
from keelwatch.dashboard.elements import Element, Node, h
from keelwatch.dashboard.visit import Visit

Row = TypeVar("Row")

# A state is always spelt out, so its colour is never the only way to tell it.
_TONES = {
    "good": "verified unverified completed resolved applied sent safe ok passed working",
    "bad": "critical failed error open regressed firing undeliverable failing",
    "warn": "major killed rejected acknowledged declined denied pending unclear",
    "note": "warning waiting",
    "live": "running",
}
_TONE_OF = {state: tone for tone, states in _TONES.items() for state in states.split()}


def icon(name: str) -> Element:
    return h("Icon", name=name)


def link(text: Node, href: str, **attributes: object) -> Element:
    return h("a", text, href=href, **attributes)


def muted(*text: Node) -> Element:
    return h("span.muted", *text)


def code(text: str) -> Element:
    return h("code", text)


def badge(state: str, text: str | None = None) -> Element:
    return h(f"span.badge.{_TONE_OF.get(state, '')}", text or words.sentence(state))


def status(state: str, text: str | None = None) -> Element:
    """Quieter than a badge, for a column in which every row has one."""
    return h(f"span.status.{_TONE_OF.get(state, '')}", text or words.sentence(state))


def ago(visit: Visit, moment: datetime) -> Element:
    return h("time", words.ago(moment, visit.now), title=words.exact(moment))


def clock(visit: Visit, moment: datetime) -> Element:
    return h("time", words.clock(moment, visit.now), title=words.exact(moment))


def stack(first: Node, *second: Node) -> Element:
    return h(".stack", h("", first), h(".sub", *second))


def dotted(*parts: Node) -> Sequence[Node]:
    return [node for part in parts if part for node in (" · ", part)][1:]


def place(service: str, environment: str) -> str:
    """The usual environment goes without saying."""
    return service if environment in ("default", "production") else f"{service} ({environment})"


def card(title: str, *body: Node, tools: Node = None, about: Node = None) -> Element:
    header = h("header", h("h2", title), about and definition(title, about), h(".tools", tools))
    return h("section.card", header, *body, aria_label=title, key=title)


def definition(of: str, *text: Node) -> Element:
    opener = h("summary", icon("info"), aria_label=f"About: {of}")
    return h("details.popover.about", opener, h(".panel", *text))


def empty(title: str, *help_text: Node) -> Element:
    return h(".empty", h("strong", title), h("p", *help_text) if help_text else None)


def notice(tone: str, *text: Node) -> Element:
    return h(f".notice.{tone}", icon("alert" if tone in ("bad", "warn") else "info"), h("", *text))


def facts(pairs: Mapping[str, Node]) -> Element:
    return h("dl.facts", ((h("dt", name), h("dd", v)) for name, v in pairs.items() if v))


def snippet(text: str) -> Element:
    copy = h("button.small", "Copy", type="button", data_copy=text)
    return h(".snippet", h("pre", text, tabIndex=0), copy)


def tabs(options: Iterable[tuple[Node, str, bool]], label: str) -> Element:
    links = (link(text, url, aria_current="true" if on else None) for text, url, on in options)
    return h("nav.tabs", links, aria_label=label)


def csv_link(visit: Visit, name: str, **params: object) -> Element:
    return h(
        "a.quiet.extra", icon("download"), "CSV", href=visit.export_url(name, **params), download=""
    )


@dataclass(frozen=True)
class Column(Generic[Row]):
    heading: str
    cell: Callable[[Row], Node]
    # `num` aligns right, `wide` takes the spare room, and `extra` is hidden on a phone.
    style: str = ""
    about: str | None = None


def table(
    rows: Sequence[Row],
    *columns: Column[Row],
    key: Callable[[Row], object] | None = None,
    otherwise: Node = None,
) -> Node:
    if not rows:
        return otherwise
    headings = (h(f"th.{c.style}", c.heading, scope="col", title=c.about) for c in columns)
    body = (
        h("tr", (h(f"td.{c.style}", c.cell(row)) for c in columns), key=key and str(key(row)))
        for row in rows
    )
    return h(".scroll", h("table", h("thead", h("tr", headings)), h("tbody", body)))


def pager(
    visit: Visit, cursor: str | None, onward: str = "Older", *, follows: bool = False
) -> Node:
    """With `follows`, the browser goes on to the next page by itself."""
    is_first = "cursor" not in visit.params
    if is_first and not cursor:
        return None
    back = h("a.button", "First page", href=visit.here(), data_top="")
    on = h(
        "a.button", onward, href=visit.here(cursor=cursor), data_top="", data_follow=follows or None
    )
    return h("footer.pager", None if is_first else back, on if cursor else None)


def chips(visit: Visit, labels: Mapping[str, str]) -> Node:
    """Each of these filters that is in the URL, as a link that removes it."""
    return [
        h(
            "a.chip",
            label.format(visit.params[name]),
            icon("close"),
            href=visit.here(**{name: None}),
            title="Remove this filter",
        )
        for name, label in labels.items()
        if name in visit.params
    ]
