"""Tables as CSV that is safe to open in a spreadsheet."""

import csv
import io
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from types import UnionType
from typing import Any, get_args

from pydantic import BaseModel

from keelwatch.api.errors import NotFoundError
from keelwatch.api.queries import Page
from keelwatch.dashboard.actions import ById
from keelwatch.dashboard.cards import silences
from keelwatch.dashboard.pages import incidents, release, releases, rules, runs, settings, tools
from keelwatch.dashboard.visit import Visit

_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")
_BYTE_ORDER_MARK = "\ufeff"  # Without it, Excel does not read UTF-8.
_PIECE_LENGTH = 64 * 1024

_Rows = Callable[[Visit], Iterable[BaseModel]]


def _paged(read: Callable[..., Page[Any]]) -> _Rows:
    def rows(visit: Visit) -> Iterator[BaseModel]:
        page = read(visit, limit=1000, cursor=None)
        yield from page.items
        while page.next:
            page = read(visit, limit=1000, cursor=page.next)
            yield from page.items

    return rows


_TABLES: dict[str, _Rows] = {
    "actions": lambda visit: (
        visit.backend.on_call.incidents.get(visit.project, visit.query(ById).id).directives
    ),
    "changes": lambda visit: release.comparison(visit).changes,
    "channels": lambda visit: visit.backend.on_call.channels.list(visit.project),
    "evaluations": lambda visit: release.comparison(visit).evaluations,
    "figures": lambda visit: release.comparison(visit).figures,
    "firings": _paged(rules.firings),
    "incidents": _paged(incidents.matching),
    "models": lambda visit: visit.backend.metrics.models(visit.project, visit.filters),
    "releases": _paged(releases.matching),
    "rules": lambda visit: visit.backend.rules.rules(visit.project, visit.filters).items,
    "runs": _paged(runs.matching),
    "services": lambda visit: visit.backend.metrics.services(visit.project, visit.filters),
    "silences": _paged(silences.current),
    "tokens": settings.tokens,
    "tools": tools.matching,
}


def as_csv(visit: Visit, name: str) -> Iterator[str]:
    """In pieces. The first row is read at once, so that a bad request is refused as such."""
    if name not in _TABLES:
        raise NotFoundError(f"there is no such table. Use one of: {', '.join(_TABLES)}")
    rows = iter(_TABLES[name](visit))
    first = next(rows, None)
    return iter(()) if first is None else _pieces(list(_columns(type(first))), chain([first], rows))


def _columns(model: type[BaseModel]) -> Iterator[Sequence[str]]:
    """The REST API's fields. One that has fields of its own gives a column for each."""
    for name, field in model.model_fields.items():
        kind = field.annotation
        kind = get_args(kind)[0] if isinstance(kind, UnionType) else kind
        if isinstance(kind, type) and issubclass(kind, BaseModel):
            yield from ((name, part) for part in kind.model_fields)
        else:
            yield (name,)
    yield from ((name,) for name in model.model_computed_fields)


def _pieces(columns: list[Sequence[str]], rows: Iterable[BaseModel]) -> Iterator[str]:
    text = io.StringIO()
    text.write(_BYTE_ORDER_MARK)
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(".".join, columns))
    for row in rows:
        fields = row.model_dump(mode="json")
        writer.writerow(_cell(_value(fields, *column)) for column in columns)
        if text.tell() >= _PIECE_LENGTH:
            yield text.getvalue()
            text.seek(0)
            text.truncate()
    yield text.getvalue()


def _value(fields: dict[str, Any], name: str, part: str | None = None) -> object:
    return fields[name][part] if part and fields[name] else fields[name]


def _cell(value: object) -> object:
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False) if value else ""
    if isinstance(value, str) and (
        value.lstrip().startswith(_FORMULA_STARTS) or value[:1].isspace()
    ):
        return f"'{value}"
    return value
