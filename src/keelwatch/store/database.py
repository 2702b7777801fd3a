"""Connections and transactions."""

import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

from sqlalchemy import URL, Connection, Engine, create_engine, event
from sqlalchemy.exc import OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError
from sqlmodel import Session

Clock: TypeAlias = Callable[[], float]

_LOCK_WAIT = 30.0
_PRAGMAS = (
    "page_size=8192",
    "journal_mode=WAL",
    "synchronous=FULL",
    "foreign_keys=ON",
    "temp_store=MEMORY",
    "journal_size_limit=67108864",
)
_WRITER_PRAGMAS = ("cache_size=-49152", "wal_autocheckpoint=3000")


class StoreUnavailableError(Exception):
    """The store cannot be reached, is locked or is full. Trying again later can help."""


class Transaction(Session):
    """A session with one reading of the clock."""

    def __init__(self, engine: Engine, now: float) -> None:
        super().__init__(engine, expire_on_commit=False)
        self.now = now
        self.after_commit: set[Callable[[], None]] = set()


class Database:
    """SQLite, with one writer at a time and readers that never wait for it."""

    def __init__(self, path: Path, clock: Clock = time.time) -> None:
        self.clock = clock
        self._path = path
        path.touch(mode=0o600)
        self._writer = _engine(path, "BEGIN IMMEDIATE", _WRITER_PRAGMAS, connections=1)
        self._readers = _engine(path, "BEGIN", ("query_only=ON",), connections=16)
        self._write_lock = threading.Lock()

    @contextmanager
    def write(self) -> Iterator[Transaction]:
        """Once the block ends without an error, everything in it is on disk."""
        if not self._write_lock.acquire(timeout=_LOCK_WAIT):
            raise StoreUnavailableError("the store is busy")
        try:
            with self._transaction(self._writer) as tx:
                yield tx
                tx.commit()
        finally:
            self._write_lock.release()
        for callback in tx.after_commit:
            callback()

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        """Everything in the block sees one snapshot."""
        with self._transaction(self._readers) as tx:
            yield tx

    @contextmanager
    def _transaction(self, engine: Engine) -> Iterator[Transaction]:
        try:
            with Transaction(engine, self.clock()) as tx:
                yield tx
        except OperationalError as error:
            raise StoreUnavailableError(str(error.orig)) from error
        except PoolTimeoutError as error:
            raise StoreUnavailableError("the store is busy") from error

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process gets connections of its own to the same store."""
        return Database, (self._path,)

    def close(self) -> None:
        self._readers.dispose()
        self._writer.dispose()


def _engine(path: Path, begin: str, pragmas: tuple[str, ...], *, connections: int) -> Engine:
    engine = create_engine(
        URL.create("sqlite", database=str(path)),
        connect_args={"isolation_level": None, "timeout": 5, "cached_statements": 512},
        pool_size=connections,
        max_overflow=0,
        pool_use_lifo=True,
        hide_parameters=True,
    )

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _record: Any) -> None:
        for pragma in (*_PRAGMAS, *pragmas):
            connection.execute(f"PRAGMA {pragma}")

    @event.listens_for(engine, "begin")
    def start(connection: Connection) -> None:
        connection.exec_driver_sql(begin)

    return engine
