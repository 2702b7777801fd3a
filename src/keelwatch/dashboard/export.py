"""Tables as CSV that is safe to open in a spreadsheet."""

import csv
import io
import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from pydantic import BaseModel

from keelwatch.api.errors import NotFoundError
from keelwatch.api.queries import Page
from keelwatch.dashboard.pages import incidents, releases, rules, runs
from keelwatch.dashboard.visit import Visit

MOST_ROWS = 10_000

_MOST_PAGES = 50
_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


def _paged(read: Callable[..., Page[Any]]) -> Callable[[Visit], Iterator[BaseModel]]:
    def rows(visit: Visit) -> Iterator[BaseModel]:
        cursor, left = None, MOST_ROWS
        for _ in range(_MOST_PAGES):
            page = read(visit, limit=min(left, 1000), cursor=cursor)
            yield from page.items
            cursor, left = page.next, left - len(page.items)
            if not cursor or not left:
                return

    return rows


_TABLES: dict[str, Callable[[Visit], Iterable[BaseModel]]] = {
    "incidents": _paged(incidents.matching),
    "models": lambda visit: visit.backend.metrics.models(visit.project, visit.filters),
    "firings": _paged(rules.firings),
    "releases": _paged(releases.matching),
    "rules": lambda visit: visit.backend.rules.rules(visit.project, visit.filters).items,
    "runs": _paged(runs.matching),
    "services": lambda visit: visit.backend.metrics.services(visit.project, visit.filters),
    "tools": lambda visit: visit.backend.metrics.tools(visit.project, visit.filters),
}


def as_csv(visit: Visit, name: str) -> str:
    """The columns are the REST API's fields, and figures are not rounded."""
    if name not in _TABLES:
        raise NotFoundError(f"there is no such table. Use one of: {', '.join(_TABLES)}")
    rows = [row.model_dump(mode="json") for row in _TABLES[name](visit)]
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows(map(list, rows[:1]))
    writer.writerows(map(_cell, row.values()) for row in rows)
    return text.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False) if value else ""
    if isinstance(value, str) and (
        value.lstrip().startswith(_FORMULA_STARTS) or value[:1].isspace()
    ):
        return f"'{value}"
    return value
