"""Brings a store up to the current schema. Alembic is slow to import, and seldom needed."""

from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy import Connection, inspect

from keelwatch.store.database import Database

if TYPE_CHECKING:
    from alembic.config import Config

_MIGRATIONS = Path(__file__).parents[1] / "alembic/versions"


class UnknownSchemaError(Exception):
    pass


def latest_revision() -> str:
    """A migration's file is named after its revision, and those are numbered."""
    return max((file.name[:4] for file in _MIGRATIONS.glob("[0-9]*.py")), default="0000")


def stored_revision(database: Database) -> str | None:
    with database.read() as tx:
        connection = tx.connection()
        if not inspect(connection).has_table("alembic_version"):
            return None
        return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()


def alembic_config(connection: Connection) -> "Config":
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "keelwatch:alembic")
    return config


def migrate(database: Database) -> None:
    revision, latest = stored_revision(database), latest_revision()
    if revision == latest:
        return
    if revision and revision > latest:
        raise UnknownSchemaError("it was written by a newer Keelwatch. Upgrade Keelwatch")
    from alembic import command

    with database.write() as tx:
        command.upgrade(alembic_config(tx.connection()), "head")
