"""How each kind of database is connected to."""

import sqlite3
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url

_SQLITE = (
    # The first two only take effect on a new file.
    "page_size=16384",
    "auto_vacuum=INCREMENTAL",
    "journal_mode=WAL",
    "synchronous=FULL",
    "secure_delete=ON",
    "foreign_keys=ON",
    "journal_size_limit=67108864",
    "cache_size=-49152",
    "wal_autocheckpoint=2000",
)
_POSTGRES = {
    "synchronous_commit": "on",
    "lock_timeout": "20s",
    # A node that hangs must not keep its locks from the others.
    "idle_in_transaction_session_timeout": "60s",
    "jit": "off",
    # A plan made while a table was small would go on scanning it once it is large.
    "plan_cache_mode": "force_custom_plan",
    "random_page_cost": "1.1",
}
_POSTGRES_CONNECTION = {
    "connect_timeout": "5",
    "tcp_user_timeout": "15000",
    "keepalives_idle": "10",
}
_POOL = {"max_overflow": 0, "pool_use_lifo": True, "hide_parameters": True}

# With no adapter for a type, sqlite3 searches for one at every value that it binds.
sqlite3.register_adapter(bytes, bytes)


class MissingDriverError(Exception):
    pass


def sqlite(path: Path, *, writes: bool) -> Engine:
    # Closing a file that SQLite has open would drop its locks, so only a new one is touched.
    if not path.exists():
        path.touch(mode=0o600)
    engine = create_engine(
        URL.create("sqlite", database=str(path)),
        connect_args={"isolation_level": None, "timeout": 10, "cached_statements": 512},
        pool_size=1 if writes else 16,
        **_POOL,
    )

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _record: Any) -> None:
        for pragma in (*(_SQLITE if writes else ["query_only=ON"]), "temp_store=MEMORY"):
            connection.execute(f"PRAGMA {pragma}")

    @event.listens_for(engine, "begin")
    def start(connection: Connection) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")

    return engine


def postgres(url: str, *, writes: bool) -> Engine:
    address = make_url(url).set(drivername="postgresql+psycopg")
    try:
        engine = create_engine(
            address.set(query=_POSTGRES_CONNECTION | dict(address.query)),
            connect_args={"client_encoding": "utf8", "application_name": "keelwatch"},
            isolation_level="READ COMMITTED" if writes else "REPEATABLE READ",
            pool_size=6 if writes else 10,
            # After the database restarts, every pooled connection is dead.
            pool_pre_ping=True,
            **_POOL,
        )
    except ImportError as error:
        raise MissingDriverError("PostgreSQL needs the extra: pip install '.[postgres]'") from error

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _record: Any) -> None:
        for name, value in _POSTGRES.items():
            connection.execute("SELECT set_config(%s, %s, false)", (name, value))
        connection.commit()

    return engine
