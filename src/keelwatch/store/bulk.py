"""Many rows in one statement.

Python's sqlite3 gives up the GIL for every row that it steps through, and beside a busy thread
each of those costs a wait to get it back. One statement for many rows waits once.
"""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any, TypeVar

import msgspec
from sqlalchemy import Executable, LargeBinary, SelectBase, func, select
from sqlalchemy.dialects.sqlite import insert

from keelwatch.store.database import Transaction
from keelwatch.store.tables.base import Table

Row = TypeVar("Row")

_MOST_ROWS = 512
_SLOT = re.compile(r"\{(rows|list)\}")


def execute(
    tx: Transaction, sql: str, rows: Sequence[Sequence[Any]], before: Sequence[Any] = ()
) -> list[Any]:
    """Run `sql` with `{rows}` as a VALUES list of the rows, or `{list}` as their flat values.

    `before` holds the parameters that stand ahead of that place. Returns whatever rows come back.
    """
    connection = tx.connection()
    found: list[Any] = []
    for chunk in chunks(rows):
        statement = _expand(sql, len(chunk), len(chunk[0]))
        result = connection.exec_driver_sql(statement, (*before, *chain.from_iterable(chunk)))
        if result.returns_rows:
            found += result.cursor.fetchall()
            result.close()
    return found


def insert_new(tx: Transaction, table: type[Table], rows: list[dict[str, Any]]) -> None:
    """Insert the rows that are not there yet."""
    if rows:
        tx.connection().execute(insert(table).on_conflict_do_nothing(), rows)


def fetch(tx: Transaction, query: SelectBase, **parameters: Any) -> list[list[Any]]:
    """Every row of a query, packed into one by the database. Floats keep 15 digits.

    A query that is built once and given `parameters` is much cheaper than a new one each time.
    """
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


def chunks(rows: Sequence[Row]) -> Iterator[Sequence[Row]]:
    """Only a few sizes occur, so that each statement is prepared once and then reused."""
    start = 0
    while left := len(rows) - start:
        size = left if left <= 16 else min(_MOST_ROWS, 1 << left.bit_length() - 1)
        yield rows[start : start + size]
        start += size


@lru_cache(maxsize=1024)
def _expand(sql: str, rows: int, width: int) -> str:
    row = ",".join("?" * width)
    slots = {"rows": ",".join([f"({row})"] * rows), "list": ",".join([row] * rows)}
    return _SLOT.sub(lambda slot: slots[slot[1]], sql)
