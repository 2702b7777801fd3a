"""Copies a whole store: backups, restores and moves between databases are all this."""

import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy import func, select

from keelwatch.store.database import Database, Transaction
from keelwatch.store.migrate import migrate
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
    with target.read() as tx:
        _require_empty(tx)
    if isinstance(target.location, Path):
        _copy_file(file, target.location)
        migrate(target)
        return
    with TemporaryDirectory() as folder:
        _copy_file(file, Path(folder, "backup.db"))
        with closing(Database(Path(folder, "backup.db"))) as source:
            migrate(source)
            copy_rows(source, target)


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
        raise CopyError(
            "the store to fill is not empty. Give one that no server has been started on"
        )


def _opened(file: Path) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(f"{file.absolute().as_uri()}?mode=ro", uri=True))


def _copy_file(source: Path, target: Path) -> None:
    if not target.exists():
        target.touch(mode=0o600)
    with _opened(source) as original, closing(sqlite3.connect(target)) as copy:
        original.backup(copy)


def copy_rows(source: Database, target: Database) -> None:
    """One snapshot of a store at the current schema, into an empty store of either kind."""
    migrate(target)
    with source.read() as reading, target.write() as writing:
        _require_empty(writing)
        for table in Table.metadata.sorted_tables:
            query = (
                select(table)
                .order_by(*table.primary_key)
                .execution_options(yield_per=_ROWS_AT_ONCE)
            )
            for rows in reading.connection().execute(query).mappings().partitions():
                writing.connection().execute(table.insert(), [dict(row) for row in rows])
        if writing.is_postgres:
            _continue_sequences(writing)


def _continue_sequences(tx: Transaction) -> None:
    for table in Table.metadata.sorted_tables:
        if (key := table.autoincrement_column) is not None:
            sequence = func.pg_get_serial_sequence(table.name, key.name)
            tx.connection().execute(select(func.setval(sequence, func.max(key))))
