"""Transactions, the same on SQLite and on PostgreSQL."""

import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, TypeAlias

from sqlalchemy import Engine, event
from sqlalchemy.exc import DBAPIError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError
from sqlalchemy.orm import ORMExecuteState
from sqlmodel import Session

from keelwatch.store import engines

Clock: TypeAlias = Callable[[], float]

_LOCK_WAIT = 30.0
_PAGES_AT_ONCE = 512
_FREE_PAGES = "SELECT * FROM pragma_page_count, pragma_freelist_count"
_TURN = "SELECT pg_advisory_xact_lock(1801807212)"  # The letters of "keel".
_DEADLOCK, _DUPLICATE_KEY, _READ_ONLY = "40P01", "23505", "25006"


class StoreUnavailableError(Exception):
    """The store cannot be reached, is locked or is full. Trying again later can help."""


class CollisionError(StoreUnavailableError):
    """Another node got there first. Trying again at once can help."""


class Transaction(Session):
    """A session with one reading of the clock."""

    def __init__(self, engine: Engine, now: float, *, writes: bool) -> None:
        super().__init__(engine, expire_on_commit=False)
        self.now = now
        self.is_postgres = engine.name == "postgresql"
        self.after_commit: set[Callable[[], None]] = set()
        self._needs_turn = writes and self.is_postgres

    def run_sql(self, statement: str, parameters: tuple[Any, ...]) -> list[Any]:
        """The driver's own rows. SQLAlchemy's part costs more than a small SQLite statement."""
        if self.is_postgres:  # SQLAlchemy has to see a connection break, to replace it.
            result = self.connection().exec_driver_sql(statement, parameters)
            with closing(result):
                return list(result.cursor.fetchall()) if result.returns_rows else []
        driver: Any = self.connection().connection.driver_connection
        try:
            return list(driver.execute(statement, parameters))
        except sqlite3.Error as error:
            raise DBAPIError.instance(statement, None, error, sqlite3.Error) from error

    def take_turn(self) -> None:
        """Wait until no other node's transaction has the turn. It is held until the commit."""
        if self._needs_turn:
            self._needs_turn = False
            self.connection().exec_driver_sql(_TURN)


@event.listens_for(Transaction, "do_orm_execute")
def _take_turn_before_orm(state: ORMExecuteState) -> None:
    assert isinstance(state.session, Transaction)
    state.session.take_turn()


class Database:
    """`location` is a SQLite file or a PostgreSQL URL. Readers never wait for writers."""

    def __init__(self, location: Path | str, clock: Clock = time.time) -> None:
        self.location = location
        self.clock = clock
        self.write_failed_at = 0.0
        if isinstance(location, Path):
            self._writer, self._readers = (
                engines.sqlite(location, writes=w) for w in (True, False)
            )
        else:
            self._writer, self._readers = (
                engines.postgres(location, writes=w) for w in (True, False)
            )
        self._sqlite_lock = threading.Lock()
        # SQLite skips a checkpoint that finds another under way.
        self._checkpointing = threading.Lock()
        self._copier = ThreadPoolExecutor(1, "checkpoint")
        self._copying: Future[None] | None = None

    @contextmanager
    def write(self, *, beside_others: bool = False) -> Iterator[Transaction]:
        """Once the block ends without an error, everything in it is on disk.

        Writers take turns across all nodes, so that what a block reads is still true when it
        commits. Ingest locks its runs instead: `beside_others` waits for a turn only if the block
        goes on to use the ORM, which is when a rule has fired.
        """
        try:
            with self._one_sqlite_writer(), self._transaction(self._writer, writes=True) as tx:
                if not beside_others:
                    tx.take_turn()
                yield tx
                tx.commit()
        except StoreUnavailableError as error:
            if not isinstance(error, CollisionError):
                self.write_failed_at = self.clock()
            raise
        for callback in tx.after_commit:
            callback()

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        """Everything in the block sees one snapshot."""
        with self._transaction(self._readers, writes=False) as tx:
            yield tx

    def give_back_space(self) -> bool:
        """Shrink a SQLite file that is much emptier than it was. Returns whether to go on.

        PostgreSQL reuses its free space, but keeps it.
        """
        if not isinstance(self.location, Path):
            return False
        with self.read() as tx:
            pages, free = tx.connection().exec_driver_sql(_FREE_PAGES).one()
        if free < max(pages // 10, _PAGES_AT_ONCE):
            return False
        self._outside_transaction(
            f"PRAGMA incremental_vacuum({_PAGES_AT_ONCE}); PRAGMA wal_checkpoint"
        )
        return True

    def copy_log_soon(self) -> None:
        """Have a thread move SQLite's log into its file, or the writer would stop to do it all."""
        if isinstance(self.location, Path) and (self._copying is None or self._copying.done()):
            self._copying = self._copier.submit(self._copy_log)

    def _copy_log(self) -> None:
        with self._checkpointing, closing(self._readers.raw_connection()) as connection:
            connection.executescript("PRAGMA wal_checkpoint(PASSIVE)")

    def empty_log(self) -> None:
        """Deleted rows are overwritten in SQLite's file, and until this they linger in its log."""
        if isinstance(self.location, Path):
            self._outside_transaction("PRAGMA wal_checkpoint(TRUNCATE)")

    def _outside_transaction(self, script: str) -> None:
        with (
            self._checkpointing,
            self._one_sqlite_writer(),
            closing(self._writer.raw_connection()) as connection,
        ):
            try:
                connection.executescript(script)
            except sqlite3.OperationalError as error:
                raise StoreUnavailableError(str(error)) from error

    @contextmanager
    def _one_sqlite_writer(self) -> Iterator[None]:
        """SQLite would make the others poll for its lock."""
        if not isinstance(self.location, Path):
            yield
            return
        if not self._sqlite_lock.acquire(timeout=_LOCK_WAIT):
            raise StoreUnavailableError("the store is busy")
        try:
            yield
        finally:
            self._sqlite_lock.release()

    @contextmanager
    def _transaction(self, engine: Engine, *, writes: bool) -> Iterator[Transaction]:
        try:
            with Transaction(engine, self.clock(), writes=writes) as tx:
                yield tx
        except PoolTimeoutError as error:
            raise StoreUnavailableError("the store is busy") from error
        except DBAPIError as error:
            state = getattr(error.orig, "sqlstate", None)
            if state in (_DEADLOCK, _DUPLICATE_KEY):
                raise CollisionError("another node was writing the same rows") from error
            if (
                isinstance(error, OperationalError)
                or error.connection_invalidated
                or state == _READ_ONLY
            ):
                raise StoreUnavailableError(str(error.orig).partition("\n")[0]) from error
            raise

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process gets connections of its own to the same store."""
        return Database, (self.location,)

    def close(self) -> None:
        self._copier.shutdown()
        self._readers.dispose()
        self._writer.dispose()
