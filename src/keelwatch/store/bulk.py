"""Many rows in one statement.

Python's sqlite3 gives up the GIL for every row that it steps through, and beside a busy thread
each of those costs a wait to get it back. One statement for many rows waits once.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from operator import itemgetter
from typing import Any, TypeVar, cast

import msgspec
from sqlalchemy import Executable, LargeBinary, SelectBase, func, select
from sqlalchemy.dialects import postgresql, sqlite

from keelwatch.store.database import Transaction
from keelwatch.store.tables.base import Table

Row = TypeVar("Row")

# A larger statement, with its copy of every value, no longer fits in a core's cache.
_MOST_VALUES = 512
_POSTGRES_TYPES = {bool: "bool", int: "int8", float: "float8", str: "text", bytes: "bytea"}
_WRITE = re.compile(r"^(INSERT|UPDATE)")
_SLOT = re.compile(r"\{(rows|list)\}")


def execute(
    tx: Transaction, sql: str, rows: Sequence[Sequence[Any]], before: Sequence[Any] = ()
) -> list[Any]:
    """Run `sql` with the rows in place of `VALUES {rows}`, or single values in `IN ({list})`.

    `before` holds the parameters that stand ahead of that place. Returns whatever rows come back.
    """
    found: list[Any] = []
    for statement, values in (_for_postgres if tx.is_postgres else _for_sqlite)(sql, rows):
        found += tx.run_sql(statement, (*before, *values))
    return found


def insert_new(tx: Transaction, table: type[Table], rows: list[dict[str, Any]]) -> None:
    """Insert the rows that are not there yet."""
    if rows:
        insert = postgresql.insert if tx.is_postgres else sqlite.insert
        tx.connection().execute(insert(table).on_conflict_do_nothing(), rows)


def fetch(tx: Transaction, query: SelectBase, **parameters: Any) -> list[list[Any]]:
    """Every row of a query, packed into one by the database. Floats may keep only 15 digits.

    A query that is built once and given `parameters` is much cheaper than a new one each time.
    """
    if tx.is_postgres:  # Its driver fetches all rows at once anyway.
        return list(map(list, tx.connection().execute(cast(Executable, query), parameters)))
    packed, binary = _packed(query)
    rows: list[list[Any]] = msgspec.json.decode(
        tx.connection().execute(packed, parameters).scalar_one()
    )
    for position in binary:
        for row in rows:
            row[position] = bytes.fromhex(row[position])
    return rows


@lru_cache(maxsize=256)
def _packed(query: SelectBase) -> tuple[Executable, list[int]]:
    columns = list(query.subquery().columns)
    binary = [i for i, column in enumerate(columns) if isinstance(column.type, LargeBinary)]
    values = (func.hex(column) if i in binary else column for i, column in enumerate(columns))
    return select(func.json_group_array(func.json_array(*values))), binary


def by_key(rows: Iterable[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
    """By their first column, so that each page of its index is visited once. Ties keep order."""
    return sorted(rows, key=itemgetter(0))


def chunks(rows: Sequence[Row], width: int = 1) -> Iterator[Sequence[Row]]:
    """Only a few sizes occur, so that each statement is prepared once and then reused."""
    start = 0
    while left := len(rows) - start:
        size = left if left <= 16 else 1 << min(left, _MOST_VALUES // width).bit_length() - 1
        yield rows[start : start + size]
        start += size


def _for_sqlite(sql: str, rows: Sequence[Sequence[Any]]) -> Iterator[tuple[str, Iterable[Any]]]:
    width = len(rows[0]) if rows else 1
    for chunk in chunks(rows, width):
        yield _expand(sql, len(chunk), width), chain.from_iterable(chunk)


def _for_postgres(sql: str, rows: Sequence[Sequence[Any]]) -> Iterator[tuple[str, Iterable[Any]]]:
    """Each column goes as one binary array."""
    if not rows:
        return
    selected, arrays, values = [], {}, []
    for number, column in enumerate(zip(*rows, strict=True), start=1):
        name, kinds = f"column{number}", set(map(type, column)) - {type(None)}
        selected.append(name if kinds else f"NULL AS {name}")
        if kinds == {int, float}:
            kinds, column = {float}, tuple(None if v is None else float(v) for v in column)
        if kinds:
            arrays[name] = f"%b::{_POSTGRES_TYPES[kinds.pop()]}[]"
            values.append(list(column))
    unnested = f"unnest({', '.join(arrays.values())}) AS u({', '.join(arrays)})"
    source = f"SELECT {', '.join(selected)} FROM {unnested}"
    yield re.sub(r"VALUES \{rows\}|\{list\}", source, sql.replace("?", "%s")), values


@lru_cache(maxsize=1024)
def _expand(sql: str, rows: int, width: int) -> str:
    row = ",".join("?" * width)
    slots = {"rows": ",".join([f"({row})"] * rows), "list": ",".join([row] * rows)}
    # An error ends the transaction anyway, so SQLite need not copy pages to undo one statement.
    sql = _WRITE.sub(r"\1 OR FAIL", sql)
    return _SLOT.sub(lambda slot: slots[slot[1]], sql)
