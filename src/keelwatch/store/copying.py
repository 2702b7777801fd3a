"""Copies a whole store: backups, restores and moves between databases are all this."""

import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import sqlalchemy
from sqlalchemy import JSON, Text, cast, func, select

from keelwatch.store.database import Database, Transaction
from keelwatch.store.migrate import latest_revision, migrate, stored_revision
from keelwatch.store.tables.access import Project
from keelwatch.store.tables.base import Table

_ROWS_AT_ONCE = 2000


class CopyError(Exception):
    pass


def back_up(source: Database, file: Path) -> None:
    """One consistent snapshot of a store that may be in use, as a single SQLite file."""
    if isinstance(source.location, Path):
        _copy_file(source.location, file)
    else:
        with closing(Database(file)) as target:
            copy_rows(source, target)
    with closing(sqlite3.connect(file)) as copy:
        copy.execute("PRAGMA journal_mode=DELETE")


def restore(file: Path, target: Database) -> None:
    """The backup itself is not changed, though it may be of an older schema."""
    _require_backup(file)
    if stored_revision(target):
        with target.read() as tx:
            _require_empty(tx)
    if isinstance(target.location, Path):
        _copy_file(file, target.location)
        migrate(target)
        return
    with closing(Database(file)) as source:
        if stored_revision(source) == latest_revision():
            copy_rows(source, target)
            return
    with TemporaryDirectory() as folder:
        _copy_file(file, Path(folder, "backup.db"))
        with closing(Database(Path(folder, "backup.db"))) as source:
            migrate(source)
            copy_rows(source, target)


def copy_rows(source: Database, target: Database) -> None:
    """One snapshot of a store, into an empty store of either kind. All of it arrives, or none."""
    if stored_revision(source) != latest_revision():
        raise CopyError("the store to copy is empty, or another version of Keelwatch wrote it")
    migrate(target)
    with source.read() as reading, target.write() as writing:
        _require_empty(writing)
        write = _write_to_postgres if writing.is_postgres else _write_to_sqlite
        for table in Table.metadata.sorted_tables:
            columns = (cast(c, Text) if isinstance(c.type, JSON) else c for c in table.columns)
            query = select(*columns).order_by(*table.primary_key)
            rows = reading.connection().execute(query.execution_options(yield_per=_ROWS_AT_ONCE))
            write(writing, table, rows.partitions())


def _write_to_sqlite(
    tx: Transaction, table: sqlalchemy.Table, batches: Iterable[Sequence[Any]]
) -> None:
    insert = f"INSERT INTO {_with_columns(table)} VALUES ({','.join('?' * len(table.columns))})"
    for rows in batches:
        tx.connection().exec_driver_sql(insert, list(map(tuple, rows)))


def _write_to_postgres(
    tx: Transaction, table: sqlalchemy.Table, batches: Iterable[Sequence[Any]]
) -> None:
    connection = tx.connection()
    driver: Any = connection.connection.driver_connection
    try:
        with driver.cursor().copy(f"COPY {_with_columns(table)} FROM STDIN") as copy:
            for rows in batches:
                for row in rows:
                    copy.write_row(row)
    except driver.Error as error:
        raise CopyError(f"PostgreSQL did not take the table {table.name}: {error}") from error
    if (key := table.autoincrement_column) is not None:
        sequence = func.pg_get_serial_sequence(table.name, key.name)
        connection.execute(select(func.setval(sequence, func.max(key))))
    connection.exec_driver_sql(f"ANALYZE {table.name}")


def _with_columns(table: sqlalchemy.Table) -> str:
    names = ", ".join(f'"{column.name}"' for column in table.columns)
    return f"{table.name} ({names})"


def _require_backup(file: Path) -> None:
    try:
        with _opened(file) as backup:
            backup.execute("SELECT 1 FROM alembic_version, projects, runs LIMIT 1")
            (verdict,) = backup.execute("PRAGMA quick_check(1)").fetchone()
    except sqlite3.DatabaseError as error:
        verdict = str(error)
    if verdict != "ok":
        raise CopyError(f"{file} is not a whole Keelwatch backup: {verdict}")


def _require_empty(tx: Transaction) -> None:
    if tx.scalar(select(func.count()).select_from(Project)):
        raise CopyError("the store to fill is not empty. Give one that no server has used")


def _opened(file: Path) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(f"{file.absolute().as_uri()}?mode=ro", uri=True))


def _copy_file(source: Path, target: Path) -> None:
    if not target.exists():
        target.touch(mode=0o600)
    with _opened(source) as original, closing(sqlite3.connect(target)) as copy:
        original.backup(copy)
